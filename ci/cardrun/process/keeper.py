"""The process that stands between cardrun and one command, and owns the command's tree.

It adopts orphans, so no descendant can leave, and it holds the leases' locks until the last one is
gone. It reads its order as a line of JSON on standard input, and takes the end of that input as
the request to stop, which also comes when cardrun is killed. It answers with a line of JSON.

For a container there are two. The outer one runs the engine's client and holds the locks. The inner
one is the container's first process, and its input is a FIFO that the outer one keeps open.

It starts once per test process, so it runs as a script, uses the standard library alone, and
imports slow modules only where it needs them. It is one file, because a container gets only that.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import sys
import time

TYPE_CHECKING = False  # typing is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import NoReturn

    from cardrun.process.orders import EngineOrder, KeeperAnswer, LimitPerTest, LogOrder, Order

# A process gets this long between the first signal and SIGKILL.
GRACE_SECONDS = 5.0
# Of that time, a command gets this much to clean up after SIGINT, before SIGTERM follows.
_INTERRUPT_SECONDS = 2.0
# One that survives SIGKILL for this long counts as stuck in a driver.
_STUCK_SECONDS = 2.0
# One that ends this soon after the command was only following its parent, and is no leak.
_LEAK_SECONDS = 0.3
# A measured process gets this long to save its data and end after a SIGTERM.
_SAVE_SECONDS = 0.8
_STACK_DUMP_SECONDS = 0.3
_POLL_SECONDS = 0.2
_PAUSE_POLL_SECONDS = 0.5
# A container engine gets these times on top of the command's own.
_ENGINE_START_SECONDS = 300.0
_ENGINE_END_SECONDS = 1.5

_MAX_COMMAND_LENGTH = 200
_CANNOT_START_CODE = 127
# An engine exits with this code if its container was killed, as for lack of memory.
_CONTAINER_KILLED_CODE = 128 + signal.SIGKILL
_STDIN = 0
_STDOUT = 1
_STDERR = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans(enabled: bool = True) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, int(enabled))


def signal_on_parents_death(signum: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signum)


def descendants(roots: Iterable[int]) -> list[int]:
    """List the processes below the given ones. The list is empty where there is no /proc."""
    children = _children_by_parent()

    pids: list[int] = []
    parents = list(roots)
    while parents:
        generation = []
        for parent in parents:
            generation += children.pop(parent, [])
        pids += generation
        parents = generation
    return pids


def send_signal(pids: Iterable[int], signum: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signum)


def remove_container(engine: EngineOrder) -> None:
    import subprocess

    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(engine["remove"], env=engine["env"], capture_output=True, timeout=60)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _children_by_parent() -> dict[int, list[int]]:
    if sys.platform != "linux":
        return {}

    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if not name.isdecimal():
            continue

        # The file reads "PID (NAME) STATE PARENT ...", and NAME may hold spaces and brackets.
        fields = _read(f"/proc/{name}/stat").rpartition(b")")[2].split()
        if fields:
            parent = int(fields[1])
            children.setdefault(parent, []).append(int(name))
    return children


def _read(path: str) -> bytes:
    """Read a file that may vanish at any moment, and then counts as empty."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _remove_folder(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def _publish_log(order: LogOrder) -> None:
    import runpy
    from pathlib import Path

    masking = runpy.run_path(str(Path(__file__).parents[1] / "base/masking.py"))
    # cardrun may have done this just before it ended, and the next job may have cleared the folder.
    with contextlib.suppress(FileNotFoundError):
        masking["Secrets"](order["secrets"]).publish(Path(order["draft"]), Path(order["log"]))


def _describe(pid: int) -> str:
    words = _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").split()
    command = " ".join(words)[:_MAX_COMMAND_LENGTH]
    return f"{pid} {command}"


def _rank_of(pid: int) -> str:
    for variable in _read(f"/proc/{pid}/environ").split(b"\0"):
        if variable.startswith(b"CARDRUN_RANK="):
            return f"rank {variable.partition(b'=')[2].decode()}, "
    return ""


def _overdue_events(ages: dict[str, float], limit: LimitPerTest) -> bytes:
    """What tells the host of the tests that have reached the limit."""
    names = [name for name, age in ages.items() if age >= limit["seconds"]]
    return b"".join(_read(f"{limit['folder']}/{name}") for name in names)


def _exec_command(argv: list[str], env: dict[str, str]) -> NoReturn:
    """Turn the forked child into the command."""
    try:
        os.setsid()
        signal_on_parents_death(signal.SIGKILL)

        # Python ignores these two, and the command would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

        # Our input and output lead to cardrun. Our standard error is the log.
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
        os.dup2(_STDERR, _STDOUT)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{argv[0]} cannot be started: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_START_CODE)


