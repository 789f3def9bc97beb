"""Telling the host what happens in a pytest process.

Each event is a line of JSON, written at once, so that a crash loses none of them.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from .. import startup
from ..protocol import FAILURE_MARK, QUARANTINED, Event, ReportEvent
from .shorten import cut_middle

_REASON = pytest.StashKey[str | None]()
_STABLE_ID = pytest.StashKey[str]()

_MAX_MESSAGE_LENGTH = 2_000
_MAX_TRACEBACK_LENGTH = 50_000
_MAX_OUTPUT_LENGTH = 50_000
# Files' times advance in steps of at most half of this.
_CLOCK_STEP_SECONDS = 0.02
_Report = pytest.TestReport | pytest.CollectReport


@dataclass
class _RunningTest:
    # The time of the phases that no event has told of yet.
    seconds: float = 0.0
    # Whether its body has run, or something has stopped it with a failure or a skip.
    has_outcome: bool = False


def stable_id(item: pytest.Item) -> str:
    """The id under which a test is reported."""
    return item.stash.get(_STABLE_ID, item.nodeid)


class _Notes:
    """A pytest plugin that carries what cardrun has noted on a test over to its reports."""

    def __init__(self) -> None:
        # The stable id of the current test, by pytest's id, if they differ.
        self.renamed: dict[str, str] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        self.renamed = {item.nodeid: item.stash[_STABLE_ID]} if _STABLE_ID in item.stash else {}
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield

        # pytest-xdist carries a report's attributes from the worker to the main process.
        if _REASON in item.stash and outcome.excinfo is None:
            outcome.get_result().cardrun_reason = item.stash[_REASON]


class EventLog:
    """A pytest plugin."""

    def __init__(self, config: pytest.Config, path: str, rank: str) -> None:
        """`rank` is empty without a launcher."""
        self._rank = {"rank": int(rank)} if rank else {}
        # Under pytest-xdist, the workers collect and the main process hears all their reports.
        self._is_worker = hasattr(config, "workerinput")
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

        # Tests may patch these, so we keep the originals.
        self._write = os.write
        self._sleep = time.sleep
        self._open = os.open
        self._close = os.close
        self._encode = json.JSONEncoder().encode

        self._failure_mark = os.path.join(os.path.dirname(path), FAILURE_MARK)
        self._has_failed = False
        self._running: defaultdict[str, _RunningTest] = defaultdict(_RunningTest)
        self._plugins = config.pluginmanager
        self._notes = _Notes()

    def write(self, event: Event) -> None:
        self._write(self._fd, self._line(event))

    def overdue_line(self, item: pytest.Item) -> bytes:
        """What the keeper is to add to the events if the test reaches `test-timeout`."""
        return self._line({"event": "overdue", "id": stable_id(item)})

    def give_reason(self, item: pytest.Item, reason: str | None) -> None:
        """Report a test that cardrun skips or fails with a value of cardrun's `Reason`."""
        item.stash[_REASON] = reason
        self._register_notes()

    def rename(self, item: pytest.Item, test_id: str) -> None:
        """Report a test under another id than pytest's."""
        item.stash[_STABLE_ID] = test_id
        self._register_notes()

    def _line(self, event: Event) -> bytes:
        return (self._encode({**event, **self._rank}) + "\n").encode()

    def _register_notes(self) -> None:
        """Its hooks cost time in every test, and most processes never need them."""
        if not self._plugins.is_registered(self._notes):
            self._plugins.register(self._notes)

    def _mark_first_failure(self, report: _Report) -> None:
        """Before a retry, the host undoes the changes to files that are as new as this mark."""
        if report.failed and not self._has_failed:
            self._has_failed = True
            self._sleep(_CLOCK_STEP_SECONDS)
            self._close(self._open(self._failure_mark, os.O_CREAT, 0o644))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self.write({"event": "importing", "id": collector.nodeid})

        outcome = yield

        if is_file and outcome.excinfo is None:
            self.write({"event": "imported", "id": collector.nodeid})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._mark_first_failure(report)
        if not self._is_worker and not report.passed:
            self.write(_report_event(report, report.nodeid, seconds=0.0))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        ids = [stable_id(item) for item in session.items]
        self.write({"event": "collected", "ids": ids})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self._is_worker:
            self.write({"event": "started", "id": self._notes.renamed.get(nodeid, nodeid)})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._mark_first_failure(report)
        if self._is_worker:
            return

        test_id = self._notes.renamed.get(report.nodeid, report.nodeid)
        test = self._running[test_id]
        phase = _phase(report)
        if phase != "subtest":
            test.seconds += report.duration
        if phase not in ("setup", "teardown") or not report.passed:
            test.has_outcome = True

        is_last = phase not in ("setup", "call", "subtest")
        if report.passed and not is_last:
            return

        event = _report_event(report, test_id, test.seconds)
        if not test.has_outcome:
            # An option such as --setup-plan leaves out the test's body, and that is no pass.
            event["outcome"] = "skipped"
            event["message"] = "not run: pytest only set it up"
            event["reason"] = "not_run"
        self.write(event)

        test.seconds = 0.0
        if is_last:
            del self._running[test_id]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """This comes first, since a conftest.py may end the process in the same hook."""
        source_imports = startup.source_imports()
        if self._is_worker:
            self.write({"event": "worker_finished", "source_imports": source_imports})
        else:
            self.write({"event": "finished", "source_imports": source_imports})
        yield


