"""Noticing what tests write into a job's copy of the source, and undoing it before a retry.

A retry that saw the files of later tests could pass a suite which fails on every whole run.
"""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from cardrun.base.files import make_empty, remove
from cardrun.base.tree import Snapshot, changed_names, walk
from cardrun.base.watcher import WrittenFiles

# Python and pytest write these in every run. What tests put into pytest's cache does count.
_CACHE_FOLDERS = frozenset({"__pycache__", ".hypothesis", ".benchmarks"})
_PYTEST_CACHE_FOLDER = ".pytest_cache/"
_PYTEST_CACHE = re.compile(r"\.pytest_cache/(v/(cache/.*)?|README\.md|CACHEDIR\.TAG|\.gitignore)?$")

# For each changed name, whether it is to get back what it held before the first test.
Changes = dict[str, bool]


class CopyWatcher:
    """Make this after the job's set-up, and before its first test."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._backup = folder.with_name("source-before-tests")
        self._undone = folder.with_name("undone")
        self._times_undone = 0

        shutil.copytree(folder, self._backup, symlinks=True, copy_function=_copy_regular_file)
        # What still holds the same as the backup.
        self._untouched = take_snapshot(folder)
        # A write through a link to the wheel changes nothing in the copy itself.
        self._linked_backup = make_empty(folder.with_name("linked-before-tests"))
        self._linked = [name for name in self._untouched if _leads_to_wheel(f"{folder}/{name}")]
        for number, name in enumerate(self._linked):
            shutil.copyfile(folder / name, self._linked_backup / str(number))

        self._written = WrittenFiles(folder, stack)
        self._latest = dict(self._untouched)
        self._sees_all = self._written.watch(_folders_in(self._latest))

    def accept_new_times(self, names: Collection[str]) -> None:
        """Call this right after setting the times of these files."""
        if names:
            self._untouched |= self._change_times([*names, *self._linked])

    def snapshot(self) -> Snapshot:
        """This runs before each process, while cards are held. So it walks only if it must."""
        written = self._written.take()
        names = {name for name in written or () if _counts(name)}
        if self._sees_all and written is not None and not any(name.endswith("/") for name in names):
            unwritten = {name: time for name, time in self._latest.items() if name not in names}
            self._latest = unwritten | self._change_times([*names, *self._linked])
        else:
            watched = _folders_in(self._latest)
            if (self._folder / _PYTEST_CACHE_FOLDER).is_dir():
                watched.add(_PYTEST_CACHE_FOLDER)
            is_watching = self._written.watch(watched)
            self._latest = take_snapshot(self._folder, self._untouched)
            self._sees_all = is_watching and _folders_in(self._latest) <= watched
        return self._latest

    def changes_to_undo(self, before: Snapshot, failed_at: int) -> Changes:
        """What differs from a process's start, except for what was written before its failure."""
        current = take_snapshot(self._folder, self._untouched)
        started_at = max(before.values(), default=0)

        changes = {}
        for name in sorted(changed_names(before, current)):
            # A file that only moved with its folder has a time from before the start.
            if started_at < current.get(name, 0) < failed_at:
                continue

            is_folder = name.endswith("/")
            if name not in before or name not in self._untouched:
                changes[name] = False
            elif is_folder or before[name] == self._untouched[name]:
                changes[name] = True
            # Else an earlier process had changed it too, and the backup would undo that as well.
        return changes

    def undo(self, changes: Changes) -> Path:
        """Return the folder to which the tests' files are moved."""
        self._times_undone += 1
        kept = self._undone / str(self._times_undone)
        kept.mkdir(parents=True)

        # A folder's files go before the folder, and come back after it.
        for name in sorted(changes, reverse=True):
            self._move_aside(name, kept)
        for name in sorted(changes):
            if changes[name]:
                self._restore(name)
        return kept

    def _move_aside(self, name: str, kept: Path) -> None:
        path = self._folder / name
        if not self._is_in_place(name) or not os.path.lexists(path):
            return

        path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
        is_folder = path.is_dir() and not path.is_symlink()
        if name.endswith("/") and is_folder and set(os.listdir(path)) <= _CACHE_FOLDERS:
            remove(path)
        elif not name.endswith("/") and not is_folder:
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            path.rename(kept / name)

    def _restore(self, name: str) -> None:
        path = self._folder / name
        if not self._is_in_place(name) or os.path.lexists(path):
            return

        if name.endswith("/"):
            path.mkdir()
        elif os.path.lexists(self._backup / name):
            shutil.copy2(self._backup / name, path, follow_symlinks=False)
            if name in self._linked:
                shutil.copyfile(self._linked_backup / str(self._linked.index(name)), path)
            self._untouched |= self._change_times([name])

    def _change_times(self, names: Iterable[str]) -> dict[str, int]:
        times = {}
        for name in names:
            path = f"{self._folder}/{name}"
            with suppress(OSError):
                times[name] = _change_time(path, os.lstat(path))
        return times

    def _is_in_place(self, name: str) -> bool:
        """A test may have put a link in a folder's place, and what lies behind it is not ours."""
        parent = (self._folder / name).parent
        return parent.is_dir() and parent.resolve() == self._folder.resolve() / Path(name).parent


def take_snapshot(folder: Path, before_tests: Snapshot | None = None) -> dict[str, int]:
    """The change time of each file and folder, in nanoseconds."""
    files = walk(folder, skip_names=_CACHE_FOLDERS, earlier=before_tests)
    return {
        name: _change_time(f"{folder}/{name}", status)
        for name, status in files
        if not _PYTEST_CACHE.search(name)
    }


def _change_time(path: str, status: os.stat_result) -> int:
    """A link to a file changes with that file."""
    if not stat.S_ISLNK(status.st_mode):
        return status.st_ctime_ns
    try:
        target = os.stat(path)
    except OSError:
        return status.st_ctime_ns
    return max(status.st_ctime_ns, target.st_ctime_ns if stat.S_ISREG(target.st_mode) else 0)


def _leads_to_wheel(path: str) -> bool:
    return os.path.islink(path) and "/site-packages/" in os.readlink(path) and os.path.isfile(path)


def _counts(name: str) -> bool:
    is_cache = _CACHE_FOLDERS.intersection(name.split("/")) or _PYTEST_CACHE.search(name)
    return bool(name) and not is_cache


def _folders_in(snapshot: Snapshot) -> set[str]:
    return {"", *[name for name in snapshot if name.endswith("/")]}


def _copy_regular_file(source: str, target: str) -> None:
    """A socket or a pipe cannot be copied."""
    if os.path.isfile(source):
        shutil.copy2(source, target)
