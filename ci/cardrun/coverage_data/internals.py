"""The report's only use of coverage.py's private APIs.

Through its public API, coverage.py parses each file again for every format, on one core. With these
classes a file is analysed once, in any process, and coverage.py's own reporters write from that.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import coverage
from coverage.html import HtmlReporter, IndexItem
from coverage.python import PythonFileReporter

_TRIED = ((7, 16), (7, 18))


def usable() -> bool:
    tried = _TRIED[0] <= coverage.version_info[:2] <= _TRIED[1]
    return tried and not os.environ.get("CARDRUN_PUBLIC_COVERAGE_API")


class _Parsed(PythonFileReporter):
    """A reporter that keeps the parser's answers and not the parser, so that it pickles small."""

    def __init__(self, reporter: PythonFileReporter, analysis: Any) -> None:
        self.__dict__.update(vars(reporter), coverage=None, _parser=None, _source=None)
        self._multiline, self._regions = reporter.multiline_map(), reporter.code_regions()
        taken, missed = analysis.executed_branch_arcs(), analysis.missing_branch_arcs()
        arcs = [(a, b) for each in (taken, missed) for a, ends in each.items() for b in ends]
        self._described = {arc: reporter.arc_description(*arc) for arc in arcs}
        partial = [(a, b) for a, ends in missed.items() if a not in analysis.missing for b in ends]
        self._missed = {arc: reporter.missing_arc_description(*arc) for arc in partial}

    def source(self) -> str:
        text, self._source = super().source(), None
        return text

    def multiline_map(self) -> dict[int, int]:
        return self._multiline

    def code_regions(self) -> Any:
        return self._regions

    def arc_description(self, start: int, end: int) -> str:
        return self._described[start, end]

    def missing_arc_description(self, start: int, end: int, executed_arcs: object = None) -> str:
        return self._missed[start, end]


def analyse_once(cov: Any, file: str, *, keep: bool) -> tuple[Any, dict[int, int], object]:
    """A file's Analysis, its map of continuation lines, and if asked what `Reusing` needs."""
    reporter = cov._get_file_reporter(file)
    analysis = cov._analyze(file, file_reporter=reporter)
    if type(reporter) is not PythonFileReporter:
        return analysis, {}, None  # A plugin's reporter may not pickle.
    return (
        analysis,
        reporter.multiline_map(),
        (_Parsed(reporter, analysis), analysis) if keep else None,
    )


class Reusing(coverage.Coverage):
    kept: Mapping[str, Any] = {}

    def _get_file_reporter(self, morf: Any) -> Any:
        return kept[0] if (kept := self.kept.get(morf)) else super()._get_file_reporter(morf)

    def _analyze(self, morf: Any, file_reporter: Any = None) -> Any:
        return kept[1] if (kept := self.kept.get(morf)) else super()._analyze(morf, file_reporter)


class HtmlShare(HtmlReporter):
    """Writes some files' pages; given none, the index pages."""

    def __init__(self, cov: coverage.Coverage, files: Iterable[str]) -> None:
        super().__init__(cov)
        self._own = set(files)

    def write_html_page(self, ftr: Any) -> None:
        name = ftr.fr.relative_filename()
        if name in self._own:
            self.incr.can_skip_file = lambda *_: False  # type: ignore[method-assign]
            super().write_html_page(ftr)
        else:
            item = IndexItem(url=ftr.html_filename, file=name, nums=ftr.analysis.numbers)
            self.index_pages["file"].summaries.append(item)

    def write_file_index_page(self, first_html: str, final_html: str) -> None:
        if not self._own:
            self.write_index_page(
                self.index_pages["file"], first_html=first_html, final_html=final_html
            )

    def write_region_index_pages(self, files_to_report: Any) -> None:
        if not self._own:
            super().write_region_index_pages(files_to_report)