def _phase(report: _Report) -> str:
    is_subtest = hasattr(report, "context")
    return "subtest" if is_subtest else str(report.when)


def _report_event(report: _Report, test_id: str, seconds: float) -> ReportEvent:
    message, detail = _message_and_detail(report)
    properties = getattr(report, "user_properties", ())
    return {
        "event": "report",
        "id": test_id,
        "phase": _phase(report),
        "outcome": report.outcome,
        "seconds": seconds,
        "message": cut_middle(message, _MAX_MESSAGE_LENGTH),
        "detail": detail,
        "properties": {
            str(name): cut_middle(str(value), _MAX_MESSAGE_LENGTH) for name, value in properties
        },
        "reason": _reason(report),
    }


def _reason(report: _Report) -> str | None:
    if _is_quarantined(report):
        return QUARANTINED

    # xfail(run=False) ends a test in its set-up, and such a test has not run.
    if report.skipped and hasattr(report, "wasxfail") and report.when == "call":
        return "expected_failure"
    return getattr(report, "cardrun_reason", None)


def _is_quarantined(report: _Report) -> bool:
    return hasattr(report, "cardrun_quarantined")


def _message_and_detail(report: _Report) -> tuple[str, str]:
    if _is_quarantined(report):
        # A skipped file's report must hold a tuple, which ends with the text.
        if isinstance(report.longrepr, tuple):
            return _describe_failure(report, report.longrepr[2])
        return _describe_failure(report, report.longreprtext)

    if report.skipped and hasattr(report, "wasxfail"):
        return f"expected failure: {report.wasxfail}", ""

    if isinstance(report.longrepr, tuple):
        _file, _line, reason = report.longrepr
        return reason.removeprefix("Skipped: "), ""

    if report.passed:
        return "", ""

    return _describe_failure(report, report.longreprtext)


def _describe_failure(report: _Report, traceback: str) -> tuple[str, str]:
    output = "".join(f"\n----- {title} -----\n{text}" for title, text in report.sections)
    # They are cut apart, so that a test which prints much keeps its traceback.
    detail = cut_middle(traceback, _MAX_TRACEBACK_LENGTH) + cut_middle(output, _MAX_OUTPUT_LENGTH)
    return _failure_message(report, traceback), detail


def _failure_message(report: _Report, traceback: str) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return str(crash.message)

    lines = traceback.splitlines()
    error_lines = [line.removeprefix("E").strip() for line in lines if line.startswith("E ")]
    if error_lines:
        return error_lines[-1]
    return lines[-1] if lines else ""
