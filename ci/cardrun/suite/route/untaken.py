"""Failing the tests that no job of any backend can take. Skipping them would leave a run green."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from cardrun.base.text import suggest
from cardrun.guest.shared.selection import Selectors
from cardrun.model.results import Reason
from cardrun.suite.route.routing import Decision, Piece


def fail_untaken(
    pieces: Sequence[Piece],
    route_other_backends: Callable[[], Iterable[Piece]],
    known_backends: Collection[str],
    exclusions: Selectors,
) -> list[Piece]:
    """`pieces` are one backend's. The other backends are routed only if a test fits no job."""
    taken: set[str] = set()
    if any(piece.demand is None for piece in pieces):
        for piece in route_other_backends():
            taken.update(piece.test_id(test) for test, each in piece.tests.items() if each.runs)

    checked = []
    for piece in pieces:
        failures = {}
        for test, decision in piece.tests.items():
            if decision.action != "skip" or piece.test_id(test) in taken:
                continue
            if exclusions.matching(piece.test_id(test)):
                continue
            if message := _why_untaken(piece, test, known_backends):
                failures[test] = Decision("fail", message, Reason.NO_JOB_FITS)

        if failures:
            decisions = {**piece.decisions, **failures}
            piece = replace(piece, tests={**piece.tests, **failures}, decisions=decisions)
        checked.append(piece)
    return checked


def _why_untaken(piece: Piece, test: str, known_backends: Collection[str]) -> str | None:
    decision = piece.tests[test]
    if decision.reason is Reason.NO_JOB_FITS:
        return (
            f"It {decision.message}. No other backend runs it. Add the count to the backend's "
            "'cards' or 'nodes', or say in 'exclude' why the test does not run."
        )

    marks = piece.outline.tests.get(test) or piece.outline.scopes.get(test)
    if decision.reason is Reason.OTHER_BACKEND and marks:
        for names in marks.allowed_backends:
            if not any(name in known_backends for name in names):
                hint = suggest(names[0], known_backends)
                return f"Its marker names only the unknown backend '{names[0]}'. {hint}"
    return None
