"""Which test runs in which job, on how many cards.

Every job routes all tests of its backend in the same way, so jobs need not talk to each other.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cardrun.base.errors import UsageError
from cardrun.guest.protocol import Action
from cardrun.guest.shared.selection import Selectors
from cardrun.model.jobs import Pipeline
from cardrun.model.results import Outcome, Reason, TestResult
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.markers import Marks
from cardrun.suite.discover.outline import FILE_SCOPE, FileOutline
from cardrun.suite.route.ownership import Owners
from cardrun.suite.route.placement import place
from cardrun.suite.route.router import NO_ANSWER, Answer, RoutedTest, Router
from cardrun.suite.schedule.demand import Demand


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
    # Those of the file's folder, which may differ from the job's own.
    pytest_settings: PytestSettings
    # The time of its tests, by their markers or else by the router.
    estimate: float | None

    @property
    def name(self) -> str:
        demand = self.demand
        if demand is None:
            return f"{self.file}@0"

        parts = [self.file, str(demand.cards or "none")]
        if demand.memory_gib:
            parts.append(f"{demand.memory_gib}GiB")
        if demand.suite:
            parts.append(demand.suite)
        if demand.nodes > 1:
            parts.append(f"{demand.nodes}nodes")
        if demand.launcher:
            parts.append(f"launcher={demand.launcher}")
        return "@".join(parts)

    @property
    def runs(self) -> bool:
        """Whether it needs a process. If not, its file is not even imported."""
        return any(decision.runs for decision in self.tests.values())

    @property
    def is_search(self) -> bool:
        return any(decision.action == "search" for decision in self.tests.values())

    def decided_results(self) -> list[TestResult]:
        """Those of its tests that are skipped or wrongly marked."""
        return [
            TestResult(
                id=self.test_id(test),
                outcome=Outcome.SKIPPED if decision.action == "skip" else Outcome.FAILED,
                message=decision.message,
                reason=decision.reason,
            )
            for test, decision in self.tests.items()
            if not decision.runs
        ]

    def test_id(self, test: str) -> str:
        return _test_id(self.file, test)


_ELSEWHERE = Decision("other")
_LACKS_ITS_CARDS = Decision(
    "fail",
    "Only an import shows this test, and the other tests of its file run without a card, share "
    "one, or lack its launcher or nodes. If it can run as they do, put their marker in the file's "
    "`pytestmark`. Otherwise move it.",
    Reason.WRONG_MARKER,
)
# The card count of tests that no job runs.
_NO_JOB = -1


class _Destination(NamedTuple):
    # Sorted, the jobs of every run come before those of a suite, whose name is not empty.
    suite: str
    job: str
    cards: int
    # 0 for whole cards.
    memory_gib: float
    launcher: str
    nodes: int

    @property
    def demand(self) -> Demand | None:
        if self.cards == _NO_JOB:
            return None
        return Demand(
            self.cards,
            self.memory_gib or None,
            self.suite or None,
            self.launcher or None,
            self.nodes,
        )

    @property
    def has_whole_cards(self) -> bool:
        return self.cards != 0 and not self.memory_gib

    def has_less_than(self, other: "_Destination") -> bool:
        """A share of a card is less than whole cards, and no card is less than a share."""
        if self.nodes < other.nodes or (other.launcher and self.launcher != other.launcher):
            return True
        return (self.has_whole_cards, self.cards != 0) < (other.has_whole_cards, other.cards != 0)

    def can_stand_in_for(self, other: "_Destination") -> bool:
        """Whether its process may run the tests that only an import shows, and that go there."""
        if self.has_whole_cards and other.has_whole_cards:
            is_alike = (self.suite, self.launcher) == (other.suite, other.launcher)
            return is_alike and self.nodes == other.nodes
        return self == other


@dataclass(frozen=True)
class _Route:
    destination: _Destination
    decision: Decision
    # The router's estimate.
    seconds: float | None = None

    @property
    def runs(self) -> bool:
        return self.decision.runs


class Routing:
    """What decides the routes of one backend's tests."""

    def __init__(self, pipeline: Pipeline, router: Router | None) -> None:
        self._pipeline = pipeline
        self._router = router
        self._excluded = {job.name: job.settings.exclude for job in pipeline.jobs}
        self._exclusions = {job.name: Selectors(job.settings.exclude) for job in pipeline.jobs}

    def pieces_of(self, file: str, outline: FileOutline, owners: Owners) -> list[Piece]:
        # Most tests of a file are alike, and an engine has tens of thousands.
        known: dict[tuple[Marks, Answer], _Route] = {}

        def route(name: str, marks: Marks, answer: Answer) -> _Route:
            alike = known.get((marks, answer))
            if alike is None:
                alike = known[marks, answer] = self._route(owners, marks, answer)
            return self._unless_excluded(alike, _test_id(file, name))

        test_routes = {}
        for name, marks in outline.tests.items():
            test_routes[name] = route(name, marks, self._ask(file, name, outline))

        scope_routes = {}
        for name, marks in outline.scopes.items():
            # A router may rely on a test's name, and fail for a class or a file.
            answer = NO_ANSWER
            with suppress(UsageError):
                answer = self._ask(file, name, outline)
            scope_routes[name] = route(name, marks, answer)

        return _split_file(file, outline, owners, test_routes, scope_routes)

    def _ask(self, file: str, name: str, outline: FileOutline) -> Answer:
        if self._router is None:
            return NO_ANSWER

        backend = self._pipeline.backend
        calls = outline.calls_around(name)
        return self._router.ask(RoutedTest(file, name, backend.name, backend.vendor.name, calls))

    def _route(self, owners: Owners, marks: Marks, answer: Answer) -> _Route:
        placement = place(self._pipeline, owners, marks, answer)
        job = placement.job

        if skip_reason := marks.skip_reason(job.backend):
            decision = Decision("skip", skip_reason, Reason.OTHER_BACKEND, marks.cards)
        elif answer.skip:
            decision = Decision("skip", answer.skip, Reason.ROUTER)
        elif marks.mistake:
            decision = Decision("fail", marks.mistake, Reason.WRONG_MARKER)
        elif placement.cards is None:
            decision = Decision("skip", placement.problem, placement.reason)
        elif placement.problem:
            decision = Decision("fail", placement.problem, placement.reason)
        else:
            decision = Decision("run", marked_cards=marks.cards)

        cards = _NO_JOB if placement.cards is None else placement.cards
        destination = _Destination(
            job.suite or "",
            job.name,
            cards,
            placement.memory_gib or 0,
            placement.launcher or "",
            placement.nodes,
        )
        return _Route(destination, decision, answer.duration)

    def _unless_excluded(self, route: _Route, test_id: str) -> _Route:
        job = route.destination.job
        if not self._excluded[job] or route.decision.reason is Reason.OTHER_BACKEND:
            return route

        exclusions = self._exclusions[job].matching(test_id)
        if not exclusions:
            return route
        why = self._excluded[job][exclusions[0]]
        return replace(route, decision=Decision("skip", why, Reason.EXCLUDED))


