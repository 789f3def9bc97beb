"""The lines that `--debug` shows. Any part may log to `log`, and none is printed by default."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.text import redact

log = logging.getLogger("cardrun")
log.propagate = False  # nox prints all that reaches the root logger.
log.setLevel(logging.WARNING)


def log_command(argv: Sequence[str | Path], cwd: Path | None) -> None:
    if not log.isEnabledFor(logging.DEBUG):
        return

    command = redact(shlex.join(str(word) for word in argv))
    if cwd:
        log.debug("$ %s  (in %s)", command, cwd)
    else:
        log.debug("$ %s", command)


@contextmanager
def debug_output(console: Console, *, enabled: bool) -> Iterator[None]:
    """Print the debug lines while the block runs."""
    if not enabled:
        yield
        return

    handler = _ConsoleHandler(console)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.setLevel(logging.WARNING)
        log.removeHandler(handler)


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        # A library's exception may repeat a signed URL.
        self._console.debug(redact(self.format(record)))
