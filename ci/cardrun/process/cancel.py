"""SIGINT and SIGTERM as an exception, so that `finally` runs. nox alone would just die."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from cardrun.base.errors import Cancelled, Unavailable
from cardrun.process.keeper import signal_on_parents_death

_TICK = 0.5
_arrived: list[int] = []
_deferring: list[bool] = []


@contextmanager
def cancellable() -> Iterator[None]:
    """The first signal raises Cancelled. Later ones are dropped, so that clean-up finishes."""
    wanted = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a hang-up is to stay ignored.
    wanted += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    before = {each: signal.signal(each, _handle) for each in wanted}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Raise Cancelled only after the block, which can look at the signals that have come."""
    _deferring.append(True)
    try:
        yield _arrived
    finally:
        _deferring.pop()
        if _arrived:
            raise Cancelled(_arrived[0])


@contextmanager
def hurried(seconds: float) -> Iterator[None]:
    """Once the run is cancelled, give the block so long, and then raise Unavailable."""

    def tick(signum: int, frame: object) -> None:
        nonlocal seconds
        seconds -= _TICK * bool(_arrived)
        if seconds <= 0:
            raise _Late

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    try:
        yield
    except _Late:
        raise Unavailable(
            "The store did not answer in the time that a cancelled run has."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class _Late(BaseException):
    """Libraries would catch an Exception, and try again."""


def follow_parent() -> None:
    """Be cancelled when the parent dies."""
    parent = os.getppid()
    signal_on_parents_death(signal.SIGTERM)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGTERM)


def _handle(signum: int, frame: object) -> None:
    _arrived.append(signum)
    if len(_arrived) == 1 and not _deferring:
        raise Cancelled(signum)
