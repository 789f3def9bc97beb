"""Pruning the folders, environments and entries of a folder store that are no longer used."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import remove
from cardrun.base.locks import try_to_lock_all
from cardrun.base.text import first_few, plural
from cardrun.base.tree import walk
from cardrun.model.keys import PRUNABLE
from cardrun.stage.context import Context
from cardrun.state.cache import cache_area, caches_in
from cardrun.state.folder import StateFolder, is_gone
from cardrun.state.kept import state_area
from cardrun.store.checksums import is_all_stored
from cardrun.store.stores import FolderStore
from cardrun.wheels.build.folder import build_locations

_SECONDS_PER_DAY = 24 * 3600
_BYTES_PER_MIB = 1 << 20


@dataclass(frozen=True)
class _Prunable:
    """A folder or a file that goes once nothing in it is new."""

    path: Path
    # The folder up to which those that it leaves empty go too.
    top: Path
    # These locks must be free. The time of each of its own is that of its last use.
    own_locks: Sequence[Path] = ()
    other_locks: Sequence[Path] = ()


def clean(context: Context, days: str, *, dry_run: bool) -> None:
    cutoff = time.time() - _parse_age(days)
    console = context.console
    removed_folders = 0
    removed_bytes = 0
    in_use = []

    for item in _prunables(context):
        with try_to_lock_all(sorted({*item.own_locks, *item.other_locks})) as is_idle:
            statuses = _statuses(item.path)
            last_uses = [status.st_mtime for status in (*statuses, *map(os.stat, item.own_locks))]
            if not statuses or max(last_uses) >= cutoff:
                continue
            if not is_idle:
                in_use.append(str(item.path))
                continue

            removed_bytes += sum(status.st_size for status in statuses)
            if item.path.is_dir():
                console.say(str(item.path))
                removed_folders += 1
            if not dry_run:
                remove(item.path)
                _remove_empty_parents(item.path, item.top)

    if in_use:
        console.say(f"In use: {first_few(in_use)}")
    verb = "Would remove" if dry_run else "Removed"
    folders = plural(removed_folders, "folder")
    console.say(f"{verb} {folders}, {removed_bytes / _BYTES_PER_MIB:.1f} MiB.")


def _prunables(context: Context) -> Iterator[_Prunable]:
    """This checkout's, and what checkouts that are gone have left, since nobody else would."""
    host = context.host
    root = context.state.root
    kept = caches_in(filter(None, [state_area(host)]))
    states = [StateFolder(root), *StateFolder(root).shards()]
    states += [StateFolder(cache.path) for cache in kept if cache.owner.is_relative_to(root)]

    for state in states:
        for folder in filter(Path.is_dir, state.prunable_folders()):
            yield _Prunable(folder, state.root, state.lock_files(folder.name))
        # Any job may use these.
        for folder in filter(Path.is_dir, (state.container_home, *state.pull_request_folders())):
            yield _Prunable(folder, state.root, other_locks=state.all_lock_files())

    for cache in kept:
        if is_gone(cache.owner):
            job_locks = StateFolder(cache.path).all_lock_files()
            yield _Prunable(cache.path, cache.path.parent, [cache.lock_file], job_locks)

    # A job's containers mount the build folders, and any job may read the store.
    job_locks = [file for state in states for file in state.all_lock_files()]
    for cache in caches_in([*build_locations(host), context.state.tool_caches]):
        if any(cache.owner.is_relative_to(state.root) for state in states):
            yield _Prunable(cache.path, cache.path.parent, [cache.lock_file], job_locks)
        elif is_gone(cache.owner):
            yield _Prunable(cache.path, cache.path.parent, [cache.lock_file])

    if host.cache_dir:
        for kind in ("outlines", "history"):
            for file in cache_area(host.cache_dir, kind).glob("*"):
                yield _Prunable(file, file.parent)

    # A remote store is pruned by its own lifecycle rules.
    store = None if context.settings.top.store_is_remote else context.stores.main
    if isinstance(store, FolderStore):
        for pattern in PRUNABLE:
            # The folder may also hold the user's own files, under names such as runs/.
            for entry in filter(is_all_stored, store.folder.glob(pattern)):
                if entry.is_dir():
                    yield _Prunable(entry, store.folder, other_locks=job_locks)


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


def _statuses(path: Path) -> list[os.stat_result]:
    """Those of a file, or of a folder and all that it holds. A link is the user's own."""
    if path.is_symlink() or not path.exists():
        return []
    return [path.stat(), *[status for _, status in walk(path)]]


def _remove_empty_parents(folder: Path, top: Path) -> None:
    """Remove the empty folders above `folder`, except `top` and those directly in it."""
    for parent in folder.parents:
        if top in (parent, parent.parent):
            return

        try:
            parent.rmdir()
        except OSError:
            return
