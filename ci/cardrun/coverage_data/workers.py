"""A pool of processes on all cores, which never outlives its parent."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager

from cardrun.base.errors import Unavailable

_MOST = 16  # Beyond this the serial steps decide the time, and each worker costs memory.


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(_MOST, usable or 1)


@contextmanager
def workers(most: int = _MOST, prepare: Callable[[], object] = int) -> Iterator[Executor]:
    """Open it before any thread starts: forking is what makes handing over `prepare` free."""
    start = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    before = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(max(1, min(most, cores())), start, _enter, (os.getpid(), prepare))
    try:
        pool.submit(int).result()
        yield pool
    except BaseException as error:
        for child in set(multiprocessing.active_children()) - before:
            child.kill()
        if isinstance(error, BrokenExecutor):
            raise Unavailable("A worker of the report was killed. Is memory short?") from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _enter(parent: int, prepare: Callable[[], object]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
    # Parsing makes millions of short-lived objects, which the collector would keep scanning.
    gc.freeze()
    gc.set_threshold(200_000, 5, 5)
    prepare()
