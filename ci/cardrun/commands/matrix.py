"""Showing which tests run on which backend and job, with no cards and no imports."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from cardrun.base.errors import UsageError
from cardrun.base.text import markdown_text, plural, suggest
from cardrun.model.jobs import job_graph
from cardrun.pipeline.checkout import list_project
from cardrun.pipeline.context import Context
from cardrun.suite.project import route_project, routing_warnings
from cardrun.suite.routing import Piece

FORMAT = 1
_FORMS = ("table", "markdown", "json")


@dataclass(frozen=True)
class _Cell:
    """Tests of one file that fare alike on one backend."""

    status: str
    job: str | None
    cards: int | None
    reason: str
    tests: list[str]


def matrix(context: Context, form: str) -> None:
    if form not in _FORMS:
        raise UsageError(f"--format {form} is unknown. {suggest(form, _FORMS)}")
    settings = context.settings
    if not settings.file:
        raise UsageError(f"There are no cardrun settings in {settings.root} or above it.")
    _, files = list_project(settings.project, context.host.environ, context.console)
    rows: dict[str, dict[str, list[_Cell]]] = {}
    notes: list[str] = []
    for backend, pipeline in job_graph(settings).items():
        pieces = route_project(pipeline, settings.project, files)
        notes += [
            f"{backend}: {each}"
            for each in routing_warnings(pipeline, pieces, list(settings.backends))
        ]
        for piece in pieces:
            rows.setdefault(piece.file, {}).setdefault(backend, []).extend(_cells(piece))
        excluded = {
            key: why
            for job in pipeline.jobs_with_tests
            for key, why in job.settings.exclude.items()
        }
        notes += [
            f"{backend}: {key} is excluded: {why}" for key, why in excluded.items() if "[" in key
        ]
        for job in pipeline.jobs_with_tests:
            for name in job.settings.commands:
                cell = _Cell("runs", job.name, None, "", [name])
                rows.setdefault(name, {}).setdefault(backend, []).append(cell)
    rows = dict(sorted(rows.items()))
    nowhere = [test for row in rows.values() for test in _nowhere(row)]
    if form == "json":
        table = {
            file: {b: list(map(asdict, row.get(b, []))) for b in settings.backends}
            for file, row in rows.items()
        }
        document = {"format": FORMAT, "backends": list(settings.backends), "files": table}
        context.console.say(json.dumps(document | {"nowhere": nowhere, "notes": notes}, indent=1))
    else:
        _print(
            context, rows, {"Runs nowhere": nowhere, "Notes": notes}, markdown=form == "markdown"
        )


def _cells(piece: Piece) -> Iterator[_Cell]:
    groups: dict[tuple[str, str], list[str]] = {}
    for test, entry in piece.tests.items():
        groups.setdefault((entry.action, entry.message), []).append(piece.test_id(test))
    for (action, reason), tests in groups.items():
        status = {"run": "runs", "skip": "skipped", "fail": "error"}[action]
        yield _Cell(
            status,
            piece.job if piece.demand else None,
            piece.demand.cards if piece.demand else None,
            reason,
            tests,
        )


def _nowhere(row: dict[str, list[_Cell]]) -> list[str]:
    cells = [cell for each in row.values() for cell in each]
    running = {test for cell in cells if cell.status == "runs" for test in cell.tests}
    return sorted({test for cell in cells for test in cell.tests} - running)


def _print(
    context: Context,
    rows: dict[str, dict[str, list[_Cell]]],
    lists: dict[str, list[str]],
    *,
    markdown: bool,
) -> None:
    backends, console = list(context.settings.backends), context.console

    def brief(cells: list[_Cell]) -> str:
        words = (cell.job or "" if cell.status == "runs" else cell.status for cell in cells)
        return ", ".join(dict.fromkeys(words)) or "-"

    def todo(backend: str) -> Iterator[str]:
        for file, row in rows.items():
            for cell in (each for each in row.get(backend, []) if each.status != "runs"):
                whole = len(row[backend]) == 1
                for name in [file] if whole else cell.tests:
                    yield f"{name}: {cell.reason}"

    table = [[file, *(brief(row.get(each, [])) for each in backends)] for file, row in rows.items()]
    running = (
        sum(any(c.status == "runs" for c in row.get(b, [])) for row in rows.values())
        for b in backends
    )
    table.append(["running", *(f"{n} of {plural(len(rows), 'file')}" for n in running)])
    lists = {f"Not run on {backend}": list(todo(backend)) for backend in backends} | lists
    if markdown:
        for cells in (["file", *backends], ["---"] * (1 + len(backends)), *table):
            console.say(f"| {' | '.join(map(markdown_text, cells))} |")
    else:
        console.table(["file", *backends], table)
    for title, lines in lists.items():
        if lines:
            console.say(f"\n### {title}\n" if markdown else f"\n{title}:")
            console.say(
                "\n".join(f"- {markdown_text(each)}" if markdown else f"  {each}" for each in lines)
            )
