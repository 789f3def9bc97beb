"""Keeping the ranks of a launcher in step.

A rank that left a test early would start the next one's collectives, and these would pair with
those in which the others still wait. So the ranks meet before each test, and after any error.

Each rank has a file. It starts with a hash of the rank's tests, and its size is its position.
"""

import hashlib
import os
import time
from collections.abc import Generator
from typing import Any

import pytest

from .events import EventLog, stable_id

_POLL_SECONDS = 0.002
_SECONDS_FOR_LATE_RANKS = 15
_HASH_BYTES = 32
# How far the end of each phase is from the start of its test.
_STEPS = {"setup": 1, "call": 2, "teardown": 3}
_STEPS_PER_TEST = 4


class RanksInStep:
    """A pytest plugin."""

    def __init__(self, folder: str, rank: str, events: EventLog) -> None:
        self._folder = folder
        self._events = events
        self._own = os.open(os.path.join(folder, rank), os.O_RDWR)
        self._all = {rank: self._own}
        self._test_start = _HASH_BYTES
        self._position = 0
        # Tests may patch these, so we keep the originals.
        self._sleep = time.sleep
        self._fstat = os.fstat
        self._resize = os.ftruncate

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """If the ranks have different tests, none runs. The host says what differs."""
        ids = [stable_id(item) for item in session.items]
        own_hash = hashlib.sha256(ascii(ids).encode()).digest()
        os.write(self._own, own_hash)
        self._position = _HASH_BYTES

        deadline = time.monotonic() + _SECONDS_FOR_LATE_RANKS
        promised = int(os.environ.get("CARDRUN_RANKS", 0))
        while len(os.listdir(self._folder)) < promised and time.monotonic() < deadline:
            self._sleep(_POLL_SECONDS)

        for name in set(os.listdir(self._folder)) - self._all.keys():
            self._all[name] = os.open(os.path.join(self._folder, name), os.O_RDONLY)
        self._wait(after_error=session.testsfailed > 0)

        is_same = all(os.pread(fd, _HASH_BYTES, 0) == own_hash for fd in self._all.values())
        return None if is_same else True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        self._test_start += _STEPS_PER_TEST
        self._advance(self._test_start)
        self._wait(after_error=False)
        if any(map(_applies, item.iter_markers("xfail"))):
            self._events.write({"event": "expecting_failure"})
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, None, None]:
        yield
        if hasattr(report, "context"):
            return  # After a subtest, the test's body goes on.

        self._advance(self._test_start + _STEPS.get(report.when, 0))
        is_excused = report.skipped and hasattr(report, "wasxfail")
        if report.outcome not in ("passed", "skipped") or is_excused:
            self._wait(after_error=True)

    def _advance(self, position: int) -> None:
        self._position = max(self._position, position)
        self._resize(self._own, self._position)

    def _wait(self, *, after_error: bool) -> None:
        """After an error, the others may never come. The host then ends all ranks."""
        if after_error:
            self._events.write({"event": "waiting"})
        for fd in self._all.values():
            while self._fstat(fd).st_size < self._position:
                self._sleep(_POLL_SECONDS)
        if after_error:
            self._events.write({"event": "going_on"})


def _applies(mark: pytest.Mark) -> bool:
    """A condition that is a text is not evaluated, and counts as false."""
    conditions = mark.args or [mark.kwargs.get("condition", True)]
    return any(condition is True for condition in conditions)
