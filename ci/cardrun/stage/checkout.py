"""Giving a stage its own copy of the source, from the working tree or from an archive."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.base.text import redact
from cardrun.config.schema import Settings
from cardrun.model.codec import loads
from cardrun.model.manifests import (
    ARCHIVE_MANIFEST,
    ARCHIVE_SOURCE,
    Changes,
    Manifest,
)
from cardrun.services.detect import CiRun
from cardrun.source.changes import find_changes
from cardrun.source.files import (
    Listing,
    all_files,
    fingerprint_files,
    id_of,
    project_files,
    stat_files,
)
from cardrun.source.git import Git, find_git
from cardrun.source.lfs import find_pointers
from cardrun.source.mirror import Mirror
from cardrun.source.subset import files_reached_from
from cardrun.source.tree import SourceTree, copy_files, describe_tree
from cardrun.stage.apart import OtherCommit, names_other_commit
from cardrun.stage.context import Context
from cardrun.store.download import Downloader, local_path
from cardrun.store.unpack import unpack


def checkout(context: Context, url: str | None, to: Path, *, in_place: bool = False) -> SourceTree:
    """Put the source into `to`: the archive or folder at `url`, or else the working tree.

    With `in_place`, the files that an earlier call has put there are not copied again.
    """
    tree = _copy_source(context, url, to, in_place=in_place)
    commit = tree.manifest.commit
    if commit and names_other_commit(context.ci, commit):
        # The project may be a submodule of the repository whose commit the service names.
        git = find_git(context.settings.root, context.host.environ)
        folders = git.ask("ls-tree", "-r", "-d", "--full-tree", "HEAD") if git else None
        if f"commit {commit}" not in (folders or ""):
            raise OtherCommit(commit)
    return tree


def _copy_source(context: Context, url: str | None, to: Path, *, in_place: bool) -> SourceTree:
    environ = context.host.environ
    folder = local_path(url) if url else context.settings.project
    fingerprints = None

    if folder and folder.is_dir():
        git, listing = list_project(folder.resolve(), environ, context.console)
        if in_place:
            fingerprints = Mirror(to).update(folder, listing.statuses)
        else:
            copy_files(folder, listing.files, to)
    else:
        assert url is not None
        Mirror(to).discard()
        tree = _unpack_archive(url, to, context.downloader, context.settings.of().build_dir)
        files = list(tree.files) if tree else all_files(to)
        listing = Listing(files, find_pointers(str(to), stat_files(to, files)))
        if tree:
            unfetched = tree.manifest.unfetched | listing.unfetched
            return replace(tree, manifest=replace(tree.manifest, unfetched=unfetched))
        git = Git(to, environ) if (to / ".git").is_dir() else None

    # The copy is described and not the original, which may be edited meanwhile.
    changes = pull_request_changes(git, context.ci.target, context.console)
    tree = describe_tree(to, listing, git, changes, fingerprints)
    if in_place and tree.links:
        # The source's own links must end at its own files.
        Mirror(to).restore_files(files_reached_from(tree, sorted(tree.links)))
    return tree


def list_project(
    folder: Path, environ: Mapping[str, str], console: Console
) -> tuple[Git | None, Listing]:
    """A project's repository, if it has one, and the files that an archive of it would hold."""
    git = find_git(folder, environ)
    listing = project_files(folder, git, console.warn)
    if not listing.files:
        raise UsageError(f"{folder} holds no files to work on. Check the setting 'project'.")
    return git, listing


def default_base(settings: Settings, ci: CiRun, own_branch: str | None) -> str:
    """What the diff gate compares with outside a pull request. `own_branch` is the checkout's."""
    branch = ci.branch or own_branch
    patterns = [name for name in settings.workflow.branches if name.strip("*")]
    if branch and any(fnmatchcase(branch, pattern) for pattern in patterns):
        # At a desk, that is what has been pushed. A service has the very commit that was pushed.
        return "HEAD" if ci.service else branch
    return next((name for name in patterns if "*" not in name), "main")


def pull_request_changes(git: Git | None, target: str | None, console: Console) -> Changes | None:
    """The lines that a pull request changes. `target` is the branch to merge it into."""
    if not git or not target:
        return None

    try:
        return find_changes(git, target, remote_first=True)
    except Unavailable as error:
        console.warn(f"The changed lines are not recorded. {error}")
        return None


def _unpack_archive(
    url: str, to: Path, downloader: Downloader, build_dir: str
) -> SourceTree | None:
    """Unpack the source into `to`. The result is None if it is not an archive of cardrun's."""
    remove(to)
    to.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=to.parent) as scratch:
        file = downloader.fetch(url, Path(scratch, "download"), "source archive")
        unpacked = make_empty(Path(scratch, "unpacked"))
        source = unpacked / ARCHIVE_SOURCE

        try:
            unpack(file, unpacked, downloader.access.limits)
            has_manifest = (unpacked / ARCHIVE_MANIFEST).is_file() and not source.is_symlink()
            if not has_manifest:
                source = _top_folder(unpacked, build_dir)
            source.rename(to)
        except (Unavailable, OSError) as error:
            raise Unavailable(f"{redact(url)} cannot be unpacked: {error}.") from error

        if not has_manifest:
            return None

        text = (unpacked / ARCHIVE_MANIFEST).read_bytes()
        manifest = loads(Manifest, text, f"The manifest of {redact(url)}")
        packs = {path: (unpacked / name).read_bytes() for path, name in manifest.pack_names.items()}

    files = all_files(to)
    fingerprints = fingerprint_files(to, files)
    if id_of(fingerprints) != manifest.content_id:
        raise Unavailable(f"The files in {redact(url)} do not match its manifest. Pack it again.")
    return SourceTree(to, files, manifest, packs, fingerprints)


def _top_folder(unpacked: Path, build_dir: str) -> Path:
    """The project's folder in an ordinary archive, which may or may not have a top folder."""
    entries = [path for path in unpacked.iterdir() if not _is_macos_metadata(path.name)]
    if not entries:
        raise Unavailable("it holds no files")

    only_entry = entries[0]
    if len(entries) > 1 or only_entry.is_symlink() or not only_entry.is_dir():
        return unpacked

    # A project that is nothing but its build folder only looks as if it had a top folder.
    if (unpacked / build_dir).is_dir() and not (only_entry / build_dir).is_dir():
        return unpacked
    return only_entry


def _is_macos_metadata(name: str) -> bool:
    return name == "__MACOSX" or name.startswith("._")
