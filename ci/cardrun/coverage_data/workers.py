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

# With more workers than this the serial steps decide the time, and each worker costs memory.
_MAX_WORKERS = 16
_TASKS_PER_WORKER = 4
_PARENT_POLL_SECONDS = 0.1
_GC_THRESHOLDS = (200_000, 5, 5)


def core_count() -> int:
    """How many cores the report uses."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(_MAX_WORKERS, usable or 1)


def task_count() -> int:
    """Into how many tasks to split a step, so that the workers finish at about the same time."""
    return _TASKS_PER_WORKER * core_count()


@contextmanager
def worker_pool(
    max_workers: int = _MAX_WORKERS, prepare: Callable[[], None] | None = None
) -> Iterator[Executor]:
    """Start the workers, each of which first calls `prepare`.

    On Linux they are forked, so that `prepare` and its arguments need not be pickled. The pool must
    therefore be opened before any thread starts.
    """
    other_children = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(
        max_workers=max(1, min(max_workers, core_count())),
        mp_context=multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn"),
        initializer=_start_worker,
        initargs=(os.getpid(), prepare),
    )

    try:
        # The pool forks on its first task, which must come before the caller's threads.
        pool.submit(os.getpid).result()
        yield pool
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - other_children:
            worker.kill()

        if isinstance(error, BrokenExecutor):
            raise Unavailable("A worker of the report was killed. Is memory short?") from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent_pid: int, prepare: Callable[[], None] | None) -> None:
    # The parent handles Ctrl-C, and then ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()

    # Parsing makes millions of short-lived objects, which the collector would keep scanning.
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)

    if prepare:
        prepare()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
