"""Which test runs in which job, on how many cards.

Every job routes all tests of its backend in the same way, so jobs need not talk to each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import plural
from cardrun.guest.protocol import Action
from cardrun.guest.selection import Selectors
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.results import Reason
from cardrun.suite.demand import Demand
from cardrun.suite.discovery import PytestSettings
from cardrun.suite.markers import Marks
from cardrun.suite.outline import FILE_SCOPE, FileOutline, read_outline
from cardrun.suite.ownership import Owners, find_owners


@dataclass(frozen=True)
class Decision:
    """What a process does with one test. A test that does not run has a message and a reason."""

    action: Action
    message: str = ""
    reason: Reason | None = None
    # The count of the test's `cards` marker, which the process compares with what it finds.
    marked_cards: int | None = None

    @property
    def runs(self) -> bool:
        return self.action in ("run", "search")


@dataclass(frozen=True)
class Piece:
    """The tests of one file that have the same demand. Pieces are scheduled, sharded and timed."""

    job: str
    file: str
    # None for tests that fit no job. The largest job reports those as skipped.
    demand: Demand | None
    # Its own tests, by their names in the file.
    tests: Mapping[str, Decision]
    # What its process is told: the same, and also the file's other tests, classes and the file.
    decisions: Mapping[str, Decision]
    outline: FileOutline

    @property
    def name(self) -> str:
        cards = self.demand.cards if self.demand else 0
        return f"{self.file}@{cards}"

    @property
    def runs(self) -> bool:
        """Whether it needs a process. If not, its file is not even imported."""
        return any(decision.runs for decision in self.tests.values())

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
        return self.decision.runs


@dataclass(frozen=True)
class _Placement:
    job: Job
    # How many cards the test gets. None if no job has enough, so that it is skipped.
    cards: int | None
    # Why it is skipped, or why its marker contradicts the job, so that it fails.
    problem: str = ""


def route(
    pipeline: Pipeline,
    files: Sequence[str],
    read: Callable[[str], bytes],
    pytest_settings: Mapping[str, PytestSettings],
) -> list[Piece]:
    """All tests of a backend, in pieces. `pytest_settings` are those of each job, by its name."""
    exclusions = {job.name: Selectors(job.settings.exclude) for job in pipeline.jobs}

    pieces = []
    for file in files:
        for owners in find_owners(pipeline, file, pytest_settings):
            outline = read_outline(read(file), pytest_settings[owners.jobs[0].name])
            pieces += _split_file(_Router(pipeline, owners, exclusions), file, outline)
    return pieces


@dataclass(frozen=True)
class _Router:
    """What decides the routes of one file's tests."""

    pipeline: Pipeline
    owners: Owners
    # Each job's setting `exclude`.
    exclusions: Mapping[str, Selectors]


def _split_file(router: _Router, file: str, outline: FileOutline) -> list[Piece]:
    def route_all(marks_by_name: Mapping[str, Marks]) -> dict[str, _Route]:
        return {
            name: _route_test(router, _test_id(file, name), marks)
            for name, marks in marks_by_name.items()
        }

    test_routes = route_all(outline.tests)
    scope_routes = route_all(outline.scopes)

    # A class or a file may hold tests that only an import shows. If no visible test makes a
    # process import the file, that scope itself counts as a test, so that one does.
    if not any(route.runs for route in test_routes.values()):
        for name in sorted(outline.incomplete_scopes):
            if scope_routes[name].runs:
                test_routes[name] = scope_routes[name]

    file_route = scope_routes[FILE_SCOPE]
    is_all_skipped = not any(route.runs for route in test_routes.values())
    if is_all_skipped and _is_worth_searching(outline, file_route):
        search = Decision("search", marked_cards=outline.scopes[FILE_SCOPE].cards)
        test_routes[FILE_SCOPE] = replace(file_route, decision=search)

    # Tests that show only at run time must land in exactly one of the processes that do start.
    running = _in_order({route.destination for route in test_routes.values() if route.runs})
    for name, route in scope_routes.items():
        if running and route.destination not in running:
            scope_routes[name] = replace(route, destination=running[0])

    pieces = []
    for destination in _in_order({route.destination for route in test_routes.values()}):
        decisions = {}
        for name, route in (scope_routes | test_routes).items():
            is_here = route.destination == destination
            decisions[name] = route.decision if is_here else Decision("other")

        tests = {name: decisions[name] for name in test_routes if decisions[name].action != "other"}
        pieces.append(Piece(destination.job, file, destination.demand, tests, decisions, outline))
    return pieces


