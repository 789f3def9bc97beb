"""Showing which tests run on which backend and job, with no cards and no imports."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.base.text import markdown_text, plural, suggest
from cardrun.model.codec import Word
from cardrun.model.jobs import Pipeline, job_graph
from cardrun.stage.checkout import list_project
from cardrun.stage.context import Context
from cardrun.suite.discover.outline_cache import cached_outlines
from cardrun.suite.route.left_out import find_left_out
from cardrun.suite.route.project import route_project, routing_warnings
from cardrun.suite.route.routing import Piece

_OUTPUT_FORMATS = ("table", "markdown", "json")


class CellStatus(Word):
    RUNS = "runs"
    SKIPPED = "skipped"
    ERROR = "error"


_STATUS_OF_ACTION = {"run": CellStatus.RUNS, "skip": CellStatus.SKIPPED, "fail": CellStatus.ERROR}


@dataclass(frozen=True)
class Cell:
    """Tests of one file that are treated alike on one backend."""

    status: CellStatus
    # Tests that fit no job have no job and no card count. A command has no card count.
    job: str | None
    cards: int | None
    reason: str
    tests: list[str]
    # The GiB that they need of a card which they may share.
    memory: float | None = None
    launcher: str | None = None
    nodes: int = 1

    @property
    def runs(self) -> bool:
        return self.status is CellStatus.RUNS


# One file's cells, by backend.
Row = dict[str, list[Cell]]


@dataclass
class MatrixDocument:
    """What `cardrun matrix --json` prints."""

    FORMAT: ClassVar[int] = 1

    backends: list[str]
    # There is a row for each test file and each command, and every row has every backend.
    files: dict[str, Row] = field(default_factory=dict)
    # The tests that run on no backend.
    nowhere: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, file: str, backend: str, cells: Sequence[Cell]) -> None:
        if file not in self.files:
            self.files[file] = {name: [] for name in self.backends}
        self.files[file][backend] += cells


def matrix(context: Context, output_format: str) -> None:
    if output_format not in _OUTPUT_FORMATS:
        hint = suggest(output_format, _OUTPUT_FORMATS)
        raise UsageError(f"--format {output_format} is unknown. {hint}")

    settings = context.settings
    if not settings.file:
        raise UsageError(f"There are no cardrun settings in {settings.root} or above it.")

    project = settings.project
    _, listing = list_project(project, context.host.environ, context.console)
    files = listing.files
    document = MatrixDocument(backends=list(settings.backends))
    show_progress = context.console.slow_progress("Reading Python files")

    with cached_outlines(
        project, context.host.cache_dir, project, context.ci.pull_request
    ) as outlines:
        for pipeline in job_graph(settings).values():
            pieces = route_project(pipeline, outlines, files, settings.top.router, show_progress)
            _add_backend(document, pipeline, pieces)
            document.notes += _notes(pipeline, pieces, project, files, document.backends)

    document.files = dict(sorted(document.files.items()))
    for row in document.files.values():
        document.nowhere += _tests_that_run_nowhere(row)

    if output_format == "json":
        context.console.say(_as_json(document))
    elif output_format == "markdown":
        _print_markdown(context.console, document)
    else:
        _print_table(context.console, document)


def _notes(
    pipeline: Pipeline,
    pieces: Sequence[Piece],
    project: Path,
    files: Sequence[str],
    backends: Sequence[str],
) -> list[str]:
    notes = routing_warnings(pipeline, pieces, files, backends)
    for job in pipeline.jobs_with_tests:
        plain_paths = [path for path in job.path_patterns if "{" not in path and "*" not in path]
        notes += [
            f"{path} does not exist." for path in plain_paths if not (project / path).exists()
        ]
        left_out = find_left_out(
            job, pipeline, project, files=files, pieces=pieces, backend_names=backends
        )
        notes += left_out.warnings
        notes += [f"{file}: {why}" for file, why in left_out.untaken.items()]
    notes += _notes_on_parameters(pipeline)
    return [f"{pipeline.backend.name}: {note}" for note in dict.fromkeys(notes)]


def _add_backend(document: MatrixDocument, pipeline: Pipeline, pieces: Sequence[Piece]) -> None:
    backend = pipeline.backend.name

    for piece in pieces:
        document.add(piece.file, backend, _cells_of(piece))

    for job in pipeline.jobs_with_tests:
        for name in job.settings.commands:
            cell = Cell(status=CellStatus.RUNS, job=job.name, cards=None, reason="", tests=[name])
            document.add(name, backend, [cell])


def _cells_of(piece: Piece) -> list[Cell]:
    tests_by_decision = defaultdict(list)
    for test, decision in piece.tests.items():
        if decision.action != "search":  # The matrix shows only the tests that are known.
            tests_by_decision[decision.action, decision.message].append(piece.test_id(test))

    cells = []
    for (action, message), tests in tests_by_decision.items():
        cell = Cell(
            status=_STATUS_OF_ACTION[action],
            job=piece.job if piece.demand else None,
            cards=piece.demand.cards if piece.demand else None,
            reason=message,
            tests=tests,
            memory=piece.demand.memory_gib if piece.demand else None,
            launcher=piece.demand.launcher if piece.demand else None,
            nodes=piece.demand.nodes if piece.demand else 1,
        )
        cells.append(cell)
    return cells


def _notes_on_parameters(pipeline: Pipeline) -> list[str]:
    """Name the exclusions such as test_a[fp8]. Cells cannot show them, as no file is imported."""
    excluded: dict[str, str] = {}
    for job in pipeline.jobs_with_tests:
        excluded.update(job.settings.exclude)
    return [f"{test} is excluded: {reason}" for test, reason in excluded.items() if "[" in test]


def _tests_that_run_nowhere(row: Row) -> list[str]:
    all_tests = set()
    running_tests = set()
    for cells in row.values():
        for cell in cells:
            all_tests.update(cell.tests)
            if cell.runs:
                running_tests.update(cell.tests)
    return sorted(all_tests - running_tests)


def _as_json(document: MatrixDocument) -> str:
    """One line for each file. Python indents JSON ten times as slowly as it writes it flat."""
    encode = json.JSONEncoder(default=vars).encode
    rows = ",\n".join(f"  {encode(file)}: {encode(row)}" for file, row in document.files.items())

    values = {key: encode(value) for key, value in vars(document).items() if key != "files"}
    values = {"format": str(document.FORMAT), **values, "files": f"{{\n{rows}\n }}"}
    return "{\n" + ",\n".join(f' "{key}": {value}' for key, value in values.items()) + "\n}"


def _summary(document: MatrixDocument) -> list[str]:
    files = plural(len(document.files), "test file")
    lines = [f"{files}. Tests that run nowhere: {len(document.nowhere)}."]
    for backend in document.backends:
        cells = [cell for row in document.files.values() for cell in row[backend]]
        counts: Counter[str] = Counter()
        for cell in cells:
            counts[f"in {cell.job}" if cell.runs else cell.status.value] += len(cell.tests)
        parts = [f"{plural(count, 'test')} {where}" for where, count in sorted(counts.items())]
        lines.append(f"{backend}: {', '.join(parts) or 'no tests'}")
    return lines


def _print_table(console: Console, document: MatrixDocument) -> None:
    console.say("\n".join([*_summary(document), ""]))
    console.table(["file", *document.backends], _table_rows(document))

    for title, lines in _lists_below_table(document).items():
        console.say(f"\n{title}:")
        console.say("\n".join(f"  {line}" for line in lines))


def _print_markdown(console: Console, document: MatrixDocument) -> None:
    console.say(
        "".join(f"{markdown_text(line)}\n\n" for line in _summary(document)).rstrip() + "\n"
    )

    header = ["file", *document.backends]
    rule = ["---"] * len(header)
    for row in (header, rule, *_table_rows(document)):
        texts = [markdown_text(text) for text in row]
        console.say(f"| {' | '.join(texts)} |")

    for title, lines in _lists_below_table(document).items():
        console.say(f"\n### {title}\n")
        console.say("\n".join(f"- {markdown_text(line)}" for line in lines))


def _table_rows(document: MatrixDocument) -> list[list[str]]:
    table = []
    for file, row in document.files.items():
        summaries = [_summarise(cells) for cells in row.values()]
        table.append([file, *summaries])

    all_files = plural(len(document.files), "file")
    totals = ["running"]
    for backend in document.backends:
        running = [row for row in document.files.values() if _any_runs(row[backend])]
        totals.append(f"{len(running)} of {all_files}")

    return [*table, totals]


def _any_runs(cells: Sequence[Cell]) -> bool:
    return any(cell.runs for cell in cells)


def _summarise(cells: Sequence[Cell]) -> str:
    """Name the jobs that run a file's tests, and the status of the tests that do not run."""
    words = []
    for cell in cells:
        if not cell.runs:
            words.append(cell.status.value)
        elif cell.memory:
            words.append(f"{cell.job} ({cell.memory:g} GiB)")
        elif cell.cards == 0:
            words.append(f"{cell.job} (no card)")
        else:
            words.append(cell.job or "")
    return ", ".join(dict.fromkeys(words)) or "-"


def _lists_below_table(document: MatrixDocument) -> dict[str, list[str]]:
    """The lists that are not empty, by their titles."""
    lists = {}
    for backend in document.backends:
        lists[f"Not run on {backend}"] = _not_run_on(backend, document.files)
    lists["Runs nowhere"] = document.nowhere
    lists["Notes"] = document.notes

    return {title: lines for title, lines in lists.items() if lines}


def _not_run_on(backend: str, rows: Mapping[str, Row]) -> list[str]:
    lines = []
    for file, row in rows.items():
        cells = row[backend]
        for cell in cells:
            if cell.runs:
                continue
            # Where one reason holds for a whole file, the file stands for its tests.
            names = [file] if len(cells) == 1 else cell.tests
            lines += [f"{name}: {cell.reason}" for name in names]
    return lines
