"""A card, and running a vendor's tool to learn about cards."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cardrun.base.errors import Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class Card:
    index: int
    # What leases know it by. Indices renumber in containers, so this is a UUID or a bus id.
    key: str
    # What the visibility variable knows it by.
    selector: str
    name: str = ""
    uuid: str | None = None
    # None where the tool does not know, which is not the same as idle.
    used_mib: float | None = None
    total_mib: float | None = None
    # Its place in the runtime's own order, where that differs from the tool's.
    position: int | None = None


class HungTool(Unavailable):
    pass


class MissingTool(Unavailable):
    pass


@dataclass(frozen=True)
class Tools:
    """Runs vendors' tools under a time limit, since a sick driver makes them hang."""

    environ: Mapping[str, str]
    cwd: Path
    timeout: float

    def look_for(self, name: str) -> str | None:
        path = str(self.cwd / name) if "/" in name else name
        return shutil.which(path, path=self.environ.get("PATH"))

    def find(self, *names: str) -> str:
        """The first of these commands that exists."""
        for found in filter(None, map(self.look_for, names)):
            return found
        raise MissingTool(
            f"{' or '.join(names)} was not found on PATH, so no cards can be found. Install the "
            "vendor's tools or put them on PATH."
        )

    def read(self, argv: Sequence[str], parse: Callable[[str], T]) -> T:
        code, output, complaint = self.run(argv)
        if code:
            said = " ".join((complaint.strip() or output).split())[:300] or "no output"
            raise Unavailable(
                f"`{_show(argv)}` failed with exit code {code}: {said}\n"
                "Check that the driver is loaded and that this user may open the cards."
            )
        try:
            return parse(output)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            said = (output.strip() or complaint.strip())[:200]
            raise Unavailable(
                f"The output of `{_show(argv)}` cannot be read: {said!r} ({type(error).__name__}: "
                f"{error}).\nA backend's 'probe' can be any command that prints the cards as JSON, "
                'such as [{"index": 0, "uuid": "a1", "used_mib": 0}].'
            ) from None

    def run(self, argv: Sequence[str]) -> tuple[int, str, str]:
        # Files and not pipes: a child of a hung tool would keep a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as complaint:
            try:
                process = subprocess.Popen(
                    argv,
                    env=self.environ,
                    cwd=self.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=complaint,
                    start_new_session=True,
                )
            except OSError as error:
                raise Unavailable(f"{argv[0]} cannot be started: {error.strerror}.") from None
            try:
                code = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise HungTool(
                    f"`{_show(argv)}` hung: it timed out after {self.timeout:g} s. The driver may "
                    "be stuck; if the tool is only slow, raise the backend's 'probe-timeout'."
                ) from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                        os.killpg(process.pid, signal.SIGKILL)
                        process.wait(1)
            output.seek(0)
            complaint.seek(0)
            said, complained = (
                each.read().decode(errors="replace") for each in (output, complaint)
            )
            return code, said, complained


def amount(value: object, per_mib: int = 1) -> float | None:
    """The number at the start of a field, in MiB; None for [N/A] and the like."""
    match = re.match(r"\s*(\d+(?:\.\d+)?)", str(value))
    return float(match[1]) / per_mib if match else None


def bus_key(text: object) -> str | None:
    """A PCI address in one spelling, since tools differ in case and in the domain's width."""
    match = re.fullmatch(r"(?:([0-9a-f]+):)?([0-9a-f]{2}:[0-9a-f]{2}\.\w)", str(text).lower())
    return f"pci-{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def distinct(*choices: Sequence[str | None]) -> list[str]:
    """For each card, the first kind of name that it has to itself.

    It goes card by card, so that a sick neighbour does not change what a card is leased as.
    """
    if len(set(choices[-1])) < len(choices[-1]):
        raise ValueError("two cards have the same index")
    return [
        next(
            name for name, kind in zip(own, choices, strict=True) if name and kind.count(name) == 1
        )
        for own in zip(*choices, strict=True)
    ]


def _show(argv: Sequence[str]) -> str:
    return shlex.join([os.path.basename(argv[0]), *argv[1:]])
