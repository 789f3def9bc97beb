"""The files that a job's tests have updated in its copy of the source, such as snapshots."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from cardrun.base.console import Console
from cardrun.base.files import parent_folders
from cardrun.base.hashing import sha256_of
from cardrun.base.litter import is_litter
from cardrun.base.text import first_few
from cardrun.model.codec import dumps
from cardrun.source.files import is_disposable
from cardrun.source.git import Git, find_git
from cardrun.source.tree import SourceTree

UPDATES_FILE = "updates.json"
_MAX_NAMED = 10


@dataclass(frozen=True)
class Updates:
    """What `cardrun apply-updates` reads. It lies beside the copy."""

    FORMAT: ClassVar[int] = 1

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The fingerprints from before the run. A file that the checkout has otherwise must stay.
    originals: dict[str, str] = field(default_factory=dict)


def report_updates(
    job_name: str,
    tree: SourceTree,
    changed: Collection[str],
    checkout: Path,
    console: Console,
    *,
    environ: Mapping[str, str],
) -> None:
    """Name the files that have changed and differ from the checkout, and record them."""
    names = sorted(name for name in changed if not name.endswith("/"))
    after = {name for name in names if _is_there(tree.folder / name)}
    if not names:
        return

    source_files = set(tree.files)
    new_files = [name for name in names if name not in source_files and name in after]
    wanted = source_files | _worth_keeping(new_files, tree.folder, find_git(checkout, environ))

    written = []
    removed = []
    for name in names:
        if name in wanted and name not in after:
            removed.append(name)
        elif name in wanted:
            # A shipped file is a link to the installed one.
            in_copy = tree.folder / name
            if name in source_files and name not in tree.links:
                in_copy = in_copy.resolve()
            if _differs(in_copy, checkout / name):
                written.append(name)
    if not written and not removed:
        return

    originals = {name: tree.fingerprints[name] for name in source_files & {*written, *removed}}
    updates = Updates(written, removed, originals)
    (tree.folder.parent / UPDATES_FILE).write_text(dumps(updates))

    shown = [*written, *[f"{name} (removed)" for name in removed]]
    console.say(
        f"Changed in the job's copy of the source, {tree.folder}: {first_few(shown, _MAX_NAMED)}\n"
        f"To bring that into the checkout: cardrun apply-updates {job_name}"
    )


def _worth_keeping(new_files: Collection[str], copy: Path, git: Git | None) -> set[str]:
    """Litter and all that git would ignore are no updates. Tools' caches ignore themselves."""
    folders = {folder for name in new_files for folder in parent_folders(name)} - {"."}
    disposable = {folder for folder in folders if is_disposable(copy / folder)}
    files = {name for name in new_files if disposable.isdisjoint(parent_folders(name))}
    files = {name for name in files if not is_litter(name)}

    if files and git:
        names = os.fsencode("".join(f"{name}\0" for name in files))
        ignored = git.run("check-ignore", "-z", "--stdin", stdin=names).stdout
        files.difference_update(os.fsdecode(ignored).split("\0"))
    return files


def _is_there(file: Path) -> bool:
    return file.is_symlink() or (file.exists() and not file.is_dir())


def _differs(in_copy: Path, in_checkout: Path) -> bool:
    if in_copy.is_symlink() or not in_copy.is_file():
        return False
    return not in_checkout.is_file() or sha256_of(in_copy) != sha256_of(in_checkout)
