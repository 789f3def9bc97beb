"""The report's only use of coverage.py's private APIs.

Through its public API, coverage.py parses each file again for every format, on one core. With these
classes a file is analysed once, in any process, and coverage.py's own reporters write from that.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import coverage
import coverage.html
import coverage.jsonreport
from coverage.html import HtmlReporter, IndexItem
from coverage.python import PythonFileReporter

# The versions of coverage.py with which this module was tested.
_OLDEST_VERSION = (7, 16)
_NEWEST_VERSION = (7, 18)


def is_usable() -> bool:
    if os.environ.get("CARDRUN_PUBLIC_COVERAGE_API"):
        return False
    return _OLDEST_VERSION <= coverage.version_info[:2] <= _NEWEST_VERSION


def use_faster_writers() -> None:
    """Replace two slow helpers of the reporters, in this process. The output stays the same."""
    vars(coverage.html)["write_html"] = _write_html
    vars(coverage.jsonreport)["json"] = SimpleNamespace(**vars(json) | {"dump": _dump_json})


def _write_html(fname: str, html: str) -> None:
    """coverage.py trims the lines with a regular expression, which it tries at every character."""
    lines = filter(None, map(str.rstrip, html.lstrip().split("\n")))
    text = "\n".join(lines) + "\n"
    Path(fname).write_bytes(text.encode("ascii", "xmlcharrefreplace"))


def _dump_json(document: object, file: IO[str], **options: Any) -> None:
    """`json.dump` encodes in Python, and `json.dumps` in C."""
    file.write(json.dumps(document, **options))


class _CachedReporter(PythonFileReporter):
    """A reporter that keeps the parser's answers and not the parser, so that it pickles small."""

    def __init__(self, reporter: PythonFileReporter, analysis: Any) -> None:
        self.__dict__.update(vars(reporter), coverage=None, _parser=None, _source=None)
        self._multiline_map = reporter.multiline_map()
        self._code_regions = reporter.code_regions()

        taken = _arcs(analysis.executed_branch_arcs())
        missed = _arcs(analysis.missing_branch_arcs())
        self._descriptions = {arc: reporter.arc_description(*arc) for arc in taken + missed}

        # The reports explain a missed branch only if its line ran.
        self._missing_descriptions = {
            (start, end): reporter.missing_arc_description(start, end)
            for start, end in missed
            if start not in analysis.missing
        }

    def source(self) -> str:
        text = super().source()
        self._source = None  # Otherwise a worker would end up holding every file's text.
        return text

    def multiline_map(self) -> dict[int, int]:
        return self._multiline_map

    def code_regions(self) -> Any:
        return self._code_regions

    def arc_description(self, start: int, end: int) -> str:
        return self._descriptions[start, end]

    def missing_arc_description(self, start: int, end: int, executed_arcs: object = None) -> str:
        return self._missing_descriptions[start, end]


def _arcs(ends_by_start: Mapping[int, Iterable[int]]) -> list[tuple[int, int]]:
    arcs = []
    for start, ends in ends_by_start.items():
        for end in ends:
            arcs.append((start, end))
    return arcs


class _CacheEntry(NamedTuple):
    reporter: _CachedReporter
    analysis: Any


def analyse_file(
    cov: Any, file: str, *, cache: bool
) -> tuple[Any, dict[int, int], _CacheEntry | None]:
    """A file's Analysis, its map of continuation lines, and with `cache` its cache entry."""
    reporter = cov._get_file_reporter(file)
    analysis = cov._analyze(file, file_reporter=reporter)
    if type(reporter) is not PythonFileReporter:
        return analysis, {}, None  # A plugin's reporter may not pickle.

    entry = _CacheEntry(_CachedReporter(reporter, analysis), analysis) if cache else None
    return analysis, reporter.multiline_map(), entry


class CachingCoverage(coverage.Coverage):
    """A Coverage that takes a file's analysis from the cache, where that has one."""

    def __init__(
        self, data_file: Path, config_file: str | bool, cache: Mapping[str, _CacheEntry | None]
    ) -> None:
        super().__init__(data_file=data_file, config_file=config_file)
        self._cached_files = cache

    def _get_file_reporter(self, morf: Any) -> Any:
        if entry := self._cached_files.get(morf):
            return entry.reporter
        return super()._get_file_reporter(morf)

    def _analyze(self, morf: Any, file_reporter: Any = None) -> Any:
        if entry := self._cached_files.get(morf):
            return entry.analysis
        return super()._analyze(morf, file_reporter)


class PartialHtmlReporter(HtmlReporter):
    """Writes the pages of the given files. Given no files, it writes the index pages."""

    def __init__(self, cov: coverage.Coverage, files: Iterable[str]) -> None:
        super().__init__(cov)
        self._files_to_write = set(files)

    def write_html_page(self, ftr: Any) -> None:
        name = ftr.fr.relative_filename()
        if name in self._files_to_write:
            # The folder is new, so the check for an unchanged page would only cost time.
            self.incr.can_skip_file = lambda *_: False  # type: ignore[method-assign]
            super().write_html_page(ftr)
        else:
            item = IndexItem(url=ftr.html_filename, file=name, nums=ftr.analysis.numbers)
            self.index_pages["file"].summaries.append(item)

    def write_file_index_page(self, first_html: str, final_html: str) -> None:
        if not self._files_to_write:
            page = self.index_pages["file"]
            self.write_index_page(page, first_html=first_html, final_html=final_html)

    def write_region_index_pages(self, files_to_report: Any) -> None:
        if not self._files_to_write:
            super().write_region_index_pages(files_to_report)
