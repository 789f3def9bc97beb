"""Pruning the folders, environments and entries of a folder store that are no longer used."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.base.files import remove
from cardrun.base.locks import try_to_lock_all
from cardrun.base.text import plural
from cardrun.envs.caches import existing_caches
from cardrun.history.reading import history_cache
from cardrun.model.keys import PRUNABLE
from cardrun.stage.context import Context
from cardrun.state.folder import StateFolder, is_gone
from cardrun.state.kept import cached_states
from cardrun.store.checksums import is_all_stored
from cardrun.store.stores import FolderStore
from cardrun.suite.discover.outline_cache import outlines_folder
from cardrun.wheels.build.folder import build_locations, existing_build_folders

_SECONDS_PER_DAY = 24 * 3600
_BYTES_PER_MIB = 1 << 20


def clean(context: Context, days: str, *, dry_run: bool) -> None:
    cutoff = time.time() - _parse_age(days)
    pruner = _Pruner(console=context.console, cutoff=cutoff, dry_run=dry_run)

    state = StateFolder(context.state.root)
    for part in (state, *state.shards()):
        pruner.prune_state(part)

    # Nobody else would prune what a checkout that is gone has left.
    own_roots = [state.root]
    for cached in cached_states(context.host):
        if cached.owner.is_relative_to(state.root):
            own_roots.append(cached.state.root)
            pruner.prune_state(cached.state)
        elif is_gone(cached.owner):
            pruner.prune_abandoned(cached.state)

    for folder in existing_build_folders(build_locations(context.host)):
        is_own = any(folder.owner.is_relative_to(root) for root in own_roots)
        if is_own and pruner.saw_running_job:
            continue  # Its containers mount the build folders.
        if is_own or is_gone(folder.owner):
            pruner.prune_locked(folder.root, folder.lock_file)

    for caches in existing_caches(context.state):
        if caches.last_user.is_relative_to(state.root) or is_gone(caches.last_user):
            pruner.prune_locked(caches.path, caches.lock_file)

    if context.host.cache_dir:
        pruner.prune_files(outlines_folder(context.host.cache_dir))
        pruner.prune_files(history_cache(context.host.cache_dir))

    # A remote store is pruned by its own lifecycle rules.
    if not context.settings.top.store_is_remote:
        store = context.stores.main
        if isinstance(store, FolderStore):
            pruner.prune_store(store.folder)

    verb = "Would remove" if dry_run else "Removed"
    folders = plural(pruner.removed_folders, "folder")
    context.console.say(f"{verb} {folders}, {pruner.removed_bytes / _BYTES_PER_MIB:.1f} MiB.")


def _parse_age(days: str) -> float:
    """Turn the value of --days into seconds."""
    message = f"--days must be a number, 0 or more, not '{days}'."
    try:
        seconds = float(days) * _SECONDS_PER_DAY
    except ValueError as error:
        raise UsageError(message) from error

    if not 0 <= seconds < math.inf:
        raise UsageError(message)
    return seconds


@dataclass
class _Pruner:
    console: Console
    # Whatever has changed since this time is kept.
    cutoff: float
    dry_run: bool

    removed_folders: int = 0
    removed_bytes: int = 0
    saw_running_job: bool = False

    def prune_state(self, state: StateFolder) -> None:
        for folder in state.prunable_folders():
            lock_files = state.lock_files(folder.name)
            with try_to_lock_all(lock_files) as is_ours:
                if not is_ours:
                    self.console.say(f"In use: {folder}")
                    self.saw_running_job = True
                elif all(file.stat().st_mtime < self.cutoff for file in lock_files):
                    self._prune(folder, state.root)

        # Any job may use these.
        with try_to_lock_all(state.all_lock_files()) as is_idle:
            if is_idle:
                for folder in (state.container_home, *state.pull_request_folders()):
                    self._prune(folder, state.root)

    def prune_abandoned(self, state: StateFolder) -> None:
        with try_to_lock_all(state.all_lock_files()) as is_idle:
            if is_idle:
                self._prune(state.root, state.root.parent)

    def prune_files(self, folder: Path) -> None:
        for file in folder.glob("*"):
            with suppress(FileNotFoundError):
                status = file.lstat()
                if status.st_mtime < self.cutoff:
                    self.removed_bytes += status.st_size
                    if not self.dry_run:
                        remove(file)

    def prune_locked(self, folder: Path, lock_file: Path) -> None:
        """The time of the lock file is that of the folder's last use."""
        with try_to_lock_all([lock_file]) as is_ours:
            if not is_ours:
                self.console.say(f"In use: {folder}")
            elif lock_file.stat().st_mtime < self.cutoff:
                self._prune(folder, folder.parent)

    def prune_store(self, store_folder: Path) -> None:
        if self.saw_running_job:
            self.console.say("The store is left alone, since a job is running.")
            return

        for pattern in PRUNABLE:
            for entry in store_folder.glob(pattern):
                # The folder may also hold the user's own files, under names such as runs/.
                if is_all_stored(entry):
                    self._prune(entry, store_folder)

    def _prune(self, folder: Path, top: Path) -> None:
        """Remove a folder in which nothing is new, and the folders that this leaves empty."""
        if not folder.is_dir() or folder.is_symlink():
            return

        statuses = list(_stat_tree(folder))
        if any(status.st_mtime >= self.cutoff for status in statuses):
            return

        self.console.say(str(folder))
        self.removed_folders += 1
        self.removed_bytes += sum(status.st_size for status in statuses)

        if not self.dry_run:
            remove(folder)
            _remove_empty_parents(folder, top)


def _stat_tree(folder: Path) -> Iterator[os.stat_result]:
    """The status of every folder and file in a tree."""
    for parent, _, file_names in os.walk(folder):
        with suppress(FileNotFoundError):
            yield os.lstat(parent)
            for name in file_names:
                yield os.lstat(os.path.join(parent, name))


def _remove_empty_parents(folder: Path, top: Path) -> None:
    """Remove the empty folders above `folder`, except `top` and those directly in it."""
    for parent in folder.parents:
        if top in (parent, parent.parent):
            return

        try:
            parent.rmdir()
        except OSError:
            return
