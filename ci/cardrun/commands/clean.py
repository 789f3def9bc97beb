"""Pruning the folders, environments and entries of a folder store that are no longer used."""

import math
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import CardrunError, UsageError
from cardrun.base.files import remove
from cardrun.base.locks import try_to_lock_all
from cardrun.base.text import first_few, plural
from cardrun.base.tree import walk
from cardrun.model.keys import PULL_REQUESTS, REMADE
from cardrun.process.temporary import remove_abandoned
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
    can_be_made_again: bool = True


@dataclass
class _Pruned:
    folders: list[str] = field(default_factory=list)
    size: int = 0
    in_use: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)


def clean(context: Context, days: str, *, dry_run: bool) -> None:
    console = context.console
    items = [*_on_this_host(context), *_in_store(context, [*REMADE, f"{PULL_REQUESTS}/*"])]
    pruned = _prune(items, _parse_age(days), dry_run=dry_run)
    if not dry_run:
        remove_abandoned(Path(tempfile.gettempdir()))

    for folder in pruned.folders:
        console.say(folder)
    if pruned.in_use:
        console.say(f"In use: {first_few(pruned.in_use)}")
    if pruned.foreign:
        console.warn(f"Only another user may remove {first_few(pruned.foreign)}.")
    verb = "Would remove" if dry_run else "Removed"
    folders = plural(len(pruned.folders), "folder")
    console.say(f"{verb} {folders}, {pruned.size / _BYTES_PER_MIB:.1f} MiB.")


def prune_if_due(context: Context) -> None:
    """Once a day, remove what is old and can be made again. A session does not fail for this."""
    age = context.settings.top.keep_days * _SECONDS_PER_DAY
    with suppress(OSError, CardrunError):
        items = (item for item in _on_this_host(context) if item.can_be_made_again)
        _prune_daily(context.state.kept_root, items, age)
        if store := _folder_store(context):
            patterns = [*REMADE, *[f"{PULL_REQUESTS}/*/{pattern}" for pattern in REMADE]]
            _prune_daily(store.folder, _in_store(context, patterns), age)


def _prune_daily(folder: Path, items: Iterable[_Prunable], age: float) -> None:
    if not any(folder.glob("*")):
        return
    # What is there when pruning begins gets the whole time too, since nobody expects it to go.
    first, last = folder / ".cardrun-pruning-since", folder / ".cardrun-pruned"
    if not first.exists():
        first.touch()
    if _age(first) < age or _age(last) < _SECONDS_PER_DAY:
        return

    if not _prune(items, age, dry_run=False).in_use:
        last.unlink(missing_ok=True)  # Another user may own it.
        last.touch()


def _age(file: Path) -> float:
    return time.time() - file.stat().st_mtime if file.exists() else math.inf


def _prune(items: Iterable[_Prunable], age: float, *, dry_run: bool) -> _Pruned:
    cutoff = time.time() - age
    pruned = _Pruned()
    for item in items:
        # An earlier item, or another process, may have taken its folder or its locks along.
        with suppress(FileNotFoundError):
            _prune_one(item, cutoff, pruned, dry_run=dry_run)
    return pruned


def _prune_one(item: _Prunable, cutoff: float, pruned: _Pruned, *, dry_run: bool) -> None:
    # A look at the locks saves a walk through all that is in daily use.
    if any(lock.stat().st_mtime >= cutoff for lock in item.own_locks):
        return

    with try_to_lock_all(sorted({*item.own_locks, *item.other_locks})) as is_idle:
        statuses = _statuses(item.path)
        last_uses = [status.st_mtime for status in (*statuses, *map(os.stat, item.own_locks))]
        if not statuses or max(last_uses) >= cutoff:
            return
        if not is_idle:
            pruned.in_use.append(str(item.path))
            return

        is_folder = item.path.is_dir()
        try:
            if not dry_run:
                remove(item.path)
                _remove_empty_parents(item.path, item.top)
        except PermissionError:
            pruned.foreign.append(str(item.path))
            return

        pruned.size += sum(status.st_size for status in statuses)
        if is_folder:
            pruned.folders.append(str(item.path))


def _on_this_host(context: Context) -> Iterator[_Prunable]:
    """This checkout's, and what checkouts that are gone have left, since nobody else would."""
    host = context.host
    kept = caches_in(filter(None, [state_area(host)]))
    states = _states(context)

    for state in states:
        for folder in filter(Path.is_dir, state.prunable_folders()):
            has_logs = folder in (state.job(folder.name), state.slurm_run(folder.name))
            locks = state.lock_files(folder.name)
            yield _Prunable(folder, state.root, locks, can_be_made_again=not has_logs)
        # Any job may use these.
        for folder in filter(Path.is_dir, (state.container_home, *state.pull_request_folders())):
            yield _Prunable(folder, state.root, other_locks=state.all_lock_files())

    for cache in kept:
        if is_gone(cache.owner):
            job_locks = StateFolder(cache.path).all_lock_files()
            yield _Prunable(cache.path, cache.path.parent, [cache.lock_file], job_locks)

    # A job's containers mount the build folders.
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


def _in_store(context: Context, patterns: Sequence[str]) -> Iterator[_Prunable]:
    store = _folder_store(context)
    if store is None:
        return

    # Any job may read the store.
    job_locks = [file for state in _states(context) for file in state.all_lock_files()]
    for pattern in patterns:
        # The folder may also hold the user's own files, under names such as runs/.
        for entry in filter(is_all_stored, store.folder.glob(pattern)):
            if entry.is_dir():
                yield _Prunable(entry, store.folder, other_locks=job_locks)


def _folder_store(context: Context) -> FolderStore | None:
    """A remote store is pruned by its own lifecycle rules."""
    store = None if context.settings.top.store_is_remote else context.stores.main
    return store if isinstance(store, FolderStore) else None


def _states(context: Context) -> list[StateFolder]:
    """This checkout's, those of its shards, and what they keep in the user's cache."""
    root = context.state.root
    kept = caches_in(filter(None, [state_area(context.host)]))
    states = [StateFolder(root), *StateFolder(root).shards()]
    return states + [StateFolder(cache.path) for cache in kept if cache.owner.is_relative_to(root)]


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
