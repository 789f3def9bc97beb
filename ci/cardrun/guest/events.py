"""Telling the host what happens in a pytest process.

Each event is a line of JSON, written at once, so that a crash loses none of them.
"""

import json
import os
from collections.abc import Generator
from typing import Any

import pytest

from . import startup
from .protocol import Event

# On a test that cardrun skips or fails: a value of cardrun's `Reason`.
REASON = pytest.StashKey[str | None]()

_MAX_MESSAGE_LENGTH = 2_000
_MAX_DETAIL_LENGTH = 200_000
_Report = pytest.TestReport | pytest.CollectReport


class EventLog:
    """A pytest plugin."""

    def __init__(self, config: pytest.Config, path: str) -> None:
        # Under pytest-xdist, the workers collect and the main process hears all their reports.
        self._is_worker = hasattr(config, "workerinput")
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

        # Tests may patch these, so we keep the originals.
        self._write = os.write
        self._encode = json.JSONEncoder().encode

    def write(self, event: Event) -> None:
        self._write(self._fd, (self._encode(event) + "\n").encode())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self.write({"event": "importing", "id": collector.nodeid})

        outcome = yield

        if is_file and outcome.excinfo is None:
            self.write({"event": "imported", "id": collector.nodeid})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not self._is_worker and not report.passed:
            self._write_report(report)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.write({"event": "collected", "ids": [item.nodeid for item in session.items]})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self._is_worker:
            self.write({"event": "started", "id": nodeid})

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield

        # pytest-xdist carries a report's attributes from the worker to the main process.
        if REASON in item.stash and outcome.excinfo is None:
            outcome.get_result().cardrun_reason = item.stash[REASON]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker:
            self._write_report(report)

    def pytest_sessionfinish(self) -> None:
        source_imports = startup.source_imports()
        if self._is_worker:
            self.write({"event": "worker_finished", "source_imports": source_imports})
        else:
            self.write({"event": "finished", "source_imports": source_imports})

    def _write_report(self, report: _Report) -> None:
        message, detail = _message_and_detail(report)
        properties = getattr(report, "user_properties", ())
        is_subtest = hasattr(report, "context")

        self.write(
            {
                "event": "report",
                "id": report.nodeid,
                "phase": "subtest" if is_subtest else str(report.when),
                "outcome": report.outcome,
                "seconds": getattr(report, "duration", 0.0),
                "message": message[:_MAX_MESSAGE_LENGTH],
                "detail": _cut_middle(detail),
                "properties": {str(name): str(value) for name, value in properties},
                "reason": getattr(report, "cardrun_reason", None),
            }
        )


def _message_and_detail(report: _Report) -> tuple[str, str]:
    if report.skipped and hasattr(report, "wasxfail"):
        return f"expected failure: {report.wasxfail}", ""

    if isinstance(report.longrepr, tuple):
        _file, _line, reason = report.longrepr
        return reason.removeprefix("Skipped: "), ""

    if report.passed:
        return "", ""

    traceback = report.longreprtext
    output = "".join(f"\n----- {title} -----\n{text}" for title, text in report.sections)
    return _failure_message(report, traceback), traceback + output


def _failure_message(report: _Report, traceback: str) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return str(crash.message)

    lines = traceback.splitlines()
    error_lines = [line.removeprefix("E").strip() for line in lines if line.startswith("E ")]
    if error_lines:
        return error_lines[-1]
    return lines[-1] if lines else ""


def _cut_middle(text: str) -> str:
    if len(text) <= _MAX_DETAIL_LENGTH:
        return text
    half = _MAX_DETAIL_LENGTH // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"
