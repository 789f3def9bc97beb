"""Making the git repositories of a build, which answer as those of the checkout do."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.files import parent_folders
from cardrun.model.manifests import GitHistory
from cardrun.source.git import Git, as_lines, without_user_settings
from cardrun.source.history import (
    CARRIED_SETTING,
    SYMBOLIC_REF,
    object_folders,
    outer_rule_files,
    submodule_commits,
)
from cardrun.source.tree import SourceTree

_SHA256_LENGTH = 64
# In the index: two times, device and inode, a regular file's mode, user and group, and the size.
_ENTRY_WITHOUT_STATUS = re.compile(rb"(\0{24}\0\0\x81[\xa4\xed]\0{8})\0{4}")
_NO_CONVERSION = "* -text -filter -ident -working-tree-encoding\n"
# git asks this remote for any object that the repository lacks.
_MISSING_REMOTE = "remote.what-cardrun-lacks"


@dataclass(frozen=True)
class Repositories:
    """What a build must know about the repositories that were made for it."""

    # The checkout's folders from which they read their objects. An archive's have none.
    borrowed: list[Path]
    # git creates this file when it is asked for an object that is missing.
    missing_marker: Path


def restore_repositories(top: Path, tree: SourceTree, environ: Mapping[str, str]) -> Repositories:
    """Make `top`, which holds the project at its prefix, look like the checkout to git."""
    manifest = tree.manifest
    assert manifest.commit is not None
    assert manifest.history is not None

    environ = without_user_settings(environ)
    project = top / manifest.history.prefix
    repositories = Repositories(borrowed=[], missing_marker=top / ".git/cardrun-missing")

    for name in outer_rule_files(manifest.history.prefix):
        if name in manifest.history.outer_rules:
            (top / name).write_bytes(os.fsencode(manifest.history.outer_rules[name]))

    # Inner repositories come first, so that the outer ones find them complete.
    for path in sorted(manifest.submodules, reverse=True):
        if not (project / path).resolve().is_relative_to(top.resolve()):
            raise Unavailable(f"The submodule {path} lies outside the project. Pack it again.")

        submodule = manifest.submodules[path]
        git = Git(project / path, environ)
        _restore(git, submodule.commit, submodule.history, tree.objects[path], repositories)

    git = Git(top, environ)
    _restore(git, manifest.commit, manifest.history, tree.objects[""], repositories)
    _move_submodule_repositories(git, top / ".git")
    return repositories


def remove_unnoticed(
    project: Path, files: Iterable[str], submodules: Iterable[str], environ: Mapping[str, str]
) -> None:
    """Remove files from a restored project, so that git does not take that for an edit."""
    folders: set[str] = set()
    for file in files:
        (project / file).unlink()
        folders.update(parent_folders(file))

    for folder in sorted(folders - {"."}, reverse=True):
        if not os.listdir(project / folder):
            (project / folder).rmdir()

    for path in ("", *submodules):
        git = Git(project / path, without_user_settings(environ))
        removed = git.raw("ls-files", "-z", "--deleted")
        git.raw("update-index", "--assume-unchanged", "-z", "--stdin", stdin=removed)


def _move_submodule_repositories(git: Git, git_dir: Path) -> None:
    """Leave only a file `.git` in each submodule, as git does. Some backends ship all they find."""
    for name in submodule_commits(git):
        inner = Git(git.folder / name, git.environ)
        dot_git = inner.folder / ".git"
        if not dot_git.is_dir() or inner.folder.resolve() != git.folder.resolve() / name:
            continue

        inner_git_dir = git_dir / "modules" / name
        inner_git_dir.parent.mkdir(parents=True, exist_ok=True)
        dot_git.rename(inner_git_dir)
        dot_git.write_bytes(as_lines([f"gitdir: {os.path.relpath(inner_git_dir, inner.folder)}"]))

        inner.raw("config", "core.worktree", os.path.relpath(inner.folder, inner_git_dir))
        _move_submodule_repositories(inner, inner_git_dir)


def _restore(
    git: Git, commit: str, history: GitHistory, objects: Git | bytes, repositories: Repositories
) -> None:
    _init_repository(git, commit)
    _restore_settings(git, history)
    _restore_refs(git, commit, history)

    if isinstance(objects, Git):
        folders = object_folders(objects)
        alternates = as_lines(str(folder) for folder in folders)
        (git.folder / ".git/objects/info/alternates").write_bytes(alternates)
        repositories.borrowed.extend(folders)
        # Only a partial clone has such files.
        is_complete = not any(any(folder.glob("pack/*.promisor")) for folder in folders)
    else:
        git.raw("index-pack", "--stdin", stdin=objects)
        _store_files(git, history)
        is_complete = git.run("rev-list", "--objects", "--all", "--quiet").ok

    _restore_index(git, commit, history)
    if not is_complete:
        _mark_missing_objects(git, repositories.missing_marker)


def _init_repository(git: Git, commit: str) -> None:
    """Create an empty repository that uses the same kind of hash as `commit`."""
    options = ["--quiet", "--template="]
    if len(commit) == _SHA256_LENGTH:
        options.append("--object-format=sha256")

    git.folder.mkdir(parents=True, exist_ok=True)
    git.raw("init", *options)


def _restore_settings(git: Git, history: GitHistory) -> None:
    git.raw("config", "core.abbrev", str(history.abbrev))
    for name, value in history.settings.items():
        if CARRIED_SETTING.fullmatch(name):
            git.raw("config", "--", name, value)


def _restore_refs(git: Git, commit: str, history: GitHistory) -> None:
    refs = history.tags | history.refs
    if history.branch:
        refs[history.branch] = commit

    # One file for all refs is much faster to write than a file for each.
    packed = []
    for ref, target in sorted(refs.items()):
        if target.startswith(SYMBOLIC_REF):
            git.raw("symbolic-ref", "--", ref, target.removeprefix(SYMBOLIC_REF))
        else:
            packed.append(f"{target} {ref}")
    (git.folder / ".git/packed-refs").write_bytes(as_lines(packed))

    head = SYMBOLIC_REF + history.branch if history.branch else commit
    (git.folder / ".git/HEAD").write_bytes(as_lines([head]))
    if history.shallow:
        (git.folder / ".git/shallow").write_bytes(as_lines(history.shallow))


def _store_files(git: Git, history: GitHistory) -> None:
    """Turn the unpacked files into the blobs that the archive's pack leaves out."""
    attributes = git.folder / ".git/info/attributes"
    attributes.parent.mkdir(exist_ok=True)
    if not history.is_from_first_release:  # That release left out converted files as well.
        attributes.write_text(_NO_CONVERSION)

    git.raw("-c", "core.compression=0", "add", "--all", "--force")
    attributes.unlink(missing_ok=True)


