"""Carrying enough of a repository that a build takes the same version from git as in the checkout.

Version tools differ too much to imitate, so the build gets a real repository. It has the commits,
the tags and HEAD's trees, but no earlier file contents, no remotes and no configuration.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from cardrun.model.manifests import History
from cardrun.source.git import Git


def read_history(git: Git) -> History:
    """The state of a repository that has a commit."""
    top = Git(Path(git.text("rev-parse", "--show-toplevel")), git.environ)
    tags = top.text(
        "for-each-ref", "--merged=HEAD", "--format=%(refname) %(objectname)", "refs/tags"
    )
    status = top.names("status", "-z", "--porcelain", "--untracked-files=no", "--no-renames")
    shallow = top.folder / top.text("rev-parse", "--git-path", "shallow")
    return History(
        prefix=git.text("rev-parse", "--show-prefix"),
        branch=top.ask("symbolic-ref", "--quiet", "HEAD"),
        tags=dict(line.split(" ") for line in tags.splitlines()),
        dirty=[entry[3:] for entry in status],
        shallow=shallow.read_text().split() if shallow.is_file() else [],
        abbrev=len(top.text("rev-parse", "--short", "HEAD")),
    )


def pack_history(git: Git, commit: str, history: History) -> bytes:
    """The objects that `restore_history` needs, as a git pack."""
    objects = git.text("rev-list", commit).split()
    objects += [git.text("rev-parse", f"{commit}^{{tree}}"), *history.tags.values()]
    dirty = {name for name in history.dirty if name.startswith(history.prefix)}
    for entry in git.names("ls-tree", "-z", "-r", "-t", "--full-tree", commit):
        fields, name = entry.split("\t", 1)
        _, kind, object_id = fields.split()
        if kind == "tree" or (kind == "blob" and name in dirty):
            objects.append(object_id)
    listing = "".join(f"{each}\n" for each in objects).encode()
    return git.raw("pack-objects", "--quiet", "--stdout", "--window=0", stdin=listing)


def restore_history(git: Git, commit: str, history: History, pack: bytes) -> None:
    """Make `git.folder`, which holds the project at its prefix, look like the checkout to git."""
    hash_kind = ["--object-format=sha256"] if len(commit) == 64 else []
    git.raw("init", "--quiet", "--template=", *hash_kind)
    git.raw("config", "core.abbrev", str(history.abbrev))
    git.raw("config", "core.compression", "0")
    if history.shallow:
        (git.folder / ".git/shallow").write_text("".join(f"{each}\n" for each in history.shallow))
    git.raw("index-pack", "--stdin", stdin=pack)
    refs = history.tags | ({history.branch: commit} if history.branch else {})
    updates = "".join(f"update {ref} {target}\n" for ref, target in refs.items())
    git.raw("update-ref", "--stdin", stdin=os.fsencode(updates))
    if history.branch:
        git.raw("symbolic-ref", "HEAD", history.branch)
    else:
        git.raw("update-ref", "--no-deref", "HEAD", commit)
    # File finders that call `git archive` need the contents, which the unpacked files supply.
    git.raw("add", "--all", "--force")
    git.raw("read-tree", "HEAD")
    present = {name for name in history.dirty if (git.folder / name).is_file()}
    _update_index(git, "--add", present)
    _update_index(git, "--force-remove", set(history.dirty) - present)
    # Files outside the project are missing and filters are not set up, yet neither is a change.
    _update_index(git, "--assume-unchanged", git.names("ls-files", "-z"))
    # Build scripts update submodules and ask for their commits. Both need only a HEAD.
    for entry in git.names("ls-files", "-z", "--stage"):
        fields, name = entry.split("\t", 1)
        if fields.startswith("160000") and (git.folder / name).is_dir():
            Git(git.folder / name, git.environ).raw("init", "--quiet", "--template=", *hash_kind)
            (git.folder / name / ".git/HEAD").write_text(f"{fields.split()[1]}\n")


def _update_index(git: Git, action: str, names: Iterable[str]) -> None:
    listing = os.fsencode("".join(f"{name}\0" for name in names))
    git.raw("update-index", action, "-z", "--stdin", stdin=listing)
