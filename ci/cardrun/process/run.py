"""Running one command under a keeper, with its output in a log."""

import contextlib
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from cardrun.base.debug import log_command
from cardrun.base.errors import NodeLost, Unavailable
from cardrun.base.masking import Secrets
from cardrun.base.text import redact
from cardrun.process import keeper
from cardrun.process.container import Container, volume
from cardrun.process.orders import EngineOrder, KeeperAnswer, LimitPerTest, LogOrder, Order

# In a log, each command's output follows a line that starts with this.
_PROMPT = "cardrun$"
# `Shell.tail` reads this much of a log for each line that it is asked for.
_BYTES_PER_LINE = 400
# The options keep the project's variables and packages out of the keeper, and speed up its start.
_KEEPER_ARGUMENTS = ("-I", "-S", keeper.__file__)


@dataclass(frozen=True)
class ProcessResult:
    # The code is negative for a signal, and None if the process would not end.
    code: int | None
    timed_out: bool = False
    # The Python stacks of the measured processes, after a timeout.
    stacks: str = ""
    # The processes that outlived the command, and those that even SIGKILL did not end.
    leaked: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    # Something killed the keeper, so nothing is known about the command.
    keeper_lost: bool = False
    # The container did not start.
    engine_failed: bool = False
    # For a process that spans nodes: how one of them was lost, as a sentence.
    node_lost: str = ""
    # Until this time, by the monotonic clock, all of its nodes were certainly well.
    whole_until: float = 0.0

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out

    def cause(self, timeout: float) -> str:
        """Say how the process ended, in words that follow its name in a sentence."""
        if self.keeper_lost:
            return "was ended because something killed cardrun's keeper process"
        if self.engine_failed:
            return "did not get its container"
        if self.timed_out or self.code is None:
            return f"timed out after {timeout:g} s"
        if self.code >= 0:
            return f"exited with code {self.code}"
        if self.code == -signal.SIGKILL:
            return "was killed by SIGKILL (out of memory?)"
        return f"was killed by {_signal_name(-self.code)}"


@dataclass(frozen=True)
class Shell:
    """Where commands run, with which variables, and where their output goes."""

    cwd: Path
    env: Mapping[str, str]
    log: Path
    timeout: float
    # The descriptors of leases, which must outlive the command's whole tree.
    locks: Sequence[int] = ()
    # The folder in which measured processes keep their signal files (see the guest's sigterm.py).
    signal_folder: Path | None = None
    test_limit: LimitPerTest | None = None
    # Where a test process writes its events. The keeper adds its own.
    events_file: Path | None = None
    # While this file exists, the time limit does not run.
    pause_file: Path | None = None
    # Gets the command line, which otherwise opens the command's output in `log`.
    command_log: Path | None = None
    # A folder that the keeper removes if we are killed.
    temporary: str | None = None
    container: Container | None = None
    secrets: Secrets = field(default_factory=Secrets)
    # The folder in which a command's output grows. It reaches `log` once it is masked.
    drafts: Path | None = None

    @property
    def draft(self) -> Path:
        return self.drafts / self.log.name if self.drafts else self.log.with_suffix(".draft")

    def run(self, *argv: str | Path) -> ProcessResult:
        """Run a command to its end. Its tree is gone afterwards, even if we are cancelled."""
        process = Process(self, argv)
        try:
            return self.check(process.wait(), os.path.basename(argv[0]))
        finally:
            process.stop()
            process.wait()

    def check(self, result: ProcessResult, name: str) -> ProcessResult:
        """Return the result, or raise Unavailable if it says nothing about the command itself."""
        cause = f"{name} {result.cause(self.timeout)}"
        if result.node_lost:
            raise NodeLost(result.node_lost)
        if result.engine_failed:
            raise Unavailable(f"{cause}:\n{self.tail(8)}\nLog: {self.log}")
        if result.keeper_lost:
            raise Unavailable(f"{cause}.")
        return result

    def tail(self, lines: int = 30) -> str:
        """Return the end of the last command's output."""
        start = max(0, self.log.stat().st_size - _BYTES_PER_LINE * lines)
        with self.log.open("rb") as file:
            file.seek(start)
            text = file.read().decode(errors="replace")

        last_output = text.rpartition(f"\n{_PROMPT} ")[2]
        last_lines = last_output.rstrip().splitlines()[-lines:]
        return redact("\n".join(last_lines))