def _split_file(
    file: str,
    outline: FileOutline,
    owners: Owners,
    test_routes: dict[str, _Route],
    scope_routes: dict[str, _Route],
) -> list[Piece]:
    file_route = scope_routes[FILE_SCOPE]
    test_routes = test_routes | _routes_that_import(outline, test_routes, scope_routes)
    scope_routes = _moved_to_running(scope_routes, test_routes)

    pieces = []
    for destination in sorted({route.destination for route in test_routes.values()}):
        decisions = {}
        for name, route in (scope_routes | test_routes).items():
            decisions[name] = route.decision if route.destination == destination else _ELSEWHERE

        tests = {name: decisions[name] for name in test_routes if decisions[name] is not _ELSEWHERE}
        piece = Piece(
            job=destination.job,
            file=file,
            demand=destination.demand,
            tests=tests,
            decisions=decisions,
            outline=outline,
            pytest_settings=owners.pytest_settings,
            estimate=_estimate(outline, {name: test_routes[name] for name in tests}, file_route),
        )
        pieces.append(piece)
    return pieces


def _routes_that_import(
    outline: FileOutline, test_routes: Mapping[str, _Route], scope_routes: Mapping[str, _Route]
) -> dict[str, _Route]:
    """A class or a file may hold tests that only an import shows.

    The scope counts as a test if no visible one makes a fitting process import the file.
    """
    running = {route.destination for route in test_routes.values() if route.runs}

    added = {}
    if not running:
        for name in sorted(outline.incomplete_scopes):
            if scope_routes[name].runs:
                added[name] = scope_routes[name]
        running = {route.destination for route in added.values()}

    for name, route in scope_routes.items():
        if any(other.can_stand_in_for(route.destination) for other in running):
            continue

        may_run_after_all = name == FILE_SCOPE and _may_be_for_this_backend(outline, route)
        is_imported = any(other.suite == route.destination.suite for other in running)
        needs_search = route.runs and (not is_imported or bool(outline.incomplete_scopes))
        if may_run_after_all or needs_search:
            search = Decision("search", marked_cards=outline.scopes[name].cards)
            added[name] = replace(route, decision=search)
            running.add(route.destination)
    return added


def _moved_to_running(
    scope_routes: Mapping[str, _Route], test_routes: Mapping[str, _Route]
) -> dict[str, _Route]:
    """Tests that show only at run time must land in exactly one process of their own suite."""
    running = sorted({route.destination for route in test_routes.values() if route.runs})
    # An unmarked test must not find itself without a card, or on a shared one.
    running.sort(
        key=lambda destination: (
            not destination.has_whole_cards,
            destination.launcher != "",
            destination.nodes,
        )
    )

    moved = dict(scope_routes)
    for name, route in scope_routes.items():
        if route.destination not in running:
            in_suite = [other for other in running if other.suite == route.destination.suite]
            # A scope that does not run is reported as skipped by any process that meets it.
            choices = in_suite or ([] if route.runs else running)
            if not choices:
                continue
            moved[name] = replace(route, destination=choices[0])
            if route.runs and choices[0].has_less_than(route.destination):
                moved[name] = replace(moved[name], decision=_LACKS_ITS_CARDS)
    return moved


def _estimate(
    outline: FileOutline, routes: Mapping[str, _Route], file_route: _Route
) -> float | None:
    marked = outline.estimate(routes) if outline.durations else None
    if marked is not None:
        return marked

    # A time that the router gives for the file as well, as from a top-level call, counts once.
    times = [route.seconds for route in routes.values() if route.seconds is not None]
    own_times = [seconds for seconds in times if seconds != file_route.seconds]
    if own_times != times:
        own_times.append(file_route.seconds or 0.0)
    return sum(own_times) if own_times else None


def _may_be_for_this_backend(outline: FileOutline, file_route: _Route) -> bool:
    """The marker that keeps a file off this backend may be replaced when the file is imported."""
    is_kept_off = file_route.decision.reason is Reason.OTHER_BACKEND
    return (
        is_kept_off and outline.may_replace_pytestmark and file_route.destination.cards != _NO_JOB
    )


def _test_id(file: str, test: str) -> str:
    return f"{file}::{test}" if test else file
