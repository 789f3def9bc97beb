"""Pruning work folders, environments and a folder store's entries that are no longer used."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import remove
from cardrun.base.locks import try_lock
from cardrun.base.text import plural
from cardrun.pipeline.context import Context
from cardrun.store.checksums import is_all_stored
from cardrun.store.stores import FolderStore

_FOLDERS = ("work", "envs", "jobs", "fetched", "slurm")
# Durations and the main branch's baselines are small, and stay.
_ENTRIES = ("archives/*", "wheels/*/*/*", "runs/*/*", "pr/*")


def clean(context: Context, days: str, *, dry_run: bool) -> None:
    try:
        if not 0 <= (age := float(days) * 86400) < float("inf"):
            raise ValueError
    except ValueError:
        raise UsageError(f"--days must be a number, 0 or more, not '{days}'.") from None
    pruner = _Pruner(context, time.time() - age, dry_run)
    for state in (context.state, *context.state.shards()):
        pruner.prune_state(state.root)
    # With a remote store, its own lifecycle rules do this.
    store = None if context.settings.top.store_is_remote else context.stores.main
    if isinstance(store, FolderStore) and pruner.busy:
        context.console.say("The store is left alone, since a job is running.")
    elif isinstance(store, FolderStore):
        for entry in (path for pattern in _ENTRIES for path in store.folder.glob(pattern)):
            if is_all_stored(entry):  # The folder may hold other things, with names such as runs/.
                pruner.prune(entry, store.folder)
    verb = "Would remove" if dry_run else "Removed"
    context.console.say(
        f"{verb} {plural(pruner.removed, 'folder')}, {pruner.size / (1 << 20):.1f} MiB."
    )


class _Pruner:
    def __init__(self, context: Context, cutoff: float, dry_run: bool) -> None:
        self._console, self._cutoff, self._dry_run = context.console, cutoff, dry_run
        self.removed, self.size, self.busy = 0, 0, False

    def prune_state(self, state: Path) -> None:
        for folder in (path for name in _FOLDERS for path in sorted(state.glob(f"{name}/*"))):
            locks = [state / "locks" / (folder.name + each) for each in ("", "-source")]
            locks = [each for each in locks if each.exists()]
            with ExitStack() as held:
                if not all(try_lock(held.enter_context(each.open("a")).fileno()) for each in locks):
                    self._console.say(f"In use: {folder}")
                    self.busy = True
                elif all(each.stat().st_mtime < self._cutoff for each in locks):
                    self.prune(folder, state)
        if not self.busy:
            self.prune(state / "home", state)  # The containers' caches.

    def prune(self, folder: Path, top: Path) -> None:
        """Remove a folder in which nothing is new, and the folders that this leaves empty."""
        if not folder.is_dir() or folder.is_symlink():
            return
        found = list(_statuses(folder))
        if any(each.st_mtime >= self._cutoff for each in found):
            return
        self._console.say(str(folder))
        self.removed, self.size = self.removed + 1, self.size + sum(each.st_size for each in found)
        if not self._dry_run:
            remove(folder)
            with suppress(OSError):
                while top in (folder := folder.parent).parent.parents:
                    folder.rmdir()


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        with suppress(FileNotFoundError):
            yield from (os.lstat(os.path.join(parent, name)) for name in (".", *names))
