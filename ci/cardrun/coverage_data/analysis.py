"""Having coverage.py find each file's statements and branches, on all cores."""

import tokenize
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from coverage import CoverageException

from cardrun.base.console import Console
from cardrun.base.debug import log
from cardrun.coverage_data.project import Project
from cardrun.coverage_data.statements import logical_lines
from cardrun.coverage_data.worker_coverage import (
    MergedData,
    current_coverage,
    load_coverage,
    private_api,
)
from cardrun.coverage_data.workers import task_count, worker_pool

_MAX_FILES_PER_TASK = 8
_PARSE_ERRORS = (CoverageException, SyntaxError, ValueError, RecursionError, tokenize.TokenError)


@dataclass(frozen=True)
class FileAnalysis:
    # A statement is known by its first line. The missing ones never ran.
    statements: set[int]
    missing: set[int]
    branches: int
    missed_branches: int
    # For each line of a statement that has several, the first line of that statement.
    first_line: dict[int, int]
    # What coverage.py needs to write its reports without parsing the file again.
    cached: object = None


@dataclass(frozen=True)
class Analysis:
    files: dict[str, FileAnalysis] = field(default_factory=dict)
    # The cause for each file that cannot be parsed.
    errors: dict[str, str] = field(default_factory=dict)
    # What saves a later report the parsing, by a key of each file's text.
    parsed: dict[str, bytes] = field(default_factory=dict)


_known: Mapping[str, bytes] = {}


def analyse(
    project: Project,
    data: MergedData,
    files: Sequence[str],
    console: Console,
    *,
    known: Mapping[str, bytes],
    formats: bool,
) -> Analysis:
    """`known` is an earlier `parsed`. With `formats`, keep what makes `write_formats` faster."""
    log.debug("The report uses coverage.py's %s API.", "private" if private_api() else "public")
    batches = _batches(project, files)
    prepare = partial(_prepare_worker, project, data, known)

    analysed: dict[str, FileAnalysis] = {}
    errors: dict[str, str] = {}
    parsed: dict[str, bytes] = {}
    with worker_pool(len(files), prepare) as pool, console.progress("analysing") as show_progress:
        tasks = [pool.submit(_analyse_batch, batch, formats) for batch in batches]
        for task in as_completed(tasks):
            result = task.result()
            analysed |= result.files
            errors |= result.errors
            parsed |= result.parsed
            show_progress(len(analysed) + len(errors), len(files))
    return Analysis(dict(sorted(analysed.items())), dict(sorted(errors.items())), parsed)


def _prepare_worker(project: Project, data: MergedData, known: Mapping[str, bytes]) -> None:
    global _known
    _known = known
    load_coverage(project, data, {})


def _batches(project: Project, files: Sequence[str]) -> list[list[str]]:
    """The largest files come first, so that no worker starts on one when the others are done."""
    by_size = sorted(files, key=lambda file: (project.folder / file).stat().st_size, reverse=True)
    size = max(1, min(_MAX_FILES_PER_TASK, len(files) // task_count()))
    return [by_size[start : start + size] for start in range(0, len(files), size)]


def _analyse_batch(files: Sequence[str], formats: bool) -> Analysis:
    internals = private_api()
    result = Analysis()

    for file in files:
        try:
            if internals:
                found = internals.analyse_file(current_coverage(), file, _known, formats=formats)
                result.files[file] = _from_private_api(found)
                result.parsed.update(found.parsed)
            else:
                result.files[file] = _analyse_with_public_api(file)
        except _PARSE_ERRORS as error:
            # coverage.py's message starts with the file's full path, which the report leaves out.
            result.errors[file] = str(error).rpartition(" as Python source: ")[2]

    return result


def _from_private_api(found: Any) -> FileAnalysis:
    analysis = found.analysis
    return FileAnalysis(
        statements=analysis.statements,
        missing=analysis.missing,
        branches=analysis.numbers.n_branches,
        missed_branches=analysis.numbers.n_missing_branches,
        first_line=found.multiline_map,
        cached=found.cache_entry,
    )


def _analyse_with_public_api(file: str) -> FileAnalysis:
    coverage = current_coverage()
    data = coverage.get_data()
    _, statements, _, missing, _ = coverage.analysis2(file)

    branches = 0
    missed_branches = 0
    if data.has_arcs():
        for exits, taken in coverage.branch_stats(file).values():
            branches += exits
            missed_branches += exits - taken

    first_line = {}
    if not data.file_tracer(file):  # A file that a plugin traces need not be Python.
        first_line = logical_lines(Path(file).read_bytes()).first_line

    return FileAnalysis(
        statements=set(statements),
        missing=set(missing),
        branches=branches,
        missed_branches=missed_branches,
        first_line=first_line,
    )
