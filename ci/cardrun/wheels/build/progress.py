"""Showing a long build's latest line and its time."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.masking import Secrets

_SECONDS_BETWEEN_LOOKS = 0.5
# In a log, the pause between two lines doubles from the first value up to the second.
_FIRST_PAUSE_SECONDS = 4.0
_LONGEST_PAUSE_SECONDS = 60.0
_BYTES_TO_READ = 1 << 16
_MAX_LINE_LENGTH = 160


@contextmanager
def showing_progress(log: Path, secrets: Secrets, console: Console) -> Iterator[None]:
    has_ended = threading.Event()

    with console.live() as show_on_terminal:
        show = show_on_terminal if console.is_terminal else _now_and_then(console.say)
        watcher = threading.Thread(target=_watch, args=(log, secrets, show, has_ended))
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            watcher.join()


def _watch(
    log: Path, secrets: Secrets, show: Callable[[str], None], has_ended: threading.Event
) -> None:
    started = time.monotonic()
    while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
        minutes, seconds = divmod(int(time.monotonic() - started), 60)
        line = secrets.masked(_latest_line(log))
        show(f"[{minutes}:{seconds:02}] {line[:_MAX_LINE_LENGTH]}")


def _now_and_then(say: Callable[[str], None]) -> Callable[[str], None]:
    pause = _FIRST_PAUSE_SECONDS
    next_line = time.monotonic() + pause

    def show(text: str) -> None:
        nonlocal pause, next_line
        if time.monotonic() >= next_line:
            say(text)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            next_line = time.monotonic() + pause

    return show


def _latest_line(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _BYTES_TO_READ))
            text = file.read(_BYTES_TO_READ).decode(errors="replace")
    except OSError:
        return ""

    # A line that has not ended may hold half of a secret, which would not be masked.
    lines = text.replace("\r", "\n").split("\n")[:-1]
    return next((line.strip() for line in reversed(lines) if line.strip()), "")