def _restore_index(git: Git, commit: str, history: GitHistory) -> None:
    git.raw("read-tree", "HEAD")
    if history.is_from_first_release:
        present = [name for name in history.dirty if (git.folder / name).is_file()]
        git.raw("update-index", "--add", "-z", "--stdin", stdin=_as_names(present))
        _stand_in_for_submodules(git)
    elif history.staged:
        git.raw("update-index", "-z", "--index-info", stdin=_as_names(history.staged))

    # Files outside the project are missing and filters are not set up, yet neither is an edit.
    git.run("update-index", "-q", "--refresh")
    differing = git.names("diff-files", "-z", "--name-only", "--ignore-submodules=all")
    unedited = set(differing).difference(history.dirty)
    for name in submodule_commits(git).keys() - set(history.dirty):
        if history.is_from_first_release or not (git.folder / name / ".git").exists():
            unedited.add(name)
    git.raw("update-index", "--assume-unchanged", "-z", "--stdin", stdin=_as_names(unedited))

    _mark_edited_files(git.folder / ".git/index", len(commit))

    # Some version tools take any untracked file for an edit.
    if history.untracked_outside:
        (git.folder / "untracked-files-outside-the-project").touch()


def _mark_edited_files(index: Path, hash_length: int) -> None:
    """Give their entries a size that no file has. git then knows of the edits without opening them.

    Otherwise they would count as read by the build. git has no command that sets this.
    """
    checksum = hashlib.sha256 if hash_length == _SHA256_LENGTH else hashlib.sha1
    entries = index.read_bytes()[: -checksum().digest_size]
    entries = _ENTRY_WITHOUT_STATUS.sub(lambda entry: entry[1] + b"\xff" * 4, entries)
    index.write_bytes(entries + checksum(entries).digest())


def _stand_in_for_submodules(git: Git) -> None:
    """Let a build list a submodule's files and ask for its commit, though its history is lost."""
    for name, commit in submodule_commits(git).items():
        inner = Git(git.folder / name, git.environ)
        if inner.folder.is_dir():
            _init_repository(inner, commit)
            inner.raw("add", "--all", "--force")
            (inner.folder / ".git/HEAD").write_text(f"{commit}\n")


def _mark_missing_objects(git: Git, marker: Path) -> None:
    """Make git create `marker` when it misses an object, since many tools hide git's errors.

    git asks a promisor remote for such an object, and starts its `uploadpack` command to do so.
    """
    settings = {
        f"{_MISSING_REMOTE}.url": str(git.folder),
        f"{_MISSING_REMOTE}.promisor": "true",
        f"{_MISSING_REMOTE}.skipFetchAll": "true",
        f"{_MISSING_REMOTE}.uploadpack": f": > {shlex.quote(str(marker))}; false",
        "protocol.file.allow": "user",  # This is git's default.
    }
    for name, value in settings.items():
        git.raw("config", name, value)


def _as_names(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))
