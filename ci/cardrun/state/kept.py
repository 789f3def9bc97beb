"""Choosing where environments and the containers' home are kept: in the checkout or the cache."""

from dataclasses import replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.files import make_ignored
from cardrun.base.hashing import digest
from cardrun.base.private import claim_private
from cardrun.config.host import Host
from cardrun.state.cache import Cache, cache_area
from cardrun.state.folder import StateFolder


def with_kept_files(
    state: StateFolder, project: Path, host: Host, console: Console, *, is_on_service: bool
) -> StateFolder:
    """Give a state folder the place for this run's kept files."""
    state = replace(state, cache_dir=host.cache_dir and host.cache_dir.resolve())

    is_in_checkout = not host.state_dir or state.root.is_relative_to(project.resolve())
    is_wiped = is_on_service and is_in_checkout
    location = state_area(host)
    if not location or not (is_wiped or host.cache_dir_is_chosen):
        return state

    if not claim_private(location):
        console.warn(
            f"Environments stay in {state.root}, because {location} is not a folder that only "
            "this user can write to and run programs from. Set CARDRUN_CACHE_DIR to another folder."
        )
        return state

    # Each runner has a path of its own, but gives repositories of the same name the same one.
    cache = Cache(make_ignored(location) / digest(str(state.root), state.repository))
    # The jobs' own locks, which lie inside, guard it.
    cache.open(state.root, console, shared=True).close()
    return replace(state, in_cache=cache.path)


def state_area(host: Host) -> Path | None:
    return host.cache_dir and cache_area(host.cache_dir.resolve(), "state")
