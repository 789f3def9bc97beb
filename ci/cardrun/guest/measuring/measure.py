"""Measuring a process so that its coverage survives however the process ends."""

import _thread
import atexit
import contextlib
import functools
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import coverage

from ..protocol import PLUGINS_MARK, JobDescription
from ..wrapping import call_first, wrap
from .journal import attach_journal
from .savers import Savers
from .shortcuts import start_with_shortcuts
from .sigterm import SigtermGuard

_SECONDS_BETWEEN_SAVES = 0.2
_SILENCED_WARNINGS = ["no-data-collected", "no-sysmon", "already-imported", "module-not-measured"]


def measure(job: JobDescription, data_folder: str) -> None:
    """Start coverage.py, and save at intervals and before each way in which a process can end."""
    cov = _start_coverage(job, data_folder)
    saver = _Saver(cov, data_folder, job["signal_folder"])

    atexit.register(saver.finish)
    call_first(saver.finish, os, "_exit", "execv", "execve", "abort")
    # A process may be about to kill itself.
    call_first(saver.save, os, "kill", "killpg")
    call_first(saver.save, signal, "raise_signal")
    wrap(os, "kill", saver.savers.around_kill)
    wrap(os, "killpg", saver.savers.around_killpg)

    os.register_at_fork(
        before=saver.block_sigterm,
        after_in_parent=saver.unblock_sigterm,
        after_in_child=saver.restart_in_child,
    )
    if sys.version_info >= (3, 12):
        wrap(os, "fork", _fork_without_thread_warning)
        wrap(os, "forkpty", _fork_without_thread_warning)

    # Tests that look for leaks must not count the temporary objects of a save.
    wrap(gc, "get_objects", saver.call_between_saves)

    saver.start_thread(in_forked_child=False)


class _Saver:
    def __init__(self, cov: coverage.Coverage, data_folder: str, signal_folder: str) -> None:
        self._journal = attach_journal(cov, data_folder)
        self.save: Callable[[], object] = self._journal.save if self._journal else cov.save
        self._guard = SigtermGuard(self.save, signal_folder)
        self.savers = Savers(signal_folder)
        # The signal mask from before a fork, for each thread that is in one.
        self._masks: dict[int, set[int | signal.Signals]] = {}

        # gevent and freezegun replace these later, so we keep the originals.
        self._native_id = _thread.get_native_id
        self._thread_id = _thread.get_ident
        self._start_new_thread = _thread.start_new_thread

    def start_thread(self, *, in_forked_child: bool) -> None:
        """Start the saving thread. `threading` does not list it, and it takes no signals."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._start_new_thread(self._keep_saving, (in_forked_child,))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def finish(self) -> None:
        self.save()
        self._guard.close()
        self.savers.leave()

    def call_between_saves(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._journal:
            return function(*args, **kwargs)
        with self._journal.lock:
            return function(*args, **kwargs)

    def block_sigterm(self) -> None:
        """Until it is set up, a new child would drop a SIGTERM or report it as its parent's."""
        self._masks[self._thread_id()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def unblock_sigterm(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.pop(self._thread_id()))

    def restart_in_child(self) -> None:
        try:
            if self._journal:
                self._journal.start_new_file()
            self._guard.set_up()
            self.start_thread(in_forked_child=True)
        finally:
            self.unblock_sigterm()

    def _keep_saving(self, in_forked_child: bool) -> None:
        self.savers.join(self._native_id())
        save = functools.partial(self.call_between_saves, self._save_and_check_signals)

        # A child that a thread has forked ends with that thread. Ours must not keep it alive.
        while not in_forked_child or len(sys._current_frames()) > 1:
            self.savers.save_when_due(_SECONDS_BETWEEN_SAVES, save)
        self.finish()

    def _save_and_check_signals(self) -> None:
        if self._journal:
            self._journal.save()
        self._guard.check()


def _start_coverage(job: JobDescription, data_folder: str) -> coverage.Coverage:
    """Start under the project's own settings, except for which files count and where data goes."""
    with _inside(job["source_copy"]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            cov = coverage.Coverage(
                data_suffix=True,
                config_file=job["coverage_settings"] or True,
                branch=job["branch"] or None,
            )
        except UnicodeDecodeError as error:
            message = "coverage.py's settings file is not UTF-8. Save it as UTF-8."
            raise ValueError(message) from error
        _override_settings(cov, job["include"], data_folder)

        # This loads the plugins, which may change settings again.
        cov.get_exclude_list()
        _override_settings(cov, job["include"], data_folder)

        if cov.get_option("run:plugins"):
            os.close(os.open(os.path.join(data_folder, PLUGINS_MARK), os.O_CREAT, 0o644))

        start_with_shortcuts(cov)
    return cov


@contextlib.contextmanager
def _inside(project: str) -> Iterator[None]:
    """coverage.py finds its settings in the working folder, and a plugin may be a file there."""
    # We return by descriptor, because the process may have started in a folder that is gone.
    previous = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    os.chdir(project)
    sys.path.append(project)
    try:
        yield
    finally:
        sys.path.remove(project)
        os.fchdir(previous)
        os.close(previous)


def _override_settings(cov: Any, include: list[str], data_folder: str) -> None:
    # The report applies the project's choice of files, to the project's own paths.
    for name in ("source", "source_pkgs", "source_dirs", "omit"):
        cov.set_option(f"run:{name}", [])
    cov.set_option("run:include", list(include))
    # `include` already leaves the standard library out, so coverage.py need not search for it.
    cov.set_option("run:cover_pylib", True)
    cov.set_option("run:relative_files", False)
    cov.set_option("run:data_file", os.path.join(data_folder, ".coverage"))

    # We follow child processes and handle SIGTERM ourselves.
    concurrency = cov.get_option("run:concurrency")
    cov.set_option("run:concurrency", [kind for kind in concurrency if kind != "multiprocessing"])
    cov.set_option("run:patch", [])
    cov.set_option("run:sigterm", False)

    # sysmon is the cheapest core. Where it cannot measure what is asked, coverage.py falls back.
    can_use_sysmon = sys.version_info >= (3, 12) and not cov.get_option("run:plugins")
    if can_use_sysmon and not cov.get_option("run:core"):
        cov.set_option("run:core", "sysmon")

    silenced = cov.get_option("run:disable_warnings")
    cov.set_option("run:disable_warnings", [*silenced, *_SILENCED_WARNINGS])


def _fork_without_thread_warning(fork: Callable[[], Any]) -> Any:
    """Python warns of a fork beside threads. Ours is safe, and the project cannot help it."""
    if _thread._count() > 1:
        return fork()  # The program has threads of its own, so the warning is deserved.

    # catch_warnings would make the program's once-only warnings show again.
    filters: Any = warnings.filters
    ignore_deprecations = ("ignore", None, DeprecationWarning, None, 0)
    filters.insert(0, ignore_deprecations)
    try:
        return fork()
    finally:
        filters.remove(ignore_deprecations)
