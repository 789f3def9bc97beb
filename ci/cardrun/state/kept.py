"""Choosing where environments and the containers' home are kept: in the checkout or the cache."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.files import atomic_write, make_ignored
from cardrun.base.hashing import digest
from cardrun.base.private import claim_private, is_private
from cardrun.config.host import Host
from cardrun.state.folder import StateFolder

# This file holds the path of the state folder that a folder of the cache belongs to.
_OWNER_FILE = "owner"


@dataclass(frozen=True)
class CachedState:
    """One checkout's folder in the cache."""

    state: StateFolder
    owner: Path


def with_kept_files(
    state: StateFolder, project: Path, host: Host, console: Console, *, is_on_service: bool
) -> StateFolder:
    """Give a state folder the place for this run's kept files."""
    state = replace(state, cache_dir=host.cache_dir and host.cache_dir.resolve())

    is_in_checkout = not host.state_dir or state.root.is_relative_to(project.resolve())
    is_wiped = is_on_service and is_in_checkout
    location = _location(host)
    if not location or not (is_wiped or host.cache_dir_is_chosen):
        return state

    if not claim_private(location):
        console.warn(
            f"Environments stay in {state.root}, because {location} is not a folder that only "
            "this user can write to and run programs from. Set CARDRUN_CACHE_DIR to another folder."
        )
        return state

    # Each runner has a path of its own, but gives repositories of the same name the same one.
    folder = make_ignored(location) / digest(str(state.root), state.repository)
    if not (folder / _OWNER_FILE).exists():
        with atomic_write(folder / _OWNER_FILE) as draft:
            draft.write_bytes(bytes(state.root))
    return replace(state, in_cache=folder)


def cached_states(host: Host) -> list[CachedState]:
    """The folders of all of this user's checkouts."""
    location = _location(host)
    if not location or not is_private(location):
        return []

    states = []
    for file in sorted(location.glob(f"*/{_OWNER_FILE}")):
        # Another checkout's `clean` may be removing it.
        with suppress(FileNotFoundError):
            owner = Path(os.fsdecode(file.read_bytes()))
            states.append(CachedState(StateFolder(file.parent), owner))
    return states


def _location(host: Host) -> Path | None:
    if not host.cache_dir:
        return None
    return host.cache_dir.resolve() / f"state-{os.getuid()}"