class Process:
    """A started command. It is ready for `select` once its whole tree has ended."""

    # The process ids of all keepers that we have started and not yet waited for.
    _running_keepers: ClassVar[set[int]] = set()

    def __init__(self, shell: Shell, argv: Sequence[str | Path]) -> None:
        self._shell = shell
        self._result: ProcessResult | None = None

        # If the keeper is killed, its tree comes to us. Earlier descendants are no part of that.
        self._earlier_descendants = set(keeper.descendants([os.getpid()]))
        keeper.adopt_orphans()

        words = [str(word) for word in argv]
        self._keeper = _start_keeper(shell, words)
        self._running_keepers.add(self._keeper.pid)
        assert self._keeper.stdin and self._keeper.stdout
        self._to_keeper = self._keeper.stdin
        self._from_keeper = self._keeper.stdout

        order = _make_order(shell, words)
        self._engine = order["engine"]
        _log_order(order, shell)
        with contextlib.suppress(BrokenPipeError):
            self._to_keeper.write(json.dumps(order).encode() + b"\n")
            self._to_keeper.flush()

    def fileno(self) -> int:
        return self._from_keeper.fileno()

    @property
    def has_ended(self) -> bool:
        return self._result is not None or bool(select.select([self], [], [], 0)[0])

    def stop(self) -> None:
        """Ask for the tree to be ended, without waiting."""
        with contextlib.suppress(BrokenPipeError):
            self._to_keeper.close()

    def wait(self) -> ProcessResult:
        """Wait until the tree has ended. Later calls return the same result."""
        if self._result is not None:
            return self._result

        if answer := self._from_keeper.read():
            self._result = _masked_result(json.loads(answer), self._shell.secrets)
        else:
            self._clean_up_for_killed_keeper()
            self._result = ProcessResult(code=None, keeper_lost=True)

        self._shell.secrets.publish(self._shell.draft, self._shell.log)
        self.stop()
        self._from_keeper.close()

        # The keeper of a stuck process lives on, since it must hold the locks.
        if not self._result.stuck:
            self._keeper.wait()
            self._running_keepers.discard(self._keeper.pid)
        keeper.adopt_orphans(enabled=bool(self._running_keepers))
        return self._result

    def _clean_up_for_killed_keeper(self) -> None:
        self._keeper.wait()
        if self._engine:
            keeper.remove_container(self._engine)
            shutil.rmtree(self._engine["control"], ignore_errors=True)

        deadline = time.monotonic() + keeper.GRACE_SECONDS
        while time.monotonic() < deadline:
            orphans = self._find_orphans()
            if not orphans:
                return

            keeper.send_signal(orphans, signal.SIGKILL)
            for pid in orphans:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)

    def _find_orphans(self) -> set[int]:
        """Find those of our descendants that belonged to the killed keeper."""
        all_descendants = set(keeper.descendants([os.getpid()]))
        unrelated = self._running_keepers | self._earlier_descendants
        return all_descendants - unrelated - set(keeper.descendants(unrelated))


def _start_keeper(shell: Shell, argv: list[str]) -> "subprocess.Popen[bytes]":
    shell.log.parent.mkdir(parents=True, exist_ok=True)
    shell.draft.parent.mkdir(parents=True, exist_ok=True)
    shell.draft.unlink(missing_ok=True)
    with (shell.command_log or shell.draft).open("a", errors="replace") as log:
        print(_PROMPT, shell.secrets.masked(redact(shlex.join(argv))), file=log)

    with shell.draft.open("a") as log:
        return subprocess.Popen(
            [sys.executable, *_KEEPER_ARGUMENTS],
            cwd=shell.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=shell.locks,
            # Outside our process group, the keeper lives to clean up when the group is killed.
            start_new_session=True,
        )


def _make_order(shell: Shell, argv: list[str]) -> Order:
    return Order(
        argv=argv,
        env={**shell.env, "PWD": str(shell.cwd)},
        timeout=shell.timeout,
        test_limit=shell.test_limit,
        events_file=str(shell.events_file) if shell.events_file else None,
        pause_file=str(shell.pause_file) if shell.pause_file else None,
        signal_folder=str(shell.signal_folder) if shell.signal_folder else None,
        parent=os.getpid(),
        temporary=shell.temporary,
        log=LogOrder(draft=str(shell.draft), log=str(shell.log), secrets=shell.secrets.values),
        engine=_make_engine_order(shell, shell.container) if shell.container else None,
    )


def _make_engine_order(shell: Shell, container: Container) -> EngineOrder:
    control = tempfile.mkdtemp(prefix="cardrun-")
    name = f"cardrun-{os.urandom(8).hex()}"

    container = container.mounting(control)
    if shell.temporary:
        container = container.mounting(shell.temporary)
    container = container.mounting(keeper.__file__, read_only=True)
    container = container.adding(f"--name={name}")

    if shell.signal_folder:
        # Signal files are named by process id, which each container counts from 1.
        private_folder = f"{control}/signals"
        os.mkdir(private_folder)
        container = container.adding(volume(private_folder, shell.signal_folder))

    engine = container.engine
    return EngineOrder(
        control=control,
        env=dict(engine.environ),
        run=[engine.path, *container.arguments(container.python, *_KEEPER_ARGUMENTS, control)],
        remove=[engine.path, "rm", "--force", name],
    )


def _log_order(order: Order, shell: Shell) -> None:
    if order["engine"]:
        log_command([shell.secrets.masked(word) for word in order["engine"]["run"]], cwd=None)
    log_command([shell.secrets.masked(word) for word in order["argv"]], shell.cwd)


def _masked_result(answer: KeeperAnswer, secrets: Secrets) -> ProcessResult:
    """Read an answer. Its command lines may hold secrets, and they go into published results."""
    return ProcessResult(
        code=answer["code"],
        timed_out=answer["timed_out"],
        stacks=secrets.masked(answer["stacks"]),
        leaked=[secrets.masked(command) for command in answer["leaked"]],
        stuck=[secrets.masked(command) for command in answer["stuck"]],
        engine_failed=answer["engine_failed"],
    )


def _signal_name(signum: int) -> str:
    try:
        return signal.Signals(signum).name
    except ValueError:
        return f"signal {signum}"
