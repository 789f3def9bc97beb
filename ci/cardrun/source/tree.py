"""A folder with the project's source, and what is known about it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.model.manifests import Changes, Manifest
from cardrun.source.files import Listing, fingerprint_files, id_of
from cardrun.source.git import Git
from cardrun.source.history import read_history, read_submodules


@dataclass(frozen=True)
class SourceTree:
    folder: Path
    files: Sequence[str]
    manifest: Manifest
    # Where the git objects are: in the checkout's repository, or in an archive's pack. The key is
    # a submodule's path, or "" for the project's own repository.
    objects: Mapping[str, Git | bytes] = field(default_factory=dict)
    # The fingerprints that were taken for the content id.
    known_fingerprints: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each file, a letter for its kind and then the hash of its content."""
        return _fingerprints(self.folder, self.files, self.known_fingerprints)

    @cached_property
    def links(self) -> set[str]:
        """Ask this and not the folder, where a job's shipped files are links too."""
        return {file for file, value in self.fingerprints.items() if value[0] == "l"}


def describe_tree(
    folder: Path,
    listing: Listing,
    git: Git | None,
    changes: Changes | None,
    known_fingerprints: Mapping[str, str] | None = None,
) -> SourceTree:
    """`git` is the repository that the files came from."""
    files = listing.files
    fingerprints = _fingerprints(folder, files, known_fingerprints or {})
    tree_id = id_of(fingerprints)
    commit = git.ask("rev-parse", "--verify", "HEAD") if git else None
    if not git or not commit:
        return SourceTree(
            folder,
            files,
            Manifest(tree_id, changes=changes, unfetched=listing.unfetched),
            {},
            fingerprints,
        )

    history = read_history(git)
    commit_time, _ = git.text("rev-list", "--max-count=1", "--timestamp", commit).split()
    manifest = Manifest(
        content_id=tree_id,
        commit=commit,
        changes=changes,
        history=history,
        committed=int(commit_time),
        submodules=read_submodules(git),
        untracked=untracked_files(git, files),
        unfetched=listing.unfetched,
    )
    objects = {path: Git(git.folder / path, git.environ) for path in ("", *manifest.submodules)}
    return SourceTree(folder, files, manifest, objects, fingerprints)


def untracked_files(git: Git, files: Sequence[str]) -> list[str]:
    tracked = git.names("ls-files", "-z", "--cached", "--recurse-submodules")
    return sorted(set(files).difference(tracked))


def _fingerprints(folder: Path, files: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    missing = fingerprint_files(folder, [file for file in files if file not in known])
    return {file: known.get(file) or missing[file] for file in files}


def copy_files(source: Path, files: Sequence[str], target: Path) -> None:
    """Make `target` hold these files and no others, with their modes, times and links."""
    make_empty(target)
    for folder in {os.path.dirname(file) for file in files}:
        (target / folder).mkdir(parents=True, exist_ok=True)

    for file in files:
        shutil.copy2(os.path.join(source, file), os.path.join(target, file), follow_symlinks=False)
