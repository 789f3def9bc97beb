"""Noticing what tests write into a job's copy of the source, and undoing it before a retry.

A retry that saw the files of later tests could pass a suite which fails on every whole run.
"""

import os
import re
import shutil
import stat
from pathlib import Path

from cardrun.base.files import remove
from cardrun.base.tree import Snapshot, changed_names, walk

# Python and pytest write these in every run. What tests put into pytest's cache does count.
_CACHE_FOLDERS = frozenset({"__pycache__", ".hypothesis", ".benchmarks"})
_PYTEST_CACHE = re.compile(r"\.pytest_cache/(v/(cache/.*)?|README\.md|CACHEDIR\.TAG|\.gitignore)?$")

# For each changed name, whether it is to get back what it held before the first test.
Changes = dict[str, bool]


class CopyWatcher:
    """Make this after the job's set-up, and before its first test."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._backup = folder.with_name("source-before-tests")
        self._undone = folder.with_name("undone")
        self._times_undone = 0

        shutil.copytree(folder, self._backup, symlinks=True, copy_function=_copy_regular_file)
        # What still holds the same as the backup.
        self._untouched = take_snapshot(folder)

    def snapshot(self) -> Snapshot:
        return take_snapshot(self._folder)

    def changes_to_undo(self, before: Snapshot, failed_at: int) -> Changes:
        """What differs from a process's start, except for what was written before its failure."""
        current = self.snapshot()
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
            self._untouched[name] = path.lstat().st_ctime_ns

    def _is_in_place(self, name: str) -> bool:
        """A test may have put a link in a folder's place, and what lies behind it is not ours."""
        parent = (self._folder / name).parent
        return parent.is_dir() and parent.resolve() == self._folder.resolve() / Path(name).parent


def take_snapshot(folder: Path) -> dict[str, int]:
    """The change time of each file and folder, in nanoseconds."""
    files = walk(folder, skip_names=_CACHE_FOLDERS)
    return {name: status.st_ctime_ns for name, status in files if not _PYTEST_CACHE.search(name)}


def _copy_regular_file(source: str, target: str) -> None:
    """A socket or a pipe cannot be copied."""
    if os.path.isfile(source):
        shutil.copy2(source, target)
