"""Saving on SIGTERM, while the process still ends as it would unmeasured.

Our handler is in place only while the program leaves SIGTERM at its default, and the program does
not see it. A Python handler cannot run while the main thread is inside C code, so we let the kernel
reset the handler when the signal arrives. The next SIGTERM then kills, and one of three sends it:

1. the handler, after saving, if the main thread comes back to Python;
2. the saving thread, if the C code has released the interpreter lock;
3. the keeper, which finds the signal's number in this process's signal file.
"""

import contextlib
import ctypes
import faulthandler
import fcntl
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from ..wrapping import wrap

_SA_RESETHAND = 0x80000000
_NO_FD = -1
# A descriptor this high is out of the way of programs that close all of them and open new ones.
_HIGH_FD = 900


class _SigAction(ctypes.Structure):
    """Linux's struct sigaction, as glibc and musl lay it out."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


class SigtermGuard:
    def __init__(self, save: Callable[[], object], signal_folder: str) -> None:
        self._save = save
        self._signal_folder = signal_folder
        self._signal_fd = _NO_FD
        self._handler_is_installed = False
        self._program_has_wakeup_fd = False

        # These are the functions from before any wrapping.
        self._signal = signal.signal
        self._getsignal = signal.getsignal
        self._set_wakeup_fd = signal.set_wakeup_fd
        self._kill = os.kill

        self._is_supported = sys.platform == "linux"
        if self._is_supported:
            self._sigaction = ctypes.CDLL(None).sigaction
            wrap(signal, "signal", self._around_signal)
            wrap(signal, "getsignal", self._around_getsignal)
            wrap(signal, "set_wakeup_fd", self._around_set_wakeup_fd)
        self.set_up()

    def set_up(self) -> None:
        """Open this process's signal file and install the handler. A forked child does it again."""
        if not self._is_supported:
            return

        parents_fd = self._signal_fd
        self._pid = os.getpid()
        self._signal_file = os.path.join(self._signal_folder, str(self._pid))

        with contextlib.suppress(OSError), open(self._signal_file, "wb") as file:
            lowest_fd = min(_HIGH_FD, os.sysconf("SC_OPEN_MAX") // 2)
            self._signal_fd = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, lowest_fd)
            os.set_blocking(self._signal_fd, False)
            # After a timeout, the keeper sends SIGURG to get the stacks.
            faulthandler.register(signal.SIGURG, self._signal_fd)

        # A wakeup descriptor that came through a fork would tell the parent of our signals.
        self._program_has_wakeup_fd = False
        if self._getsignal(signal.SIGTERM) in (signal.SIG_DFL, self._on_sigterm):
            self._install_handler()

        if parents_fd not in (_NO_FD, self._signal_fd):
            with contextlib.suppress(OSError):
                os.close(parents_fd)

    def close(self) -> None:
        if self._is_supported:
            with contextlib.suppress(OSError):
                os.unlink(self._signal_file)

    def check(self) -> None:
        """The saving thread calls this, to act on a SIGTERM that the main thread cannot handle."""
        if self._signal_fd != _NO_FD and not _is_open(self._signal_fd):
            self._reopen_signal_file()

        if self._handler_is_installed and self._sigterm_has_arrived():
            self._save()
            self._kill(self._pid, signal.SIGTERM)

    def _reopen_signal_file(self) -> None:
        """The program has closed all descriptors, as daemons do. It must not reuse our number."""
        with contextlib.suppress(OSError):
            fd = os.open(self._signal_file, os.O_WRONLY | os.O_NONBLOCK)
            os.dup2(fd, self._signal_fd, inheritable=False)
            os.close(fd)

    def _around_signal(self, original: object, signalnum: int, handler: Any) -> Any:
        previous = self._signal(signalnum, handler)

        if signalnum == signal.SIGTERM and handler == signal.SIG_DFL:
            self._install_handler()
        elif signalnum == signal.SIGTERM and self._handler_is_installed:
            self._handler_is_installed = False
            if not self._program_has_wakeup_fd:
                self._set_wakeup_fd(_NO_FD)

        return self._hide_our_handler(previous)

    def _around_getsignal(self, original: object, signalnum: int) -> Any:
        return self._hide_our_handler(self._getsignal(signalnum))

    def _around_set_wakeup_fd(self, original: object, fd: int, /, **options: Any) -> int:
        if fd == _NO_FD and self._handler_is_installed:
            previous = self._set_wakeup_fd(self._signal_fd, **options)
        else:
            previous = self._set_wakeup_fd(fd, **options)

        self._program_has_wakeup_fd = fd != _NO_FD
        return _NO_FD if previous == self._signal_fd else previous

    def _hide_our_handler(self, handler: Any) -> Any:
        return signal.SIG_DFL if handler == self._on_sigterm else handler

    def _install_handler(self) -> None:
        self._signal(signal.SIGTERM, self._on_sigterm)

        action = self._current_action()
        action.flags |= _SA_RESETHAND
        self._sigaction(signal.SIGTERM, ctypes.byref(action), None)

        # Python's C-level handler writes the signal's number there, even while Python cannot run.
        if not self._program_has_wakeup_fd:
            self._set_wakeup_fd(self._signal_fd)
        self._handler_is_installed = True

    def _sigterm_has_arrived(self) -> bool:
        action = self._current_action()
        return bool(action.flags & _SA_RESETHAND) and not action.handler

    def _current_action(self) -> _SigAction:
        action = _SigAction()
        self._sigaction(signal.SIGTERM, None, ctypes.byref(action))
        return action

    def _on_sigterm(self, signum: int, frame: object) -> None:
        self._signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            self._save()
            self.close()
        finally:
            self._signal(signal.SIGTERM, signal.SIG_DFL)
            self._kill(os.getpid(), signal.SIGTERM)


def _is_open(fd: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_GETFD)
    except OSError:
        return False
    return True
