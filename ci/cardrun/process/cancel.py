"""Turning SIGINT and SIGTERM into an exception, so that `finally` runs. nox would just die."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from cardrun.base.errors import Cancelled, Unavailable
from cardrun.process.keeper import signal_on_parents_death

_TICK_SECONDS = 0.5

# Signal handlers belong to the whole process, so their state does too.
_received_signals: list[int] = []
_deferred_depth = 0


class _OutOfTime(BaseException):
    """This is no Exception, because libraries would catch that and try again."""


@contextmanager
def cancellable() -> Iterator[None]:
    """Raise Cancelled at the first signal. Later ones are dropped, so that clean-up finishes."""
    signums = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a hang-up must stay ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signums.append(signal.SIGHUP)

    old_handlers = {}
    for signum in signums:
        old_handlers[signum] = signal.signal(signum, _on_signal)

    try:
        yield
    finally:
        for signum, handler in old_handlers.items():
            signal.signal(signum, handler)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Raise Cancelled only after the block. The yielded list grows as signals arrive."""
    global _deferred_depth

    _deferred_depth += 1
    try:
        yield _received_signals
    finally:
        _deferred_depth -= 1
        if _received_signals:
            raise Cancelled(_received_signals[0])


@contextmanager
def time_limit_after_cancel(seconds: float) -> Iterator[None]:
    """Limit an upload's time, counted from when the run is cancelled. Then raise Unavailable."""
    seconds_left = seconds

    def on_tick(signum: int, frame: object) -> None:
        nonlocal seconds_left
        if _received_signals:
            seconds_left -= _TICK_SECONDS
        if seconds_left <= 0:
            raise _OutOfTime

    old_handler = signal.signal(signal.SIGALRM, on_tick)
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    except _OutOfTime:
        # The interrupted library may be handling an error whose text holds a signature.
        raise Unavailable(
            "The store did not answer in the time that a cancelled run has."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old_handler)


def follow_parent() -> None:
    """Arrange for this process to be cancelled when its parent dies."""
    parent = os.getppid()
    signal_on_parents_death(signal.SIGTERM)

    # The parent may have died just before the kernel got the request.
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGTERM)


def _on_signal(signum: int, frame: object) -> None:
    _received_signals.append(signum)

    is_first = len(_received_signals) == 1
    if is_first and _deferred_depth == 0:
        raise Cancelled(signum)
