"""Telling whether files have changed: those that an install reads, and those that it leaves."""

import os
import re
import stat
import uuid
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from cardrun.base.hashing import digest, sha256_of
from cardrun.base.litter import TOOL_NAMES
from cardrun.base.tree import walk
from cardrun.guest.protocol import PACKAGE

_SETUPTOOLS_OUTPUT = re.compile(r"(build/(lib|(lib|bdist|temp)\.[^/]+)|.*\.egg-info)/")
# A path may lead to a model or an SDK. Above this size, files are judged by their sizes and times.
# Above this count, it is taken to have changed.
_MAX_BYTES_TO_READ = 8 << 20
_MAX_FILES = 500_000
# This fingerprint equals none that another process has taken.
UNKNOWN = f"unknown-{uuid.uuid4().hex}"

# cardrun writes these into an environment for each run, and uv keeps its lock there.
_OWN_NAMES = {".lock", PACKAGE, "zz_cardrun.pth", "__pycache__"}


def fingerprint(path: Path, *, without: Collection[str] = ()) -> str:
    """A name for the content of a file or a folder. Links are followed.

    `without` are names at the folder's top to leave out.
    """
    found = list(islice(files_at(path), _MAX_FILES + 1))
    if len(found) > _MAX_FILES:
        return UNKNOWN

    files = {name: status for name, status in found if name.partition("/")[0] not in without}
    if sum(status.st_size for status in files.values()) > _MAX_BYTES_TO_READ:
        return digest({name: (item.st_size, item.st_mtime_ns) for name, item in files.items()})
    return digest({name: _content_hash(path / name) for name in files})


def snapshot(environment: Path) -> dict[str, int]:
    """A number for each file of a virtual environment, which changes if the file does.

    No file is read, so this is fast. A program can reset a file's mtime, but not its ctime.
    """
    own_names = _OWN_NAMES | {file.name for file in environment.glob("cardrun-*")}
    files = walk(environment, skip_names=own_names)
    return {name: status.st_ctime_ns + status.st_size for name, status in files}


def files_at(path: Path) -> Iterator[tuple[str, os.stat_result]]:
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
    has_packages = folder.endswith(("/site-packages", "/dist-packages", "/node_modules"))
    return has_packages or os.path.exists(f"{folder}/pyvenv.cfg") or not os.access(folder, os.R_OK)


def _content_hash(file: Path) -> str | None:
    try:
        return sha256_of(file)
    except OSError:
        return None
