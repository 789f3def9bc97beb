"""The report's use of coverage.py's private APIs, with `parsing` and `faster_writers`.

Through its public API, coverage.py parses each file again for every format, on one core. With these
classes a file is analysed once, in any process, and coverage.py's own reporters write from that.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import coverage
import coverage.html
import coverage.jsonreport
from coverage.python import PythonFileReporter

from cardrun.coverage_data.parsing import parse, share_tokens_and_trees, unpack
from cardrun.coverage_data.writing.faster_writers import PartialHtmlReporter, use_faster_writers

# The versions of coverage.py with which this module was tested.
_OLDEST_VERSION = (7, 16)
_NEWEST_VERSION = (7, 18)


def is_usable() -> bool:
    if os.environ.get("CARDRUN_PUBLIC_COVERAGE_API"):
        return False
    return _OLDEST_VERSION <= coverage.version_info[:2] <= _NEWEST_VERSION


def prepare_process() -> None:
    share_tokens_and_trees()
    use_faster_writers()


def write_html(cov: coverage.Coverage, files: list[str], pages: list[str]) -> None:
    """Write the pages of some of the files. With no `pages`, write the index pages."""
    PartialHtmlReporter(cov, pages).report(files)


class _CachedReporter(PythonFileReporter):
    """A reporter that keeps the parser's answers and not the parser, so that it pickles small."""

    def __init__(self, reporter: PythonFileReporter, analysis: Any, packed: bytes) -> None:
        self.__dict__.update(vars(reporter), coverage=None, _parser=None, _source=None)
        self._multiline_map = reporter.multiline_map()
        self._packed = packed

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
        return unpack(self._packed).regions

    def html_lines(self) -> list[str]:
        return unpack(self._packed).html_lines()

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


class Analysed(NamedTuple):
    analysis: Any
    multiline_map: dict[int, int]
    # What a later report needs in place of parsing the file, by its key.
    parsed: dict[str, bytes]
    cache_entry: _CacheEntry | None


def analyse_file(cov: Any, file: str, known: Mapping[str, bytes], *, formats: bool) -> Analysed:
    """`known` is what earlier reports have parsed. Only `formats` need a cache entry."""
    reporter = cov._get_file_reporter(file)
    if type(reporter) is not PythonFileReporter:
        # A plugin's reporter may not pickle.
        return Analysed(cov._analyze(file, file_reporter=reporter), {}, {}, None)

    parsed, packed = parse(reporter, known, branches=cov.get_data().has_arcs(), formats=formats)
    analysis = cov._analyze(file, file_reporter=reporter)
    entry = _CacheEntry(_CachedReporter(reporter, analysis, packed), analysis) if formats else None
    return Analysed(analysis, parsed.multiline_map, {parsed.key: packed}, entry)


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
