"""Telling whether files have changed: those that an install reads, and those that it leaves."""

import os
import re
import stat
import uuid
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cardrun.base.hashing import digest, sha256_of
from cardrun.base.litter import TOOL_NAMES
from cardrun.base.tree import walk
from cardrun.guest.protocol import PACKAGE

_SETUPTOOLS_OUTPUT = re.compile(r"(build/(lib|(lib|bdist|temp)\.[^/]+)|.*\.egg-info)/")
# Outside the source, a path may lead to a wheelhouse or a data set. Above this size, its files are
# judged by their sizes and times. Above this count, it is taken to have changed.
_MAX_BYTES_TO_READ = 64 << 20
_MAX_FILES = 50_000
# This fingerprint equals none that another process has taken.
UNKNOWN = f"unknown-{uuid.uuid4().hex}"

# cardrun writes these into an environment for each run, and uv keeps its lock there.
_OWN_NAMES = {".lock", PACKAGE, "zz_cardrun.pth", "__pycache__"}


def fingerprint(path: Path, source: Path) -> str:
    """A name for the content of a file or a folder. Links are followed.

    `source` is the copy of the project's source, whose files' times say nothing.
    """
    files = list(islice(_files_at(path), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        return UNKNOWN

    total_size = sum(status.st_size for _, status in files)
    in_source = Path(os.path.realpath(path)).is_relative_to(source)
    if total_size > _MAX_BYTES_TO_READ and not in_source:
        return digest([(name, status.st_size, status.st_mtime_ns) for name, status in files])

    return digest([(name, _content_hash(path / name)) for name, _ in files])


def snapshot(environment: Path) -> dict[str, int]:
    """A number for each file of a virtual environment, which changes if the file does.

    No file is read, so this is fast. A program can reset a file's mtime, but not its ctime.
    """
    own_names = _OWN_NAMES | {file.name for file in environment.glob("cardrun-*")}
    files = walk(environment, skip_names=own_names)
    return {name: status.st_ctime_ns + status.st_size for name, status in files}


def _files_at(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files at and below `path`, in a fixed order."""
    if os.path.isfile(path):
        yield "", path.stat()
    elif os.access(path, os.R_OK):
        for name, status in walk(
            path, skip_names=TOOL_NAMES, skip_folder=_is_no_source, follow_links=True
        ):
            if stat.S_ISREG(status.st_mode) and not _SETUPTOOLS_OUTPUT.match(name):
                yield name, status


def _is_no_source(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or not os.access(folder, os.R_OK)


def _content_hash(file: Path) -> str | None:
    try:
        return sha256_of(file)
    except OSError:
        return None
