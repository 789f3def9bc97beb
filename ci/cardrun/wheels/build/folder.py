"""Where a build runs: outside the checkout, at a path that is the same every time.

Build tools look for settings and repositories in the folders above the source, and hatchling drops
all ignore patterns if one of them matches the source's own path.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.files import remove
from cardrun.base.hashing import digest
from cardrun.base.locks import try_to_lock_all
from cardrun.base.private import claim_private
from cardrun.config.host import Host
from cardrun.source.tree import SourceTree
from cardrun.state.cache import Cache, cache_area, caches_in
from cardrun.state.folder import StateFolder

_TEMPORARY_FOLDERS = (Path("/var/tmp"), Path("/tmp"))
# Build tools would take a folder that has one of these for a part of the project.
_PROJECT_MARKS = (".git", ".gitignore", ".hg", ".hgignore", "pyproject.toml")


@dataclass(frozen=True)
class BuildFolder(Cache):
    """Where one checkout builds one wheel. Its names avoid words that projects ignore."""

    @property
    def source(self) -> Path:
        return self.path / "source"

    @property
    def venv(self) -> Path:
        return self.path / "venv"

    @property
    def wheels(self) -> Path:
        """The further wheels that the build's environment needs."""
        return self.path / "wheels"


def build_locations(host: Host) -> list[Path]:
    """The folders that may hold this user's build folders, the best first."""
    name = f"cardrun-{os.getuid()}"
    locations = [folder / name for folder in _TEMPORARY_FOLDERS]

    if host.cache_dir:
        locations.insert(0, cache_area(host.cache_dir, "compile"))
    if host.home:
        # Many projects ignore both `.cache` and `tmp`.
        locations.append(host.home / f".{name}")
    return [location.parent.resolve() / location.name for location in locations]


def build_folder_of(
    state: StateFolder, build: Path, host: Host, patterns: Sequence[str], console: Console
) -> BuildFolder:
    """Choose this run's folder for a build, which `build` tells from the checkout's others."""
    locations = build_locations(host)
    if state.pull_request:
        _remove_builds_of_old_pull_requests(state, locations)

    # The kept folder differs between repositories, and between pull requests.
    key = build if state.kept == state.root else state.kept / build.relative_to(state.root)
    return choose_build_folder(locations, key, patterns, console)


def folders_built_in(state: StateFolder, host: Host) -> list[Path]:
    """The build folders that this run's wheels may come from."""
    owners = (state.root, state.build_owner)
    folders = caches_in(build_locations(host))
    return [folder.path for folder in folders if folder.owner in owners and folder.path.is_dir()]


def _remove_builds_of_old_pull_requests(state: StateFolder, locations: Sequence[Path]) -> None:
    for folder in caches_in(locations):
        owner = folder.owner
        if owner.parent != state.kept.parent or owner.exists():
            continue

        with try_to_lock_all([folder.lock_file]) as is_ours, suppress(OSError):
            if is_ours:
                remove(folder.path)


def choose_build_folder(
    locations: Sequence[Path], owner: Path, patterns: Sequence[str], console: Console
) -> BuildFolder:
    """Choose the first location that suits. Each `owner` path gets a folder of its own there."""
    folders = [BuildFolder(location / digest(str(owner))) for location in locations]

    for folder in folders:
        is_ignored = any(_matches(pattern, folder.source) for pattern in patterns)
        if (
            not is_ignored
            and not _is_in_a_project(folder.path)
            and claim_private(folder.path.parent)
        ):
            return folder

    for folder in sorted(folders, key=lambda folder: _is_in_a_project(folder.path)):
        if claim_private(folder.path.parent):
            console.warn(
                f"The build runs in {folder.source}, which the project's .gitignore matches or "
                "which lies in another project, so the wheel may have other files than pip's. Set "
                "CARDRUN_CACHE_DIR to a folder of which neither is true."
            )
            return folder

    tried = ", ".join(str(location) for location in locations)
    raise Unavailable(
        f"The build needs a folder that only this user can write to, and cannot use {tried}. "
        "Set CARDRUN_CACHE_DIR."
    )


def ignore_patterns(tree: SourceTree, build_dir: str) -> list[str]:
    """The patterns of each .gitignore from `build_dir` up to the repository's top."""
    patterns = []
    for folder in (Path(build_dir), *Path(build_dir).parents):
        file = tree.folder / folder / ".gitignore"
        if file.is_file():
            patterns += file.read_text(errors="replace").splitlines()

    history = tree.manifest.history
    outer_rules = history.outer_rules if history else {}
    for name, text in outer_rules.items():
        if name.endswith(".gitignore"):
            patterns += text.splitlines()

    patterns = [pattern.strip() for pattern in patterns]
    # A list that starts with `*` names what to keep, and every path would match it.
    return [pattern for pattern in patterns if pattern.strip("*/") and pattern[0] not in "#!"]


def _matches(pattern: str, folder: Path) -> bool:
    try:
        return GitIgnoreSpec.from_lines([pattern]).match_file(f"{folder}/")
    except (ValueError, re.error):
        return False  # git accepts such a pattern, and matches nothing with it.


def _is_in_a_project(folder: Path) -> bool:
    for parent in folder.parents:
        if any(os.path.lexists(parent / mark) for mark in _PROJECT_MARKS):
            return True
    return False
