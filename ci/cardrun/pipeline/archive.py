"""The source: packing it, fetching it, and making a copy for a stage to work in."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.base.hashing import digest
from cardrun.base.text import plural, redact
from cardrun.model.codec import dumps, loads
from cardrun.model.manifests import ARCHIVE_FILE, Changes, Manifest
from cardrun.pipeline.context import Context
from cardrun.source.changes import find_changes
from cardrun.source.files import all_files, content_id, project_files
from cardrun.source.git import Git, find_git
from cardrun.source.history import pack_history, read_history
from cardrun.store import download
from cardrun.store.pack import pack
from cardrun.store.unpack import unpack

MANIFEST, HISTORY, TOP = "cardrun-manifest.json", "cardrun-history.pack", "source"


@dataclass(frozen=True)
class Tree:
    folder: Path
    files: Sequence[str]
    manifest: Manifest
    history_pack: Callable[[], bytes]


def archive(context: Context, base: str | None) -> str:
    project = context.settings.project
    git, files = list_project(context, project)
    before = _stamps(project, files)
    tree = _describe(project, files, git, _changes(context, git, base))
    manifest = tree.manifest
    members: dict[str, Path | bytes] = {MANIFEST: dumps(manifest).encode()}
    if manifest.history:
        members[HISTORY] = tree.history_pack()
    with context.state.lock("archive", context.console):
        packed = make_empty(context.state.job("archive")) / ARCHIVE_FILE
        pack(packed, members | {f"{TOP}/{name}": project / name for name in files})
        if _stamps(project, files) != before:
            raise Unavailable(f"Files in {project} changed while they were packed. Run it again.")
        key = f"archives/{manifest.content_id}/{digest(manifest)}/{packed.name}"
        url = context.stores.own.put(key, packed)
    context.console.say(f"Packed {plural(len(files), 'file')} as source {manifest.content_id}.")
    if changes := manifest.changes:
        context.console.say(f"Its merge base with {changes.base} is {changes.merge_base}.")
    context.output("archive_url", url)
    return url


def fetch(context: Context, url: str | None) -> None:
    if not url:
        raise UsageError("Give the archive: nox -s fetch -- --archive-url URL")
    with context.state.lock("fetch", context.console):
        tree = checkout(context, url, context.state.work("fetch") / "source")
        remove(kept := context.state.fetched(tree.manifest.content_id))
        kept.parent.mkdir(exist_ok=True)
        context.console.say(str(tree.folder.rename(kept)))


def checkout(context: Context, url: str | None, to: Path) -> Tree:
    """Put the source into `to`: the archive at `url`, or else what an archive would hold."""
    folder = download.local_path(url) if url else context.settings.project
    if url and not (folder and folder.is_dir()):
        return _unpacked(context, url, to)
    assert folder
    git, files = list_project(context, folder.resolve())
    copy_files(folder, files, to)
    # The id is that of the copy, so it holds whatever is edited meanwhile.
    return _describe(to, files, git, _changes(context, git, None))


def list_project(context: Context, folder: Path) -> tuple[Git | None, list[str]]:
    git = find_git(folder, context.host.environ)
    if not (files := project_files(folder, git, context.console.warn)):
        raise UsageError(f"{folder} holds no files to work on. Check the setting 'project'.")
    return git, files


def copy_files(folder: Path, files: Sequence[str], to: Path) -> None:
    make_empty(to)
    for parent in {os.path.dirname(name) for name in files}:
        (to / parent).mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copy2(os.path.join(folder, name), os.path.join(to, name), follow_symlinks=False)


def strip_byte_order_mark(folder: Path) -> None:
    """We read a pyproject.toml that has one, but build backends, uv and pytest may not."""
    file = folder / "pyproject.toml"
    if file.is_file() and (raw := file.read_bytes()).startswith(codecs.BOM_UTF8):
        file.unlink()
        file.write_bytes(raw.removeprefix(codecs.BOM_UTF8))


def _stamps(folder: Path, files: Sequence[str]) -> list[int]:
    return [os.lstat(os.path.join(folder, name)).st_ctime_ns for name in files]


def _changes(context: Context, git: Git | None, base: str | None) -> Changes | None:
    if base and not git:
        raise UsageError(f"--base needs a git repository, and {context.settings.project} is none.")
    if base and git:
        return find_changes(git, base)
    if git and context.ci.target:
        try:
            return find_changes(git, context.ci.target, remote_first=True)
        except Unavailable as error:
            context.console.warn(f"The changed lines are not recorded. {error}")
    return None


def _describe(folder: Path, files: Sequence[str], git: Git | None, changes: Changes | None) -> Tree:
    manifest = Manifest(content_id(folder, files), changes=changes)
    if not git or not (commit := git.ask("rev-parse", "--verify", "HEAD")):
        return Tree(folder, files, manifest, bytes)
    history = read_history(git)
    committed = int(git.text("rev-list", "--max-count=1", "--timestamp", commit).split()[0])
    manifest = replace(manifest, commit=commit, history=history, committed=committed)
    return Tree(folder, files, manifest, lambda: pack_history(git, commit, history))


def _unpacked(context: Context, url: str, to: Path) -> Tree:
    remove(to)
    to.parent.mkdir(parents=True, exist_ok=True)
    limits = context.settings.limits
    with tempfile.TemporaryDirectory(dir=to.parent) as scratch:
        file = context.downloader.fetch(url, Path(scratch, "download"), "source archive")
        outer = make_empty(Path(scratch, "unpacked"))
        try:
            unpack(file, outer, limits)
            ours = (outer / MANIFEST).is_file() and not (outer / TOP).is_symlink()
            (outer / TOP if ours else _top_folder(context, outer)).rename(to)
        except (Unavailable, OSError) as cause:
            raise Unavailable(f"{redact(url)} cannot be unpacked: {cause}.") from None
        files = all_files(to)
        if not ours:
            git = Git(to, context.host.environ) if (to / ".git").is_dir() else None
            return _describe(to, files, git, _changes(context, git, None))
        manifest = loads(
            Manifest, (outer / MANIFEST).read_bytes(), f"The manifest of {redact(url)}"
        )
        history = (outer / HISTORY).read_bytes() if manifest.history else b""
    if content_id(to, files) != manifest.content_id:
        raise Unavailable(f"The files in {redact(url)} do not match its manifest. Pack it again.")
    return Tree(to, files, manifest, lambda: history)


def _top_folder(context: Context, outer: Path) -> Path:
    entries = [p for p in outer.iterdir() if p.name != "__MACOSX" and not p.name.startswith("._")]
    if not entries:
        raise Unavailable("it holds no files")
    if len(entries) > 1 or entries[0].is_symlink() or not entries[0].is_dir():
        return outer
    # A project that is nothing but its build folder only looks as if it had a top folder.
    build_dir = context.settings.of().build_dir
    bare = (outer / build_dir).is_dir() and not (entries[0] / build_dir).is_dir()
    return outer if bare else entries[0]
