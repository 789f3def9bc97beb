"""The sessions `archive` and `fetch`."""

from dataclasses import replace
from pathlib import Path

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.base.text import plural
from cardrun.base.tree import change_times
from cardrun.model.codec import dumps
from cardrun.model.keys import archive_key
from cardrun.model.manifests import (
    ARCHIVE_FILE,
    ARCHIVE_MANIFEST,
    ARCHIVE_SOURCE,
)
from cardrun.source.changes import find_changes
from cardrun.source.git import Git
from cardrun.source.ignored import ignored_beside_code
from cardrun.source.packs import pack_histories
from cardrun.source.tree import SourceTree, describe_tree
from cardrun.source.untracked import without_untracked
from cardrun.stage.checkout import checkout, default_base, list_project, pull_request_changes
from cardrun.stage.context import Context
from cardrun.store.pack import pack

_BYTES_PER_MIB = 1 << 20
_MAX_NAMED = 10


def archive(context: Context, base: str | None) -> str:
    """Pack the working tree into the store, and return the archive's URL."""
    console = context.console
    with context.state.lock("archive", console):
        file = make_empty(context.state.job("archive")) / ARCHIVE_FILE
        project = context.settings.project
        tree = pack_source(context, project, base, file, leaves_checkout=context.leaves_checkout)
        url = context.stores.own.put(archive_key(tree.manifest), file)

    say = console.say if context.shows_outputs else console.detail
    say(f"Packed {plural(len(tree.files), 'file')} as source {tree.manifest.content_id}.")
    if changes := tree.manifest.changes:
        say(f"Its merge base with {changes.base} is {changes.merge_base}.")
    context.output("archive_url", url)
    return url


def pack_source(
    context: Context, project: Path, base: str | None, to: Path, *, leaves_checkout: bool
) -> SourceTree:
    console = context.console
    git, listing = list_project(project, context.host.environ, console)
    if git and leaves_checkout:
        listing = without_untracked(listing, git, console)
    files = listing.files
    for path, why in list(listing.unfetched.items())[:_MAX_NAMED]:
        console.warn(f"The archive lacks the content of {path}. {why}")
    times_before = {file: listing.statuses[file].st_ctime_ns for file in files}

    if not base:
        changes = pull_request_changes(git, _implied_base(context, git), console)
    elif git:
        changes = find_changes(git, base)
    else:
        raise UsageError(f"--base needs a git repository, and {project} is none.")
    tree = describe_tree(project, listing, git, changes)
    tree = replace(tree, manifest=replace(tree.manifest, ignored=ignored_beside_code(tree)))

    pack(to, _members(tree, context.settings.limits.history_mib))
    if change_times(project, files) != times_before:
        raise Unavailable(f"Files in {project} changed while they were packed. Run it again.")
    return tree


def fetch(context: Context, url: str | None) -> None:
    """Download, verify and unpack an archive, and print its folder."""
    if not url:
        raise UsageError("Give the archive: cardrun run fetch -- --archive-url URL")

    with context.state.lock("fetch", context.console):
        tree = checkout(context, url, context.state.work("fetch") / "source")
        folder = context.state.fetched(tree.manifest.content_id)
        remove(folder)
        folder.parent.mkdir(exist_ok=True)
        tree.folder.rename(folder)

    context.console.say(str(folder))


def _implied_base(context: Context, git: Git | None) -> str | None:
    """The report of a workflow has no history, so the diff gate needs the changes recorded."""
    ci = context.ci
    if ci.target or not git or context.settings.coverage.diff_fail_under is None:
        return ci.target
    branch = git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
    return default_base(context.settings, ci, branch)


def _members(tree: SourceTree, history_mib: int) -> dict[str, Path | bytes]:
    members: dict[str, Path | bytes] = {ARCHIVE_MANIFEST: dumps(tree.manifest).encode()}
    for path, history in pack_histories(tree, history_mib * _BYTES_PER_MIB).items():
        members[tree.manifest.pack_names[path]] = history
    for file in tree.files:
        members[f"{ARCHIVE_SOURCE}/{file}"] = tree.folder / file
    return members
