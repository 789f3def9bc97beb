"""Carrying enough of a repository that a build takes the same version from git as in the checkout.

Version tools differ too much to imitate, so the build gets a real repository. It has the commits,
the tags and HEAD's trees, but no earlier file contents, no remotes and no configuration.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from cardrun.model.manifests import History
from cardrun.source.git import Git

_SHA256_LENGTH = 64
_SUBMODULE_MODE = "160000"


def read_history(git: Git) -> History:
    """Read the state of a repository that has a commit."""
    top = Git(Path(git.text("rev-parse", "--show-toplevel")), git.environ)
    return History(
        prefix=git.text("rev-parse", "--show-prefix"),
        branch=top.ask("symbolic-ref", "--quiet", "HEAD"),
        tags=_read_tags(top),
        dirty=_read_dirty_files(top),
        shallow=_read_shallow_commits(top),
        abbrev=len(top.text("rev-parse", "--short", "HEAD")),
    )


def pack_history(git: Git, commit: str, history: History) -> bytes:
    """Make a git pack of the objects that `restore_history` needs."""
    object_ids = git.text("rev-list", commit).split()
    object_ids.append(git.text("rev-parse", f"{commit}^{{tree}}"))
    object_ids += history.tags.values()

    # The archive's files supply HEAD's contents, except where they have been edited.
    edited = {name for name in history.dirty if name.startswith(history.prefix)}
    for entry in git.names("ls-tree", "-z", "-r", "-t", "--full-tree", commit):
        fields, name = entry.split("\t", 1)
        _mode, kind, object_id = fields.split()
        if kind == "tree" or (kind == "blob" and name in edited):
            object_ids.append(object_id)

    return git.raw("pack-objects", "--quiet", "--stdout", "--window=0", stdin=_as_lines(object_ids))


def restore_history(git: Git, commit: str, history: History, pack: bytes) -> None:
    """Make `git.folder`, which holds the project at its prefix, look like the checkout to git."""
    _init_repository(git, commit)
    git.raw("config", "core.abbrev", str(history.abbrev))
    git.raw("config", "core.compression", "0")

    if history.shallow:
        (git.folder / ".git/shallow").write_bytes(_as_lines(history.shallow))
    git.raw("index-pack", "--stdin", stdin=pack)

    _restore_refs(git, commit, history)
    _restore_index(git, history.dirty)
    _restore_submodules(git)


def _read_tags(git: Git) -> dict[str, str]:
    output = git.text(
        "for-each-ref", "--merged=HEAD", "--format=%(refname) %(objectname)", "refs/tags"
    )

    tags = {}
    for line in output.splitlines():
        ref, object_id = line.split(" ")
        tags[ref] = object_id
    return tags


def _read_dirty_files(git: Git) -> list[str]:
    entries = git.names("status", "-z", "--porcelain", "--untracked-files=no", "--no-renames")
    # Two letters of status and a space come before each name.
    return [entry[3:] for entry in entries]


def _read_shallow_commits(git: Git) -> list[str]:
    path = git.folder / git.text("rev-parse", "--git-path", "shallow")
    if not path.is_file():
        return []
    return path.read_text().split()


def _init_repository(git: Git, commit: str) -> None:
    """Create an empty repository that uses the same kind of hash as `commit`."""
    options = ["--quiet", "--template="]
    if len(commit) == _SHA256_LENGTH:
        options.append("--object-format=sha256")
    git.raw("init", *options)


def _restore_refs(git: Git, commit: str, history: History) -> None:
    refs = dict(history.tags)
    if history.branch:
        refs[history.branch] = commit

    updates = [f"update {ref} {target}" for ref, target in refs.items()]
    git.raw("update-ref", "--stdin", stdin=_as_lines(updates))

    if history.branch:
        git.raw("symbolic-ref", "HEAD", history.branch)
    else:
        git.raw("update-ref", "--no-deref", "HEAD", commit)


def _restore_index(git: Git, dirty: list[str]) -> None:
    # File finders that call `git archive` need the contents, which the unpacked files supply.
    git.raw("add", "--all", "--force")
    git.raw("read-tree", "HEAD")

    present = {name for name in dirty if (git.folder / name).is_file()}
    absent = set(dirty) - present
    _update_index(git, "--add", present)
    _update_index(git, "--force-remove", absent)

    # Files outside the project are missing and filters are not set up, yet neither is a change.
    _update_index(git, "--assume-unchanged", git.names("ls-files", "-z"))


def _restore_submodules(git: Git) -> None:
    """Let build scripts update submodules and ask for their commits. Both need only a HEAD."""
    for entry in git.names("ls-files", "-z", "--stage"):
        fields, name = entry.split("\t", 1)
        mode, commit, _stage = fields.split()
        if mode != _SUBMODULE_MODE:
            continue

        folder = git.folder / name
        if folder.is_dir():
            _init_repository(Git(folder, git.environ), commit)
            (folder / ".git/HEAD").write_text(f"{commit}\n")


def _update_index(git: Git, action: str, names: Iterable[str]) -> None:
    listing = os.fsencode("".join(f"{name}\0" for name in names))
    git.raw("update-index", action, "-z", "--stdin", stdin=listing)


def _as_lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))
