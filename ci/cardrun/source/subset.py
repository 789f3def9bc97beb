"""A part of a project's files, with a content id of its own."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from cardrun.base.files import is_within
from cardrun.source.files import id_of
from cardrun.source.tree import SourceTree

# Linux gives up on a path after this many links.
_MAX_LINKS = 40


def subset_of(tree: SourceTree, files: Collection[str]) -> SourceTree:
    """The same source with only these files. Its content id depends on no other file."""
    names = sorted(files)
    subset = replace(tree, files=names)
    manifest = replace(tree.manifest, content_id=id_of(subset.fingerprints))
    return replace(subset, manifest=manifest)


def files_reached_from(tree: SourceTree, paths: Sequence[str]) -> set[str]:
    """The files at or below these paths, and all that links among them lead to in the project."""
    reached: set[str] = set()
    pending = list(paths)

    for path in pending:
        links, target = _follow(tree, path)
        reached.update(links)
        if target is None:
            continue

        candidates = [target] if target in tree.fingerprints else tree.files
        found = [file for file in candidates if is_within(file, target) and file not in reached]
        reached.update(found)
        pending += [file for file in found if file in tree.links]
    return reached.intersection(tree.files)


def _follow(tree: SourceTree, path: str) -> tuple[list[str], str | None]:
    """The links that a path passes through, and its end. That is None if it leaves the source."""
    links: list[str] = []
    passed: list[str] = []
    ahead = path.split("/")

    while ahead:
        part = ahead.pop(0)
        if part in ("", "."):
            continue
        if part == "..":
            if not passed:
                return links, None
            passed.pop()
            continue

        name = "/".join([*passed, part])
        if name not in tree.links:
            passed.append(part)
            continue

        links.append(name)
        target = os.readlink(tree.folder / name)
        if os.path.isabs(target) or len(links) > _MAX_LINKS:
            return links, None
        ahead = target.split("/") + ahead

    return links, "/".join(passed) or "."
