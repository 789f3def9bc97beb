"""Reading a process's log while it grows."""

import os
import time
from pathlib import Path

from cardrun.base.masking import Secrets

_MAX_BYTES_AT_ONCE = 1 << 20
# A line without an end is shown after this long, such as a progress bar.
_SECONDS_FOR_A_LINE = 2.0


class LogReader:
    def __init__(self, draft: Path, log: Path, secrets: Secrets) -> None:
        self._draft = draft
        self._published = log
        self._secrets = secrets
        self._position = 0
        self._size = 0
        self._last_growth = time.monotonic()

    @property
    def _log(self) -> Path:
        """Masking moves the log when its process has ended, and keeps its length."""
        return self._draft if self._draft.exists() else self._published

    @property
    def exists(self) -> bool:
        return self._log.exists()

    @property
    def has_more(self) -> bool:
        return self._position < self._log.stat().st_size

    def new_lines(self, *, to_the_end: bool = False) -> list[str]:
        """Only whole lines are given, unless one takes long, so that no secret is cut in two."""
        with self._log.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(self._position)
            text = file.read(_MAX_BYTES_AT_ONCE) + file.readline(_MAX_BYTES_AT_ONCE)

        if size != self._size:
            self._size = size
            self._last_growth = time.monotonic()

        is_stalled = time.monotonic() - self._last_growth > _SECONDS_FOR_A_LINE
        if not (to_the_end or is_stalled or len(text) > _MAX_BYTES_AT_ONCE):
            text = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]

        self._position += len(text)
        return self._secrets.masked(text.decode(errors="replace")).splitlines()

    def skip_to_last(self, size: int) -> None:
        self._position = max(self._position, self._log.stat().st_size - size)
