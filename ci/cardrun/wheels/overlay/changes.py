"""Comparing a source with that of an earlier build: what to lay over its wheel, or why not."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cardrun.base.files import parent_folders
from cardrun.base.text import first_few
from cardrun.coverage_data.globs import select_files
from cardrun.model.builds import BuildRecord, SourceUse
from cardrun.source.tree import SourceTree
from cardrun.wheels.overlay.source_use import fingerprint_for_build, is_pyproject

_READ = "files that it read"
_NAMES = "the list of files"
_SHIPPED = "shipped files that its other programs may have read"


@dataclass
class SourceChanges:
    # For each member to replace, the file with its new content.
    members: dict[str, str] = field(default_factory=dict)
    # The files that need a build, under what messages call them.
    obstacles: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Whether only the setting `no-rebuild` lets a file pass.
    relies_on_promise: bool = False

    @property
    def count(self) -> int:
        return sum(len(files) for files in self.obstacles.values())

    def phrases(self) -> list[str]:
        return [f"{kind} ({first_few(files)})" for kind, files in self.obstacles.items()]


def source_changes(
    record: BuildRecord, tree: SourceTree, no_rebuild: Sequence[str]
) -> SourceChanges:
    use = record.source
    before, now = use.files, tree.fingerprints
    changed = {file for file, _ in before.items() ^ now.items()}
    # Some backends ship only the files that git tracks.
    retracked = {*use.untracked} ^ {*tree.manifest.untracked} if record.reads.git_index else set()
    retracked &= before.keys() | now.keys()

    promised = select_files(no_rebuild, changed | retracked)
    read = set(use.read)
    folders = _Folders(use)
    changes = SourceChanges()
    for file in sorted(changed | retracked):
        kinds = {before.get(file, " ")[0], now.get(file, " ")[0]}
        if file in retracked or len(kinds) > 1 or "l" in kinds:
            is_harmless = file in promised and "l" not in kinds and not folders.may_take(file)
            changes.relies_on_promise = True
            if not is_harmless:
                changes.obstacles[_NAMES].append(file)
        elif file in read:
            if not is_pyproject(file) or fingerprint_for_build(tree, file) != before[file]:
                changes.obstacles[_READ].append(file)
        elif file in use.copies:
            changes.members[use.copies[file]] = file
            if record.reads.programs and file not in promised:
                changes.obstacles[_SHIPPED].append(file)
    return changes


@dataclass(frozen=True)
class _Folders:
    use: SourceUse

    def may_take(self, file: str) -> bool:
        """Whether a build may notice that this file comes or goes."""
        folder = next(folder for folder in parent_folders(file) if folder in self._suffixes)
        if folder in self._used or posixpath.basename(file) == "__init__.py":
            return True
        # A search that has passed over other files of its type passes over this one too.
        has_likes = posixpath.splitext(file)[1] in self._suffixes[folder]
        return folder in self.use.listed and not has_likes

    @cached_property
    def _used(self) -> set[str]:
        files = (*self.use.copies, *self.use.read)
        return {".", *[folder for file in files for folder in parent_folders(file)]}

    @cached_property
    def _suffixes(self) -> dict[str, set[str]]:
        suffixes: dict[str, set[str]] = {".": set()}
        for file in self.use.files:
            for folder in parent_folders(file):
                suffixes.setdefault(folder, set()).add(posixpath.splitext(file)[1])
        return suffixes
