"""Letting quarantined tests fail as under `xfail`, so that pytest's exit code judges the rest.

pytest blames any teardown on whichever test is running, though it may be checking what other tests
have done. Quarantine excuses only the teardown of the test's own function-scoped fixtures.
"""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, Literal

import pytest

from ..protocol import QUARANTINED
from ..shared.selection import Selectors
from .events import EventLog

_ENDS_SESSION = (KeyboardInterrupt, pytest.exit.Exception)


class QuarantinePlugin:
    """A pytest plugin. Its wrappers are the outermost, and see what other plugins have decided."""

    def __init__(self, selectors: Iterable[str], events: EventLog) -> None:
        self._selectors = Selectors(selectors)
        self._events = events
        self._is_quarantined = False
        self._is_in_teardown = False

        # What the current test's own fixtures have raised in their teardown. pytest never sees it.
        self._own_errors: list[pytest.CallInfo[Any]] = []
        # Whether a set-up's error may be that of a shared fixture which takes its next parameter.
        self._shared_fixture_ended = False
        # The shared fixtures whose teardown the host has been told of, and which have yet to end.
        self._ending: set[Any] = set()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._is_quarantined = bool(self._selectors.matching(nodeid))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        # pytest sets up no further fixture after an error, so the one that has ended had none.
        self._shared_fixture_ended = False
        is_own = fixturedef.scope == "function"
        if is_own and self._is_quarantined:
            add_finalizer = request.addfinalizer
            request.addfinalizer = lambda step: add_finalizer(partial(self._tear_down_own, step))

        yield
        if not is_own:
            # The finalizer that is added last runs first.
            request.addfinalizer(partial(self._start_shared_teardown, fixturedef))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        self._is_in_teardown = True
        self._tell_host("tearing_down")
        yield
        self._tell_host("torn_down")
        self._is_in_teardown = False

    def _tear_down_own(self, step: Callable[[], object]) -> None:
        self._tell_host("torn_down")
        call = pytest.CallInfo.from_call(step, "teardown", reraise=_ENDS_SESSION)
        self._tell_host("tearing_down")

        if call.excinfo:
            self._own_errors.append(call)

    def _start_shared_teardown(self, fixturedef: Any) -> None:
        if not self._is_in_teardown:
            self._shared_fixture_ended = True
            self._ending.add(fixturedef)
            self._tell_host("tearing_down")

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef in self._ending:
            self._ending.remove(fixturedef)
            self._tell_host("torn_down")

    def _tell_host(self, event: Literal["tearing_down", "torn_down"]) -> None:
        """The host judges a crash or a timeout."""
        if self._is_quarantined:
            self._events.write({"event": event})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield
        may_be_anothers_error = self._shared_fixture_ended
        self._shared_fixture_ended = False
        if outcome.excinfo is not None or not self._is_quarantined:
            return

        report = outcome.get_result()
        if report.when == "teardown":
            errors, self._own_errors = self._own_errors, []
            if errors and not report.failed:
                report.longrepr = pytest.TestReport.from_item_and_call(item, errors[0]).longrepr
                _excuse(report)
        elif report.failed and not may_be_anothers_error:
            _excuse(report)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """pytest-xdist reports the crash of a worker by itself, so the host does not see it."""
        if self._selectors.matching(crashitem):
            _excuse(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is not None:
            return

        report = outcome.get_result()
        if report.failed and self._selectors.matching(collector.nodeid):
            report.longrepr = (collector.nodeid, 0, report.longreprtext)
            report.outcome = "skipped"
            report.cardrun_quarantined = True


def _excuse(report: Any) -> None:
    report.outcome = "skipped"
    report.wasxfail = QUARANTINED
    report.cardrun_quarantined = True
