"""Writing .tar.gz files quickly, with no owners in them."""

import io
import os
import stat
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

from isal import igzip_threaded

_BUFFER_SIZE = 1 << 16


def pack(to: Path, members: Mapping[str, Path | bytes]) -> None:
    """Pack files, links and literal contents under the given names, in the given order."""
    with (
        igzip_threaded.open(to, "wb", compresslevel=1, threads=1) as stream,  # type: ignore[no-untyped-call]
        tarfile.open(
            fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BUFFER_SIZE
        ) as tar,
    ):
        for name, content in members.items():
            if isinstance(content, bytes):
                _add_bytes(tar, name, content)
            else:
                _add_path(tar, name, content)


def _add_bytes(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(content)
    info.mtime = int(time.time())
    tar.addfile(info, io.BytesIO(content))


def _add_path(tar: tarfile.TarFile, name: str, path: Path) -> None:
    status = path.lstat()
    info = tarfile.TarInfo(name)
    info.mode = status.st_mode & 0o777
    info.mtime = int(status.st_mtime)

    if stat.S_ISLNK(status.st_mode):
        info.type = tarfile.SYMTYPE
        info.linkname = os.readlink(path)
        tar.addfile(info)
    else:
        info.size = status.st_size
        with path.open("rb") as file:
            tar.addfile(info, file)
