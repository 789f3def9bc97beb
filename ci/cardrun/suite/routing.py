"""Which test runs in which job, on how many cards.

Every job routes all tests of its backend in the same way, so jobs need not talk to each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import plural
from cardrun.guest.protocol import Action
from cardrun.guest.selection import selects
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.results import Reason
from cardrun.suite.demand import Demand
from cardrun.suite.discovery import PytestSettings
from cardrun.suite.markers import Marks
from cardrun.suite.outline import FileOutline, read_outline
from cardrun.suite.ownership import Owners, find_owners


@dataclass(frozen=True)
class Decision:
    """What a process does with one test. A test that does not run has a message and a reason."""

    action: Action
    message: str = ""
    reason: Reason | None = None
    # The count of the test's `cards` marker, which the process compares with what it finds.
    marked_cards: int | None = None


@dataclass(frozen=True)
class Piece:
    """The tests of one file that have the same demand. Pieces are scheduled, sharded and timed."""

    job: str
    file: str
    # None for tests that fit no job. The largest job reports those as skipped.
    demand: Demand | None
    tests: Mapping[str, Decision]
    # For the test process: its own tests, the file's other tests, and the file's scopes.
    decisions: Mapping[str, Decision]
    outline: FileOutline

    @property
    def name(self) -> str:
        cards = self.demand.cards if self.demand else 0
        return f"{self.file}@{cards}"

    @property
    def runs(self) -> bool:
        """Whether it needs a process. If not, its file is not even imported."""
        return any(decision.action == "run" for decision in self.tests.values())

    @property
    def estimate(self) -> float | None:
        return self.outline.estimate(self.tests)

    def test_id(self, test: str) -> str:
        return _test_id(self.file, test)


@dataclass(frozen=True)
class _Destination:
    job: str
    demand: Demand | None

    @property
    def sort_key(self) -> tuple[str, int]:
        return self.job, self.demand.cards if self.demand else 0


@dataclass(frozen=True)
class _Route:
    destination: _Destination
    decision: Decision

    @property
    def runs(self) -> bool:
        return self.decision.action == "run"


def route(
    pipeline: Pipeline,
    files: Sequence[str],
    read: Callable[[str], bytes],
    pytest_settings: Mapping[str, PytestSettings],
) -> list[Piece]:
    """All tests of a backend, in pieces. `pytest_settings` are those of each job, by its name."""
    pieces = []
    for file in files:
        for owners in find_owners(pipeline, file, pytest_settings):
            outline = read_outline(read(file), pytest_settings[owners.jobs[0].name])
            pieces += _split_file(pipeline, owners, file, outline)
    return pieces


def _split_file(pipeline: Pipeline, owners: Owners, file: str, outline: FileOutline) -> list[Piece]:
    def route_all(marks_by_name: Mapping[str, Marks]) -> dict[str, _Route]:
        return {
            name: _route_test(pipeline, owners, _test_id(file, name), marks)
            for name, marks in marks_by_name.items()
        }

    tests = route_all(outline.tests)
    scopes = route_all(outline.scopes)

    # If none of the tests that we see runs, a scope that may have others must start a process.
    if not any(test.runs for test in tests.values()):
        for name in sorted(outline.incomplete_scopes):
            if scopes[name].runs:
                tests[name] = scopes[name]

    # Tests that show only at run time must land in exactly one of the processes that do start.
    running = _in_order({test.destination for test in tests.values() if test.runs})
    for name, scope in scopes.items():
        if running and scope.destination not in running:
            scopes[name] = replace(scope, destination=running[0])

    pieces = []
    for destination in _in_order({test.destination for test in tests.values()}):
        decisions = {}
        for name, test in (scopes | tests).items():
            is_here = test.destination == destination
            decisions[name] = test.decision if is_here else Decision("other")

        own = {name: decisions[name] for name in tests if decisions[name].action != "other"}
        pieces.append(Piece(destination.job, file, destination.demand, own, decisions, outline))
    return pieces


def _route_test(pipeline: Pipeline, owners: Owners, test_id: str, marks: Marks) -> _Route:
    job, cards, problem = _choose_job(pipeline, owners, marks.cards)
    destination = _Destination(job.name, None if cards is None else Demand(cards))

    skip_reason = marks.skip_reason(job.backend)
    if skip_reason:
        return _Route(destination, Decision("skip", skip_reason, Reason.OTHER_BACKEND))

    for selector, exclusion_reason in job.settings.exclude.items():
        if selects(selector, test_id):
            return _Route(destination, Decision("skip", exclusion_reason, Reason.EXCLUDED))

    if marks.mistake:
        return _Route(destination, Decision("fail", marks.mistake, Reason.WRONG_MARKER))
    if cards is None:
        return _Route(destination, Decision("skip", problem, Reason.NO_JOB_FITS))
    if problem:
        return _Route(destination, Decision("fail", problem, Reason.WRONG_MARKER))

    return _Route(destination, Decision("run", marked_cards=marks.cards))


def _choose_job(
    pipeline: Pipeline, owners: Owners, marked: int | None
) -> tuple[Job, int | None, str]:
    """A test's job, its number of cards there, and what keeps it from running, if anything does.

    `marked` is the count of its marker. The number of cards is None if it fits no job.
    """
    round_up = pipeline.backend.vendor.groups.round_up
    first = owners.jobs[0]

    if first.kind is JobKind.UNIT:
        problem = ""
        if marked and marked > 1:
            problem = f"It is marked cards({marked}), and a unit test gets one. Move it to 'cases'."
        return first, 1, problem

    if first.kind is JobKind.BENCH:
        problem = ""
        if marked and marked > first.cards:
            problem = f"It is marked cards({marked}), and 'bench-cards' is {first.cards}."
        return first, round_up(first.cards), problem

    if owners.folder_cards not in (None, first.cards):
        return _fits_no_job(pipeline, owners.folder_cards or 0)

    for job in owners.jobs:
        needed = marked or job.settings.case_cards or job.cards
        if round_up(needed) <= round_up(job.cards):
            return job, round_up(needed), ""

    if owners.folder_cards:
        problem = (
            f"It needs {plural(needed, 'card')}, but its folder's job {first.name} has "
            f"{first.cards}."
        )
        return first, round_up(first.cards), problem

    return _fits_no_job(pipeline, needed)


def _fits_no_job(pipeline: Pipeline, needed: int) -> tuple[Job, None, str]:
    sizes = ", ".join(str(job.cards) for job in pipeline.cases)
    backend = pipeline.backend.name
    problem = f"fits no job: needs {plural(needed, 'card')}, and {backend}'s jobs have {sizes}"
    return pipeline.cases[-1], None, problem


def _in_order(destinations: set[_Destination]) -> list[_Destination]:
    return sorted(destinations, key=lambda destination: destination.sort_key)


def _test_id(file: str, test: str) -> str:
    return f"{file}::{test}" if test else file
