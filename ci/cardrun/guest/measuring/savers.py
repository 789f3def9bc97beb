"""Letting a process save its coverage before another process of the job ends it.

Neither SIGKILL nor a framework's own handler for SIGTERM leaves it time to save. So the sender
wakes its saving thread first. Each such thread has a file, whose time is that of its last save.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable
from typing import Any

# Only the saving thread gets this signal, and it has all signals blocked.
_WAKE_UP = signal.SIGRTMAX - 3
# A process cannot save while it is stopped, or while a C call holds its interpreter lock.
_MAX_WAIT_NS = 500_000_000
_POLL_SECONDS = 0.0005
_HARMLESS = (0, signal.SIGCONT, signal.SIGSTOP, signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH)


class Savers:
    def __init__(self, signal_folder: str) -> None:
        self._folder = os.path.join(signal_folder, "savers")
        self._own_file = ""
        # Older C libraries lack this, and the sender then waits for the next regular save.
        self._tgkill = getattr(ctypes.CDLL(None), "tgkill", lambda *_: 0)

        # Tests may patch these, so we keep the originals.
        self._now = time.time_ns
        self._sleep = time.sleep
        self._listdir = os.listdir
        self._stat = os.stat
        self._utime = os.utime
        self._getpgid = os.getpgid
        self._getpid = os.getpid
        self._wait_for_signal = signal.sigtimedwait

    def join(self, thread_id: int) -> None:
        """Call this in the saving thread, with its id in the kernel."""
        self._own_file = os.path.join(self._folder, f"{self._getpid()}-{thread_id}")
        with contextlib.suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            os.close(os.open(self._own_file, os.O_CREAT, 0o644))

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._own_file)

    def save_when_due(self, seconds: float, save: Callable[[], object]) -> None:
        """Wait this long, or until a sender asks. Then save."""
        self._wait_for_signal([_WAKE_UP], seconds)
        started = self._now()
        save()
        with contextlib.suppress(OSError):
            self._utime(self._own_file, ns=(started, started))

    def around_kill(self, kill: Callable[..., Any], pid: int, signum: int, /) -> Any:
        if signum not in _HARMLESS:
            self._let_save(pid)
        return kill(pid, signum)

    def around_killpg(self, killpg: Callable[..., Any], group: int, signum: int, /) -> Any:
        if signum not in _HARMLESS:
            self._let_save(-group)
        return killpg(group, signum)

    def _let_save(self, target: int) -> None:
        """As for `kill`, a target below 1 stands for a process group."""
        asked = self._now()
        files = []
        with contextlib.suppress(OSError, TypeError):
            for name in self._listdir(self._folder):
                pid, thread_id = map(int, name.split("-"))
                is_target = pid != self._getpid() and self._is_meant(pid, target)
                if is_target and self._tgkill(pid, thread_id, _WAKE_UP) == 0:
                    files.append(f"{self._folder}/{name}")

        for file in files:
            with contextlib.suppress(OSError):
                while self._stat(file).st_mtime_ns < asked and self._now() < asked + _MAX_WAIT_NS:
                    self._sleep(_POLL_SECONDS)

    def _is_meant(self, pid: int, target: int) -> bool:
        if target > 0:
            return pid == target
        with contextlib.suppress(OSError):
            return self._getpgid(pid) == (-target or self._getpgid(0))
        return False
