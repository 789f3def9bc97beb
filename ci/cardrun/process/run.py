"""Running one command under a keeper, with its output in a log."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from cardrun.base.errors import Unavailable
from cardrun.base.text import redact
from cardrun.process import keeper
from cardrun.process.container import Container, volume
from cardrun.process.masking import Secrets

_PROMPT = "cardrun$"


@dataclass(frozen=True)
class ProcessResult:
    # Negative for a signal; None if the process would not end.
    code: int | None
    timed_out: bool = False
    stacks: str = ""
    leaked: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    keeper_lost: bool = False
    engine_failed: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out

    def cause(self, timeout: float) -> str:
        """How it ended, to follow the process's name in a sentence."""
        if self.keeper_lost:
            return "was ended because something killed cardrun's keeper process"
        if self.engine_failed:
            return "did not get its container"
        if self.timed_out or self.code is None:
            return f"timed out after {timeout:g} s"
        if self.code >= 0:
            return f"exited with code {self.code}"
        name = next((s.name for s in signal.Signals if s == -self.code), f"signal {-self.code}")
        return f"was killed by {name}" + (" (out of memory?)" if name == "SIGKILL" else "")


@dataclass(frozen=True)
class Shell:
    """Where commands run, with which variables, and where their output goes."""

    cwd: Path
    env: Mapping[str, str]
    log: Path
    timeout: float
    # Descriptors of leases, which must outlive the command's whole tree.
    locks: Sequence[int] = ()
    # Where measured processes leave notes for their keeper.
    notes: Path | None = None
    # A folder to remove if we are killed.
    temporary: str | None = None
    container: Container | None = None
    secrets: Secrets = field(default_factory=Secrets)

    def run(self, *argv: str | Path) -> ProcessResult:
        process = Process(self, argv)
        try:
            return self.judged(process.wait(), os.path.basename(argv[0]))
        finally:
            process.stop()
            process.wait()

    def judged(self, ended: ProcessResult, name: str) -> ProcessResult:
        """An end that says nothing about the command is an error."""
        if ended.keeper_lost or ended.engine_failed:
            said = f":\n{self.tail(8)}\nLog: {self.log}" if ended.engine_failed else "."
            raise Unavailable(f"{name} {ended.cause(self.timeout)}{said}")
        return ended

    def tail(self, lines: int = 30) -> str:
        """The end of the last command's output."""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 400 * lines))
            text = file.read().decode(errors="replace").rpartition(f"\n{_PROMPT} ")[2]
        return redact("\n".join(text.rstrip().splitlines()[-lines:]))


class Process:
    """A started command. It is ready for `select` once its whole tree has ended."""

    _keepers: ClassVar[set[int]] = set()

    def __init__(self, shell: Shell, argv: Sequence[str | Path]) -> None:
        words = list(map(str, argv))
        self._shell = shell
        self._ended: ProcessResult | None = None
        self._bystanders = set(keeper.descendants([os.getpid()]))
        keeper.adopt_orphans()
        shell.log.parent.mkdir(parents=True, exist_ok=True)
        with shell.log.open("a", errors="replace") as log:
            print(_PROMPT, redact(shlex.join(words)), file=log, flush=True)
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__],
                cwd=shell.cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=shell.locks,
                # Out of our group, so that it lives to clean up when the group is killed.
                start_new_session=True,
            )
        self._keepers.add(self._keeper.pid)
        assert self._keeper.stdin and self._keeper.stdout
        self._orders, self._answers = self._keeper.stdin, self._keeper.stdout
        order = {"argv": words, "env": {**shell.env, "PWD": str(shell.cwd)}}
        limits = {"timeout": shell.timeout, "notes": shell.notes and str(shell.notes)}
        orphaned = {"parent": os.getpid(), "temporary": shell.temporary}
        self._engine = _engine_order(shell, shell.container) if shell.container else None
        engine = {"engine": self._engine} if self._engine else {}
        with contextlib.suppress(BrokenPipeError):
            self._orders.write(
                json.dumps({**order, **limits, **orphaned, **engine}).encode() + b"\n"
            )
            self._orders.flush()

    def fileno(self) -> int:
        return self._answers.fileno()

    def stop(self) -> None:
        """Ask for the tree to be ended, without waiting."""
        with contextlib.suppress(BrokenPipeError):
            self._orders.close()

    def wait(self) -> ProcessResult:
        if self._ended is None:
            answer = self._answers.read()
            self._ended = _read(answer, self._shell.secrets) if answer else self._end_orphans()
            self._shell.secrets.mask_file(self._shell.log)
            self.stop()
            self._answers.close()
            if not self._ended.stuck:
                self._keeper.wait()
                self._keepers.discard(self._keeper.pid)
            keeper.adopt_orphans(bool(self._keepers))
        return self._ended

    def _end_orphans(self) -> ProcessResult:
        """The keeper itself was killed, so its tree has come to us."""
        self._keeper.wait()
        if self._engine:
            keeper.remove_container(self._engine)
            shutil.rmtree(self._engine["control"], ignore_errors=True)
        deadline = time.monotonic() + keeper.GRACE
        while time.monotonic() < deadline:
            others = self._keepers | self._bystanders
            orphans = set(keeper.descendants([os.getpid()])) - others
            if not (orphans := orphans - set(keeper.descendants(others))):
                break
            keeper.send(orphans, signal.SIGKILL)
            for pid in orphans:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
        return ProcessResult(None, keeper_lost=True)


def _engine_order(shell: Shell, container: Container) -> dict[str, Any]:
    control = tempfile.mkdtemp(prefix="cardrun-")
    name = f"cardrun-{os.urandom(8).hex()}"
    container = container.mounting(control, *filter(None, [shell.temporary]))
    container = container.mounting(keeper.__file__, read_only=True).adding(f"--name={name}")
    if shell.notes:
        # Notes go by process id, and every container counts from 1.
        os.mkdir(own := f"{control}/notes")
        container = container.adding(volume(own, shell.notes))
    run = container.arguments(container.python, "-I", "-S", keeper.__file__, control)
    return {
        "control": control,
        "env": dict(container.engine.environ),
        "run": [container.engine.path, *run],
        "remove": [container.engine.path, "rm", "--force", name],
    }


def _read(answer: bytes, secrets: Secrets) -> ProcessResult:
    """Command lines may hold secrets, and these go into published results."""
    ended = ProcessResult(**json.loads(answer))
    leaked, stuck = (list(map(secrets.masked, each)) for each in (ended.leaked, ended.stuck))
    return replace(ended, stacks=secrets.masked(ended.stacks), leaked=leaked, stuck=stuck)