class _Tree:
    """A running command and all of its descendants."""

    def __init__(self, argv: list[str], env: dict[str, str], signal_folder: str | None) -> None:
        # The command's exit code, once it has ended.
        self.code: int | None = None
        self.stop_requested = False
        self._signal_folder = signal_folder
        self._sigterm_seen_at: dict[int, float] = {}

        # Every signal that has a handler writes to this pipe, and so ends a `select`.
        self._wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda signum, frame: None)
        for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signum, self._on_stop_signal)

        adopt_orphans()
        self.pid = os.fork()
        if self.pid == 0:
            _exec_command(argv, env)

    def has_exited(self) -> bool:
        return self.code is not None

    def has_exited_or_must_stop(self) -> bool:
        return self.has_exited() or self.stop_requested

    def members(self) -> list[int]:
        if sys.platform != "linux":
            # Without /proc, the command's process group is all that can be reached.
            return [-self.pid]
        return descendants([os.getpid()])

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Wait for `until`, or for the whole tree to be gone. Tell whether it is gone."""
        deadline = time.monotonic() + seconds
        while not self._reap():
            seconds_left = deadline - time.monotonic()
            if until() or seconds_left <= 0:
                return False

            self._sleep(min(seconds_left, _POLL_SECONDS))
            self._repeat_sigterms()
        return True

    def wait_for_exit(
        self, seconds: float, pause_file: str | None, test_limit: LimitPerTest | None = None
    ) -> bytes:
        """Wait for the command's end, a request to stop, or a time limit. Return overdue events."""
        # For how long each test has been seen to run.
        ages: dict[str, float] = {}

        while seconds > 0 and not self.has_exited_or_must_stop():
            started = time.monotonic()
            self.wait(min(seconds, _PAUSE_POLL_SECONDS), until=self.has_exited_or_must_stop)
            if pause_file and os.path.exists(pause_file):
                continue

            elapsed = time.monotonic() - started
            seconds -= elapsed
            if test_limit and os.path.isdir(test_limit["folder"]):
                names = os.listdir(test_limit["folder"])
                ages = {name: ages[name] + elapsed if name in ages else 0.0 for name in names}
                if events := _overdue_events(ages, test_limit):
                    return events
        return b""

    def end(self) -> bool:
        """Send SIGINT, SIGTERM and at last SIGKILL. Tell whether the tree is gone."""
        kill_time = time.monotonic() + GRACE_SECONDS
        if not self.has_exited():
            # As after Ctrl-C, `finally` blocks run, and remove locks that would hang later runs.
            send_signal([-self.pid], signal.SIGINT)
            self.wait(_INTERRUPT_SECONDS, until=self.has_exited)

        signalled: set[int] = set()

        while not self._reap():
            now = time.monotonic()
            if now >= kill_time + _STUCK_SECONDS:
                return False

            if now < kill_time:
                newcomers = set(self.members()) - signalled
                send_signal(newcomers, signal.SIGTERM)
                # A suspended process acts on its SIGTERM only once it runs again.
                send_signal(newcomers, signal.SIGCONT)
                signalled |= newcomers
            else:
                send_signal(self.members(), signal.SIGKILL)
            self.wait(0.1)
        return True

    def python_stacks(self) -> str:
        """Get the stacks of the measured processes, which dump them into their files on SIGURG."""
        pids = [pid for pid in self.members() if os.path.exists(self._note(pid))]
        if not pids:
            return ""

        send_signal(pids, signal.SIGURG)
        time.sleep(_STACK_DUMP_SECONDS)

        text = ""
        for pid in pids:
            text += f"\nPython stacks of {_rank_of(pid)}process {_describe(pid)}\n"
            text += _read(self._note(pid)).decode(errors="replace")
        return text

    def _on_stop_signal(self, signum: int, frame: object) -> None:
        self.stop_requested = True

    def _note(self, pid: int) -> str:
        return f"{self._signal_folder}/{pid}"

    def _reap(self) -> bool:
        """Collect the children that have ended, and tell whether the tree is gone."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                # Orphans become our children, so having no child means having no descendant.
                return True

            if pid == 0:
                return False
            if pid == self.pid:
                self.code = os.waitstatus_to_exitcode(status)

    def _sleep(self, seconds: float) -> None:
        """Sleep, but wake up at a signal and at the end of our input."""
        watched = [self._wakeup]
        if not self.stop_requested:
            watched.append(_STDIN)

        readable, _, _ = select.select(watched, [], [], seconds)
        for fd in readable:
            if os.read(fd, 4096) == b"":
                self.stop_requested = True

    def _repeat_sigterms(self) -> None:
        """End measured processes that cannot act on their SIGTERM (see the guest's sigterm.py)."""
        if not self._signal_folder or not os.path.isdir(self._signal_folder):
            return

        for name in os.listdir(self._signal_folder):
            # A process that gets a signal writes its number into its file, as one byte.
            signal_file = f"{self._signal_folder}/{name}"
            if signal.SIGTERM not in _read(signal_file):
                continue

            pid = int(name)
            seen_at = self._sigterm_seen_at.setdefault(pid, time.monotonic())
            if time.monotonic() - seen_at > _SAVE_SECONDS and pid in self.members():
                send_signal([pid], signal.SIGTERM)
                with contextlib.suppress(OSError):
                    os.unlink(signal_file)


def _new_answer(code: int | None) -> KeeperAnswer:
    return {
        "code": code,
        "timed_out": False,
        "stacks": "",
        "leaked": [],
        "stuck": [],
        "engine_failed": False,
    }


def _run_command(order: Order) -> tuple[_Tree, KeeperAnswer]:
    tree = _Tree(order["argv"], order["env"], order["signal_folder"])
    overdue = tree.wait_for_exit(order["timeout"], order["pause_file"], order["test_limit"])
    if order["events_file"] and not tree.has_exited():
        # On a full disk, the host sees only that the process has timed out.
        with contextlib.suppress(OSError), open(order["events_file"], "ab") as file:
            file.write(overdue + b'{"event": "stopping"}\n')
    answer = _new_answer(code=None)

    if tree.has_exited():
        if not tree.wait(_LEAK_SECONDS):
            answer["leaked"] = [_describe(pid) for pid in tree.members()]
    elif not tree.stop_requested:
        answer["timed_out"] = True
        answer["stacks"] = tree.python_stacks()

    if not tree.end():
        answer["stuck"] = [_describe(pid) for pid in tree.members()]

    sys.stderr.write(answer["stacks"])
    sys.stderr.flush()
    answer["code"] = tree.code
    return tree, answer


def _run_container(order: Order, engine: EngineOrder) -> tuple[_Tree, KeeperAnswer]:
    """Act as the outer keeper."""
    control = engine["control"]
    os.mkfifo(f"{control}/input")
    inner_input = os.open(f"{control}/input", os.O_RDWR)
    with open(f"{control}/order", "w") as file:
        # The client's variables are the host's, and must stay out of the container.
        json.dump({**order, "engine": None, "log": None}, file)

    client = _Tree(engine["run"], engine["env"], signal_folder=None)
    client.wait_for_exit(order["timeout"] + _ENGINE_START_SECONDS, order["pause_file"])

    # This asks the inner keeper to stop, if it is still there.
    os.close(inner_input)
    client.wait(GRACE_SECONDS + _ENGINE_END_SECONDS, until=client.has_exited)
    if not client.has_exited():
        send_signal([client.pid], signal.SIGKILL)
    if client.code != 0:
        remove_container(engine)

    # podman's helpers are our descendants, and are still tidying up.
    client.wait(_ENGINE_END_SECONDS)
    client.end()

    answer = _read_inner_answer(control, client)
    _remove_folder(control)
    return client, answer


def _read_inner_answer(control: str, client: _Tree) -> KeeperAnswer:
    with contextlib.suppress(ValueError):
        answer: KeeperAnswer = json.loads(_read(f"{control}/answer"))
        return answer

    # The inner keeper left no answer, so it was killed or it never started.
    if client.stop_requested or client.code == _CONTAINER_KILLED_CODE:
        return _new_answer(-signal.SIGKILL)

    answer = _new_answer(client.code)
    answer["engine_failed"] = True
    return answer


def _main_in_container(control: str) -> None:
    """Act as the inner keeper."""
    os.dup2(os.open(f"{control}/input", os.O_RDONLY | os.O_NONBLOCK), _STDIN)
    # Nothing is ever written to the FIFO, so a read succeeds only if we must already stop.
    with contextlib.suppress(BlockingIOError):
        os.read(_STDIN, 1)
        return

    order: Order = json.loads(_read(f"{control}/order"))
    os.chdir(order["env"]["PWD"])
    _, answer = _run_command(order)

    with contextlib.suppress(FileNotFoundError), open(f"{control}/answer", "w") as file:
        json.dump(answer, file)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return  # cardrun died before it had sent the whole order.

    order: Order = json.loads(line)
    if order["engine"]:
        tree, answer = _run_container(order, order["engine"])
    else:
        tree, answer = _run_command(order)

    with contextlib.suppress(BrokenPipeError), open(_STDOUT, "w") as output:
        json.dump(answer, output)

    # A stuck process may still use its cards, so we stay and hold their locks.
    while not tree.wait(1):
        send_signal(tree.members(), signal.SIGKILL)

    cardrun_is_gone = os.getppid() != order["parent"]
    if cardrun_is_gone and order["temporary"]:
        _remove_folder(order["temporary"])
    if cardrun_is_gone:
        _publish_log(order["log"])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _main_in_container(sys.argv[1])
    else:
        main()
