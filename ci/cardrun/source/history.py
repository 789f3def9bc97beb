"""Reading the state of a checkout's git repositories, from which a build's are made.

Version tools and file finders differ too much to imitate, so the build gets real repositories.
`source.packs` carries their objects in an archive, and `source.restore` makes them.
"""

import os
import re
from pathlib import Path

from cardrun.base.text import redact
from cardrun.model.manifests import GitHistory, Submodule
from cardrun.source.git import Git, as_lines

# Only these git settings reach a build. Others may hold credentials, or name programs to run.
CARRIED_SETTING = re.compile(
    r"remote\..+\.(url|fetch)|branch\..+\.(remote|merge)|submodule\..+\.(url|active|ignore)"
)
SYMBOLIC_REF = "ref: "
SUBMODULE_MODE = "160000"


def read_history(git: Git) -> GitHistory:
    """Read the state of a repository that has a commit."""
    top = git.at_top()
    prefix = git.text("rev-parse", "--show-prefix")
    refs = _read_refs(top)
    dirty = _read_dirty_files(top)

    return GitHistory(
        prefix=prefix,
        branch=top.ask("symbolic-ref", "--quiet", "HEAD"),
        tags={ref: target for ref, target in refs.items() if ref.startswith("refs/tags/")},
        dirty=dirty,
        shallow=_read_shallow_commits(top),
        abbrev=len(top.text("rev-parse", "--short", "HEAD")),
        refs={ref: target for ref, target in refs.items() if not ref.startswith("refs/tags/")},
        staged=_read_staged_entries(top) if dirty else [],
        untracked_outside=_has_untracked_files_outside(top, prefix),
        settings=_read_settings(top),
        outer_rules=_read_outer_rules(top.folder, prefix),
    )


def read_submodules(git: Git) -> dict[str, Submodule]:
    """Read the checked-out submodules at any depth, by their paths from `git.folder`."""
    submodules = {}
    for name in submodule_commits(git):
        inner = Git(git.folder / name, git.environ)
        if inner.folder.is_symlink() or not (inner.folder / ".git").exists():
            continue

        commit = inner.ask("rev-parse", "--verify", "HEAD")
        if not commit:
            continue

        submodules[name] = Submodule(commit, read_history(inner))
        for inner_name, submodule in read_submodules(inner).items():
            submodules[f"{name}/{inner_name}"] = submodule
    return submodules


def submodule_commits(git: Git) -> dict[str, str]:
    """The commit that the index names for each submodule directly below `git.folder`."""
    commits = {}
    for entry in git.names("ls-files", "-z", "--stage"):
        if entry.startswith(SUBMODULE_MODE):
            fields, name = entry.split("\t", 1)
            _mode, commit, _stage = fields.split()
            commits[name] = commit
    return commits


def object_folders(git: Git) -> list[Path]:
    """The folder with a repository's objects, and then those from which it borrows more."""
    folders = [git.folder / git.text("rev-parse", "--git-path", "objects")]
    for line in git.text("count-objects", "--verbose").splitlines():
        if line.startswith("alternate: "):
            folders.append(git.folder / line.removeprefix("alternate: "))
    return [folder.resolve() for folder in folders]


def outer_rule_files(prefix: str) -> list[str]:
    """The files above a project that may say what is ignored, exported or a submodule in it."""
    names = [".gitmodules"] if prefix else []
    for folder in Path(prefix).parents:
        names += [str(folder / ".gitignore"), str(folder / ".gitattributes")]
    return names


def _read_outer_rules(top: Path, prefix: str) -> dict[str, str]:
    names = [name for name in outer_rule_files(prefix) if (top / name).is_file()]
    return {name: os.fsdecode((top / name).read_bytes()) for name in names}


def _read_refs(git: Git) -> dict[str, str]:
    refs = {}
    for line in git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)").split("\n"):
        if line:
            ref, object_id, target = line.split(" ")
            refs[ref] = SYMBOLIC_REF + target if target else object_id

    return _without_private_refs(git, refs)


def _without_private_refs(git: Git, refs: dict[str, str]) -> dict[str, str]:
    """Keep the refs that lead to what HEAD or a remote's branch reaches. Others were not pushed."""
    own = [ref for ref in refs if not ref.startswith("refs/remotes/")]
    commits = git.raw(
        "cat-file", "--batch-check", stdin=as_lines(f"{ref}^{{commit}}" for ref in own)
    )
    commit_of = {}
    for ref, answer in zip(own, commits.splitlines(), strict=True):
        object_id, kind, *_ = answer.split()
        if kind == b"commit":
            commit_of[ref] = object_id

    tips = b"".join(commit + b"\n" for commit in commit_of.values())
    private = set(git.raw("rev-list", "--stdin", "--not", "HEAD", "--remotes", stdin=tips).split())
    dropped = {ref for ref in own if ref not in commit_of or commit_of[ref] in private}
    return {ref: target for ref, target in refs.items() if ref not in dropped}


def _read_dirty_files(git: Git) -> list[str]:
    entries = git.names("status", "-z", "--porcelain", "--untracked-files=no", "--no-renames")
    # Two letters of status and a space come before each name.
    return [entry[3:] for entry in entries]


def _read_staged_entries(git: Git) -> list[str]:
    words = git.names("diff-index", "-z", "--cached", "--no-renames", "HEAD", "--")

    entries = []
    for fields, name in zip(words[::2], words[1::2], strict=True):
        _old_mode, mode, _old_id, object_id, status = fields.split()
        is_in_conflict = status == "U"
        if not is_in_conflict:
            entries.append(f"{mode} {object_id}\t{name}")
    return entries


def _has_untracked_files_outside(git: Git, prefix: str) -> bool:
    if not prefix:
        return False

    options = ["--others", "--exclude-standard", "--directory", "--no-empty-directory"]
    return any(not name.startswith(prefix) for name in git.names("ls-files", "-z", *options))


def _read_settings(git: Git) -> dict[str, str]:
    settings = {}
    for entry in git.names("config", "-z", "--local", "--list"):
        name, _, value = entry.partition("\n")
        if CARRIED_SETTING.fullmatch(name):
            settings[name] = redact(value)
    return settings


def _read_shallow_commits(git: Git) -> list[str]:
    path = git.folder / git.text("rev-parse", "--git-path", "shallow")
    if not path.is_file():
        return []
    return path.read_text().split()