def _is_worth_searching(outline: FileOutline, file_route: _Route) -> bool:
    """Whether an import might find a test to run in a file whose known tests are all skipped."""
    if file_route.decision.reason is Reason.OTHER_BACKEND:
        return outline.may_replace_pytestmark and file_route.destination.demand is not None
    return file_route.runs and outline.may_hide_tests


def _route_test(router: _Router, test_id: str, marks: Marks) -> _Route:
    placement = _place(router.pipeline, router.owners, marks.cards)
    job = placement.job
    demand = None if placement.cards is None else Demand(placement.cards)
    destination = _Destination(job.name, demand)

    skip_reason = marks.skip_reason(job.backend)
    if skip_reason:
        return _Route(destination, Decision("skip", skip_reason, Reason.OTHER_BACKEND, marks.cards))

    exclusions = router.exclusions[job.name].matching(test_id)
    if exclusions:
        why = job.settings.exclude[exclusions[0]]
        return _Route(destination, Decision("skip", why, Reason.EXCLUDED))

    if marks.mistake:
        return _Route(destination, Decision("fail", marks.mistake, Reason.WRONG_MARKER))
    if placement.cards is None:
        return _Route(destination, Decision("skip", placement.problem, Reason.NO_JOB_FITS))
    if placement.problem:
        return _Route(destination, Decision("fail", placement.problem, Reason.WRONG_MARKER))

    return _Route(destination, Decision("run", marked_cards=marks.cards))


def _place(pipeline: Pipeline, owners: Owners, marked: int | None) -> _Placement:
    """Choose a test's job. `marked` is the count of its `cards` marker."""
    job = owners.jobs[0]

    if job.kind is JobKind.UNIT:
        problem = ""
        if marked and marked > 1:
            problem = f"It is marked cards({marked}), and a unit test gets one. Move it to 'cases'."
        return _Placement(job, 1, problem)

    if job.kind is JobKind.BENCH:
        problem = ""
        if marked and marked > job.cards:
            problem = f"It is marked cards({marked}), and 'bench-cards' is {job.cards}."
        return _Placement(job, pipeline.backend.vendor.groups.round_up(job.cards), problem)

    return _place_case(pipeline, owners, marked)


def _place_case(pipeline: Pipeline, owners: Owners, marked: int | None) -> _Placement:
    """A case goes to the smallest of its jobs that has enough cards."""
    round_up = pipeline.backend.vendor.groups.round_up
    largest = owners.jobs[-1]

    def cards_needed_in(job: Job) -> int:
        return marked or job.settings.case_cards or job.cards

    if owners.folder_cards is not None and owners.folder_cards != largest.cards:
        return _fits_no_job(pipeline, owners.folder_cards)

    for job in owners.jobs:
        cards = round_up(cards_needed_in(job))
        if cards <= round_up(job.cards):
            return _Placement(job, cards)

    needed = cards_needed_in(largest)
    if owners.folder_cards is None:
        return _fits_no_job(pipeline, needed)

    problem = (
        f"It needs {plural(needed, 'card')}, but its folder's job {largest.name} has "
        f"{largest.cards}."
    )
    return _Placement(largest, round_up(largest.cards), problem)


def _fits_no_job(pipeline: Pipeline, needed: int) -> _Placement:
    sizes = ", ".join(str(job.cards) for job in pipeline.cases)
    backend = pipeline.backend.name
    problem = f"fits no job: needs {plural(needed, 'card')}, and {backend}'s jobs have {sizes}"
    return _Placement(pipeline.cases[-1], None, problem)


def _in_order(destinations: set[_Destination]) -> list[_Destination]:
    return sorted(destinations, key=lambda destination: destination.sort_key)


def _test_id(file: str, test: str) -> str:
    return f"{file}::{test}" if test else file
