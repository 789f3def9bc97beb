"""Choosing and packing the git objects that an archive carries."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cardrun.model.manifests import GitHistory, Submodule
from cardrun.source.git import Git, as_lines
from cardrun.source.history import SUBMODULE_MODE, SYMBOLIC_REF
from cardrun.source.tree import SourceTree

_BYTES_PER_KIB = 1024
_DELETED_MODE = "000000"


@dataclass(frozen=True)
class _PackedObject:
    """A file or folder of a commit."""

    kind: str
    object_id: str
    name: str


def pack_histories(tree: SourceTree, limit: int) -> dict[str, bytes]:
    """Pack each repository, under its key in `tree.objects`.

    They share the limit, and the project's own is served first.
    """
    manifest = tree.manifest
    if not manifest.commit or not manifest.history:
        return {}

    repositories = {"": Submodule(manifest.commit, manifest.history), **manifest.submodules}
    packs = {}
    for path, repository in repositories.items():
        git = tree.objects[path]
        assert isinstance(git, Git)

        prefix = f"{path}/" if path else ""
        files = [file.removeprefix(prefix) for file in tree.files if file.startswith(prefix)]
        packs[path] = _pack_history(git, repository.commit, repository.history, files, limit)
        limit -= len(packs[path])
    return packs


def _pack_history(
    git: Git, commit: str, history: GitHistory, files: Collection[str], limit: int
) -> bytes:
    """Make a git pack of the whole history, or of its outline if that exceeds `limit` bytes.

    The outline is the commits, the tags and the trees of `commit`. Neither kind of pack repeats
    the content of `files`, which the archive has anyway. Their paths start at the project.
    """
    # With replacements in force, git would list other objects than those that are stored.
    top = Git(git.at_top().folder, {**git.environ, "GIT_NO_REPLACE_OBJECTS": "1"})
    entries = _list_entries(top, commit)
    archived = {history.prefix + file for file in files}
    supplied = _supplied_blobs(top, entries, archived.difference(history.dirty))

    targets = [commit, *history.tags.values(), *history.refs.values()]
    tips = [target for target in targets if not target.startswith(SYMBOLIC_REF)]
    staged = _staged_blobs(history)

    # This estimate spares a large repository the walk through all of its objects.
    if _stored_bytes(top) - sum(supplied.values()) <= limit:
        whole = [object_id for object_id in _reachable(top, tips) if object_id not in supplied]
        pack = _pack(top, whole + staged)
        if len(pack) <= limit:
            return pack

    outline = _reachable(top, tips, "--filter=tree:0")
    outline.append(top.text("rev-parse", f"{commit}^{{tree}}"))

    edited = {name for name in history.dirty if name.startswith(history.prefix)}
    for entry in entries:
        is_in_project = entry.name in archived or entry.name in edited
        lacks_content = entry.kind == "blob" and is_in_project and entry.object_id not in supplied
        if entry.kind == "tree" or lacks_content:
            outline.append(entry.object_id)
    return _pack(top, outline + staged)


def _list_entries(git: Git, commit: str) -> list[_PackedObject]:
    entries = []
    for line in git.names("ls-tree", "-z", "-r", "-t", commit):
        fields, name = line.split("\t", 1)
        _mode, kind, object_id = fields.split()
        entries.append(_PackedObject(kind, object_id, name))
    return entries


def _supplied_blobs(git: Git, entries: list[_PackedObject], unedited: set[str]) -> dict[str, int]:
    """The size of each blob whose content one of the unedited files has, by its id."""
    blobs = [entry for entry in entries if entry.kind == "blob" and entry.name in unedited]
    ids = as_lines(blob.object_id for blob in blobs)
    sizes = git.raw("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=ids).splitlines()

    # A file that git converts, for Git LFS or for its line ends, has another size than its blob.
    supplied = {}
    for blob, blob_size in zip(blobs, sizes, strict=True):
        size = os.lstat(f"{git.folder}/{blob.name}").st_size
        if blob_size == b"%d" % size:
            supplied[blob.object_id] = size
    return supplied


def _staged_blobs(history: GitHistory) -> list[str]:
    blobs = []
    for entry in history.staged or []:
        mode, object_id = entry.split("\t", 1)[0].split()
        if mode not in (_DELETED_MODE, SUBMODULE_MODE):
            blobs.append(object_id)
    return blobs


def _stored_bytes(git: Git) -> int:
    lines = git.text("count-objects", "--verbose").splitlines()
    counts = dict(line.split(": ", 1) for line in lines)
    return (int(counts["size"]) + int(counts["size-pack"])) * _BYTES_PER_KIB


def _reachable(git: Git, tips: list[str], *filters: str) -> list[str]:
    # A partial clone must not download the objects that it lacks.
    options = ["--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing"]
    listing = git.raw("rev-list", *options, *filters, "--stdin", stdin=as_lines(tips))
    return listing.decode().split()


def _pack(git: Git, object_ids: Iterable[str]) -> bytes:
    options = ["--quiet", "--stdout", "--window=0", "--compression=1"]
    return git.raw("pack-objects", *options, stdin=as_lines(object_ids))
