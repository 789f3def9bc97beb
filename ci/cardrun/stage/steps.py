"""The steps of a job, each timed and folded in the log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from cardrun.base.console import Console
from cardrun.model.results import Step

# At a desk, shorter steps pass in silence.
_LONG_SECONDS = 10


class Steps:
    def __init__(self, console: Console) -> None:
        self._console = console
        # Every step that has ended, whether it succeeded or not.
        self.finished: list[Step] = []

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            with self._console.group(name):
                yield
        finally:
            seconds = time.monotonic() - started
            self.finished.append(Step(name, round(seconds, 3)))

        say = self._console.say if seconds >= _LONG_SECONDS else self._console.detail
        say(f"[{name}: {seconds:.1f} s]")
