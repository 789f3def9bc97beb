"""Telling whether files have changed: those that an install reads, and those that it leaves."""

import os
import re
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from cardrun.base.hashing import digest, sha256_of
from cardrun.guest.protocol import PACKAGE

# Tools keep their own state under these names, and no install reads it.
_SKIPPED_NAME = re.compile(
    r"\.(git|cardrun|nox|tox|coverage)|\.(pytest|mypy|ruff)_cache|__pycache__|.*\.egg-info"
)
_SETUPTOOLS_OUTPUT = re.compile(r"build/(lib|lib\.[^/]+|bdist\.[^/]+|temp\.[^/]+)")
# Outside the source, a path may lead to a wheelhouse or a data set. Above this size, its files are
# judged by their sizes and times. Above this count, it is taken to have changed.
_MAX_BYTES_TO_READ = 64 << 20
_MAX_FILES = 50_000
# This fingerprint equals none that another process has taken.
UNKNOWN = f"unknown-{uuid.uuid4().hex}"

# cardrun writes these into an environment for each run, and uv keeps its lock there.
_OWN_FILE = re.compile(rf"cardrun-[^/]+|\.lock|lib/[^/]+/site-packages/({PACKAGE}|zz_cardrun\.pth)")


def fingerprint(path: Path, source: Path) -> str:
    """A name for the content of a file or a folder. Links are followed.

    `source` is the copy of the project's source, whose files' times say nothing.
    """
    files = list(islice(_files_below(str(path), "", set()), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        return UNKNOWN

    total_size = sum(status.st_size for _, status in files)
    in_source = Path(os.path.realpath(path)).is_relative_to(source)
    if total_size > _MAX_BYTES_TO_READ and not in_source:
        return digest([(name, status.st_size, status.st_mtime_ns) for name, status in files])

    return digest([(name, _content_hash(path / name)) for name, _ in files])


def outside_links(source: Path, files: Sequence[str]) -> dict[str, str]:
    """The fingerprints of what the source's links lead to outside it. Its content id lacks them."""
    fingerprints = {}
    for file in files:
        path = os.path.join(source, file)
        if os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(source):
            fingerprints[file] = fingerprint(Path(path), source)
    return fingerprints


def snapshot(environment: Path) -> dict[str, int]:
    """A number for each file of a virtual environment, which changes if the file does.

    No file is read, so this is fast. A program can reset a file's mtime, but not its ctime.
    """
    states = {}
    folders = [""]
    for folder in folders:
        # This loop is the cost of every warm run, so it tests only a few names for being ours.
        may_hold_own_files = not folder or folder.endswith("/site-packages/")

        with _entries_of(os.path.join(environment, folder)) as entries:
            for entry in entries:
                name = folder + entry.name
                if may_hold_own_files and _OWN_FILE.fullmatch(name):
                    continue

                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    states[name] = status.st_ctime_ns + status.st_size
                elif entry.name != "__pycache__":
                    states[name] = 0  # Even an empty folder can be imported.
                    folders.append(f"{name}/")
    return states


@contextmanager
def _entries_of(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Scan by descriptor, so that the system need not walk the whole path again for each file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def _files_below(path: str, name: str, seen: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files at and below `path`, in a fixed order. `name` is what to call `path`."""
    try:
        status = os.stat(path)
        children = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else []
    except OSError:
        return  # An installer cannot read it either.

    if stat.S_ISREG(status.st_mode):
        yield name, status
        return

    # A link may lead back to a folder above it.
    real_path = os.path.realpath(path)
    if real_path in seen or (name and "pyvenv.cfg" in children):
        return
    seen.add(real_path)

    for child in children:
        child_name = os.path.join(name, child)
        if not _SKIPPED_NAME.fullmatch(child) and not _SETUPTOOLS_OUTPUT.fullmatch(child_name):
            yield from _files_below(os.path.join(path, child), child_name, seen)


def _content_hash(file: Path) -> str | None:
    try:
        return sha256_of(file)
    except OSError:
        return None
