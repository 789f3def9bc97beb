"""All printing: plain lines, folded groups and annotations in CI, live views on a terminal."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from cardrun.base.text import printable

if TYPE_CHECKING:
    import rich.progress

# Takes how much is done, and the total if it is known.
ShowProgress = Callable[[int, int | None], None]

_SECONDS_BEFORE_PROGRESS = 1.5
_SECONDS_BETWEEN_PROGRESS = 2.0


@dataclass(frozen=True)
class LogDialect:
    """The lines with which a job's log gives commands to a CI service."""

    # These start and end a folded group. They expand {title}, the Unix {time}, and its {number}.
    start_group: str
    end_group: str
    # Marks lines of a file. Expands {file}, {first}, {last} and {message}.
    annotation: str | None = None
    # How a command spells the percent sign.
    percent: str = "%"
    # The punctuation that would end a command's property. The service decodes no other.
    property_marks: str = ""
    # Matches the first character of anything that the service would obey.
    command_start: re.Pattern[str] | None = None
    # Hands a value to later jobs, where that goes through the log. Expands {name} and {value}.
    set_output: str | None = None

    def disarm(self, text: str) -> str:
        """Break up each command in a text with a space, so that the service only shows it."""
        return self.command_start.sub(r"\g<0> ", text) if self.command_start else text

    def escape(self, text: str) -> str:
        """Turn a text into the value of a command."""
        return self.disarm(printable(text)).replace("%", self.percent).replace("\n", "%0A")

    def escape_property(self, text: str) -> str:
        """Turn a text into a property of a command, where punctuation would end it."""
        codes = {ord(mark): f"%{ord(mark):02X}" for mark in self.property_marks}
        return self.escape(text).translate(codes)


class Console:
    """Prints for cardrun. Text from tests passes through here, and never acts as a log command."""

    def __init__(
        self, dialect: LogDialect | None = None, *, in_ci: bool = False, shows_details: bool = False
    ) -> None:
        self._dialect = dialect
        self.shows_details = shows_details
        self.is_terminal = not in_ci and sys.stdout.isatty()
        # The title of the group that we are in, and whether the log has it open.
        self._group_title: str | None = None
        self._group_is_open = False
        self._groups_opened = 0
        self._bars: rich.progress.Progress | None = None
        self._bars_lock = threading.Lock()

    def say(self, text: str) -> None:
        self._open_group()
        _print(self._safe(text), sys.stdout)

    def detail(self, text: str) -> None:
        """What a CI service's log should have, and a person at a desk can do without."""
        if self.shows_details:
            self.say(text)

    def debug(self, text: str) -> None:
        self._open_group()
        _print(self._safe(f"debug: {text}"), sys.stderr)

    def warn(self, text: str) -> None:
        self._close_group()
        _print(self._safe(f"warning: {text}"), sys.stderr)

    def error(self, text: str) -> None:
        self._close_group()
        _print(self._safe(f"error: {text}"), sys.stderr)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        columns = zip(header, *rows, strict=True)
        widths = [max(len(cell) for cell in column) for column in columns]
        for row in (header, *rows):
            cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
            self.say("  ".join(cells).rstrip())

    def output(self, name: str, value: str) -> None:
        """Show a stage's result. Where a CI service reads results from the log, hand it on."""
        self.say(f"{name}={value}")
        if self._dialect and self._dialect.set_output:
            command = self._dialect.set_output.format(name=name, value=self._dialect.escape(value))
            _print(command, sys.stdout)

    def annotate(self, file: str, first: int, last: int, message: str) -> None:
        """Mark lines of a file in the CI service's view of the pull request."""
        if not self._dialect or not self._dialect.annotation:
            return

        command = self._dialect.annotation.format(
            file=self._dialect.escape_property(file),
            first=first,
            last=last,
            message=self._dialect.escape(message),
        )
        _print(command, sys.stdout)

    @contextmanager
    def group(self, title: str) -> Iterator[None]:
        """Fold what the block prints, where the CI service can.

        Warnings, errors and other groups interrupt it, since they must not be hidden and groups do
        not nest. It opens again with its next line.
        """
        outer_title = self._group_title
        self._close_group()
        self._group_title = title
        try:
            yield
        finally:
            self._close_group()
            self._group_title = outer_title

    def show_log(self, title: str, text: str) -> None:
        """Show a command's log under a title, folded where the CI service can."""
        if self._dialect:
            with self.group(title):
                self.say(text.rstrip())
        else:
            self.say(f"----- {title} -----\n{text.rstrip()}\n-----")

    @contextmanager
    def live(self) -> Iterator[Callable[[str], None]]:
        """Yield a function that sets a text below the printed lines. Only a terminal shows it."""
        if not self.is_terminal:
            yield lambda text: None
            return

        from rich.live import Live
        from rich.text import Text

        with Live(transient=True, auto_refresh=False) as view:

            def show(text: str) -> None:
                view.update(Text(printable(text), no_wrap=True, overflow="ellipsis"), refresh=True)

            yield show

    @contextmanager
    def progress(self, title: str) -> Iterator[ShowProgress]:
        """Yield a function that moves a bar on a terminal. Several threads may each have one."""
        if not self.is_terminal:
            yield lambda done, total: None
            return

        from rich.markup import escape
        from rich.progress import Progress

        with self._bars_lock:
            if self._bars is None:
                self._bars = Progress(transient=True)
                self._bars.start()
            bars = self._bars
            bar = bars.add_task(escape(printable(title)), total=None)

        try:
            yield lambda done, total: bars.update(bar, completed=done, total=total)
        finally:
            with self._bars_lock:
                bars.remove_task(bar)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None

    def slow_progress(self, title: str) -> ShowProgress:
        """For a step that is mostly quick: a line on stderr, each time that it has gone on."""
        next_line = time.monotonic() + _SECONDS_BEFORE_PROGRESS

        def show(done: int, total: int | None) -> None:
            nonlocal next_line
            if time.monotonic() > next_line:
                next_line = time.monotonic() + _SECONDS_BETWEEN_PROGRESS
                _print(self._safe(f"{title}: {done} of {total}"), sys.stderr)

        return show

    def _safe(self, text: str) -> str:
        if self._dialect:
            return self._dialect.disarm(printable(text))
        return printable(text)

    def _open_group(self) -> None:
        if self._dialect and self._group_title and not self._group_is_open:
            self._groups_opened += 1
            title = self._dialect.escape(self._group_title)
            self._print_group_command(self._dialect.start_group, title)
            self._group_is_open = True

    def _close_group(self) -> None:
        if self._dialect and self._group_is_open:
            self._print_group_command(self._dialect.end_group)
            self._group_is_open = False

    def _print_group_command(self, command: str, title: str = "") -> None:
        text = command.format(title=title, time=int(time.time()), number=self._groups_opened)
        _print(text, sys.stdout)


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    # Even when nobody reads our output any more, clean-up and results must go on.
    with suppress(BrokenPipeError):
        stream.write(text.encode(encoding, "replace").decode(encoding) + "\n")
        stream.flush()
