"""Which of a project's files its links lead to. coverage.py knows a file only by its real path."""

import os
from collections.abc import Collection
from pathlib import Path

from cardrun.base.files import is_within, parent_folders


def real_path(root: Path, path: str) -> str:
    """Where a path leads, relative to `root`. It starts with ".." if that is outside."""
    return os.path.relpath(os.path.realpath(root / path), os.path.realpath(root))


def link_targets(root: Path, files: Collection[str], links: Collection[str]) -> dict[str, str]:
    """The real file for each link to a file, and for each path through a link to a folder."""
    real_files = set(files).difference(links)

    targets = {}
    links_by_folder: dict[str, list[str]] = {}
    for link in sorted(links):
        target = real_path(root, link)
        if target in real_files:
            targets[link] = target
        elif not is_within(link, target):  # A link to a folder above it adds no file.
            links_by_folder.setdefault(target, []).append(link)

    if not links_by_folder:
        return targets

    for path in real_files.union(targets):
        for folder in parent_folders(path):
            for link in links_by_folder.get(folder, ()):
                targets[link + path.removeprefix(folder)] = targets.get(path, path)
    return targets
