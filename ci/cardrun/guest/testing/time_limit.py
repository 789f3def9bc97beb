"""Showing the keeper which tests are running, so that it can apply `test-timeout`.

A timer in this process could not end a test that hangs in a driver or holds the GIL.
"""

import contextlib
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .events import EventLog


class RunningTests:
    """A pytest plugin. Each running test has a file in a folder that the keeper watches.

    The file holds the event that the keeper sends for the test if it takes too long.
    """

    def __init__(self, folder: str, rank: str, config: pytest.Config, events: EventLog) -> None:
        self._folder = Path(folder)
        self._events = events
        worker = getattr(config, "workerinput", {}).get("workerid", f"main{rank}")
        self._prefix = os.path.join(folder, f"{worker}-")
        self._count = 0

        # Tests may patch these, so we keep the originals.
        self._open = os.open
        self._write = os.write
        self._close = os.close
        self._unlink = os.unlink

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        self._count += 1
        file = f"{self._prefix}{self._count}"
        fd = self._open(file, os.O_WRONLY | os.O_CREAT, 0o644)
        self._write(fd, self._events.overdue_line(item))
        self._close(fd)

        yield

        with contextlib.suppress(FileNotFoundError):
            self._unlink(file)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """A worker of pytest-xdist that crashes leaves its file, and the others go on."""
        for file in self._folder.glob(f"{node.workerinput['workerid']}-*"):
            file.unlink(missing_ok=True)
