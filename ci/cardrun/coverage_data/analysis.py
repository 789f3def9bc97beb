"""Having coverage.py analyse the files and write its formats, on all cores."""

import os
import sys
import tokenize
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from coverage import Coverage, CoverageException

from cardrun.base.debug import log
from cardrun.base.errors import UsageError
from cardrun.coverage_data.project import Project
from cardrun.coverage_data.statements import logical_lines
from cardrun.coverage_data.workers import cores, workers

Bar = Callable[[str], AbstractContextManager[Callable[[int, int | None], None]]]
_FILES_PER_TASK = 8
FORMATS = {"xml": "coverage.xml", "json": "coverage.json", "lcov": "lcov.info", "html": "html"}

# In a worker: the Coverage that it uses. One that was loaded before a fork would erase its file.
_own: Any = None


@dataclass(frozen=True)
class Analysed:
    statements: set[int]
    missing: set[int]
    branches: int
    missed_branches: int
    # The first line of its statement, for each line of a statement that has several.
    first: dict[int, int]
    kept: object = None


def analyse(
    project: Project, data_file: Path, files: Sequence[str], bar: Bar, *, keep: bool
) -> tuple[dict[str, Analysed], dict[str, str]]:
    """The analysis of each file, and the cause for each that cannot be parsed."""
    log.debug("The report uses coverage.py's %s API.", "private" if _internals() else "public")
    largest = sorted(files, key=lambda file: -(project.folder / file).stat().st_size)
    step = max(1, min(_FILES_PER_TASK, len(files) // (4 * cores())))
    found: dict[str, Analysed | str] = {}
    with (
        workers(len(files), partial(_open, project, data_file, {})) as pool,
        bar("analysing") as show,
    ):
        tasks = [
            pool.submit(_analyse, largest[i : i + step], keep) for i in range(0, len(files), step)
        ]
        for task in as_completed(tasks):
            found |= task.result()
            show(len(found), len(files))
    ordered = sorted(found.items())
    return (
        {file: each for file, each in ordered if isinstance(each, Analysed)},
        {file: each for file, each in ordered if isinstance(each, str)},
    )


def write_formats(
    project: Project,
    data_file: Path,
    analysed: Mapping[str, Analysed],
    formats: Sequence[str],
    out: Path,
    label: str,
    bar: Bar,
) -> None:
    """`label` is added to the title of the HTML pages."""
    files = list(analysed)
    jobs: list[tuple[str, list[str]]] = [(name, []) for name in formats]
    if "html" in formats and _internals():
        shares = min(len(files), 4 * cores())
        jobs += [("html", files[first::shares]) for first in range(shares)]
    kept = {file: each.kept for file, each in analysed.items()}
    with (
        workers(len(jobs), partial(_open, project, data_file, kept)) as pool,
        bar("writing") as show,
    ):
        tasks = [
            pool.submit(_write, name, files, own, out / FORMATS[name], label) for name, own in jobs
        ]
        for done, task in enumerate(as_completed(tasks), 1):
            task.result()
            show(done, len(tasks))


def _internals() -> ModuleType | None:
    try:
        from cardrun.coverage_data import internals
    except ImportError:
        return None
    return internals if internals.usable() else None


def _open(project: Project, data_file: Path, kept: Mapping[str, object]) -> None:
    global _own
    os.chdir(project.folder)
    sys.path.append(str(project.folder))
    warnings.simplefilter("ignore")
    internals = _internals()
    _own = (internals.Reusing if internals else Coverage)(data_file=data_file)
    _own.kept = kept
    _own.set_option("run:plugins", project.rules.plugins)
    _own.set_option("run:relative_files", True)
    _own.load()
    # Paths are mapped and files are chosen by now.
    for name in ("run:source", "report:include", "report:omit"):
        _own.set_option(name, [])
    _own.set_option("paths", {})
    _own.get_data().set_query_contexts(_own.get_option("report:contexts"))


def _analyse(files: Sequence[str], keep: bool) -> dict[str, Analysed | str]:
    found: dict[str, Analysed | str] = {}
    for file in files:
        try:
            found[file] = _analyse_file(file, keep)
        except (
            CoverageException,
            SyntaxError,
            ValueError,
            RecursionError,
            tokenize.TokenError,
        ) as error:
            found[file] = str(error).rpartition(" as Python source: ")[2]
    return found


def _analyse_file(file: str, keep: bool) -> Analysed:
    if internals := _internals():
        analysis, first, kept = internals.analyse_once(_own, file, keep=keep)
        branches, missed = analysis.numbers.n_branches, analysis.numbers.n_missing_branches
        return Analysed(analysis.statements, analysis.missing, branches, missed, first, kept)
    _, statements, _, missing, _ = _own.analysis2(file)
    exits = _own.branch_stats(file).values() if _own.get_data().has_arcs() else ()
    branches, taken = (sum(each[i] for each in exits) for i in (0, 1))
    first = (
        {} if _own.get_data().file_tracer(file) else logical_lines(Path(file).read_bytes()).first
    )
    return Analysed(set(statements), set(missing), branches, branches - taken, first)


def _write(name: str, files: list[str], own: list[str], to: Path, label: str) -> None:
    try:
        if name == "html":
            _write_html(files, own, to, label)
        else:
            getattr(_own, f"{name}_report")(files, outfile=str(to))
    except (CoverageException, FileNotFoundError) as error:
        raise UsageError(f"coverage.py cannot write the {name} report: {error}") from None
    if name == "xml":
        # Services join this to the file names, and some refuse an empty one.
        to.write_bytes(to.read_bytes().replace(b"<source></source>", b"<source>.</source>", 1))


def _write_html(files: list[str], own: list[str], to: Path, label: str) -> None:
    _own.set_option("html:title", _own.get_option("html:title").removesuffix(label) + label)
    _own.set_option("html:directory", str(to))
    if internals := _internals():
        internals.HtmlShare(_own, own).report(files)
    else:
        _own.html_report(files)
