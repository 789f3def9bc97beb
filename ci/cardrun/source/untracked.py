"""Keeping the files that git does not track in the checkout, since one may hold a secret."""

import hashlib
import posixpath
import shlex
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.base.text import first_few
from cardrun.source.files import Listing
from cardrun.source.git import Git
from cardrun.source.tree import SourceTree, untracked_files

# Without such a file, a run might pass that would fail with it.
_CODE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".pxd"),
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".xpu", ".rs"),
)
_MAX_NAMED = 20


def without_untracked(listing: Listing, git: Git, console: Console) -> Listing:
    """The files for an archive that leaves the checkout."""
    untracked = untracked_files(git, listing.files)
    if code := [file for file in untracked if _is_code(file)]:
        raise _refusal("The archive leaves this checkout, and would lack", code)

    if untracked:
        console.warn(
            "The archive leaves this checkout, so it lacks the files that git does not track: "
            f"{first_few(untracked, _MAX_NAMED)}. To include one, run: git add -N FILE"
        )
    return replace(listing, files=sorted(set(listing.files).difference(untracked)))


def _is_code(file: str) -> bool:
    """pytest takes files such as test_guide.txt for doctests."""
    return file.endswith(_CODE_SUFFIXES) or PurePosixPath(file).match("test*.txt")


def check_ships_no_untracked(wheel: Path, tree: SourceTree) -> None:
    """Call this before a wheel leaves the checkout."""
    file_by_content = {}
    for file in set(tree.manifest.untracked).intersection(tree.files):
        file_by_content[posixpath.basename(file), tree.fingerprints[file][1:]] = file
    names = {name for name, _ in file_by_content}
    if not names or not zipfile.is_zipfile(wheel):
        return

    shipped = set()
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = posixpath.basename(member.filename)
            if name in names and member.file_size:
                checksum = hashlib.sha256(archive.read(member)).hexdigest()
                shipped.add(file_by_content.get((name, checksum)))

    if files := sorted(filter(None, shipped)):
        wheel.unlink()
        raise _refusal("The wheel leaves this checkout, and would publish", files)


def check_packs_no_untracked(artifacts: Path, build_dir: str, tree: SourceTree) -> None:
    """The same for a build's artifacts."""
    if not tree.manifest.untracked:
        return

    with tarfile.open(artifacts) as tar:
        packed = {posixpath.normpath(f"{build_dir}/{name}") for name in tar.getnames()}
    if files := sorted(packed.intersection(tree.manifest.untracked)):
        artifacts.unlink()
        raise _refusal("The artifacts leave this checkout, and would publish", files)


def _refusal(what_would_happen: str, files: Sequence[str]) -> UsageError:
    return UsageError(
        f"{what_would_happen} files that git does not track: {first_few(files, _MAX_NAMED)}. Name "
        f"them in .gitignore, or run: git add -N {shlex.join(files[:_MAX_NAMED])}"
    )
