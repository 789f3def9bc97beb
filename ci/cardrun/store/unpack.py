"""Reading archives of any kind, recognised by content, within limits and inside their folder."""

import bz2
import lzma
import os
import shutil
import stat
import sys
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from isal import igzip, isal_zlib

from cardrun.base.errors import Unavailable
from cardrun.config.schema import Limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD = 512  # Enough of a file to recognise it.
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
}
_ZIP = (b"PK\3\4", b"PK\5\6")
_DAMAGE: tuple[Any, ...] = (
    *(OSError, EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(tarfile.TarError, zipfile.BadZipFile, NotImplementedError),
)


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink"]
    mode: int = 0o644
    mtime: float = 0.0
    target: str = ""
    # Readable until the next member is asked for.
    stream: IO[bytes] | None = None


class Budget:
    """What is left of the limits. Archives inside an archive share one."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.size, self.members = limits, 0, 0

    def spend(self, size: int, members: int = 1) -> None:
        self.size += size
        self.members += members
        if self.members > self.limits.members:
            raise Unavailable(f"it has more members than limits.members = {self.limits.members}")
        if self.size > (most := self.limits.unpacked_mib) << 20:
            raise Unavailable(f"it unpacks to more than limits.unpacked-mib = {most}")


def is_archive(head: bytes) -> bool:
    return head.startswith((*_OPENERS, *_ZIP)) or _is_tar(head)


def describe(head: bytes) -> str:
    """What a file that is not what was wanted seems to be."""
    if not head:
        return "it is empty"
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "it is an HTML or XML page, perhaps a login or error page"
    return "it is of an unknown kind"


@contextmanager
def members(path: Path, budget: Budget, *, or_one_file: bool = False) -> Iterator[Iterator[Member]]:
    """Stream an archive's members. Damage that shows while they are read is explained too.

    With `or_one_file`, a compressed file that is no tar counts as an archive of that file.
    """
    try:
        with path.open("rb") as file:
            head = file.read(HEAD)
            file.seek(0)
            if not is_archive(head):
                raise Unavailable(f"{describe(head)}, not a tar or zip archive")
            if head.startswith(_ZIP):
                yield _zip(file, budget)
                return
            opener = next(
                (each for magic, each in _OPENERS.items() if head.startswith(magic)), None
            )
            if not opener or _is_tar(head):
                yield _tar(file, budget)
                return
            with opener(path, "rb") as stream:
                is_tar = _is_tar(stream.read(HEAD))
            with opener(file, "rb") as stream:
                yield (_one_file if or_one_file and not is_tar else _tar)(stream, budget)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The disk's fault. Decompressors raise OSError without a number.
        raise Unavailable(f"the archive is cut short or damaged ({error})") from None


def unpack(path: Path, to: Path, limits: Limits) -> None:
    """Unpack into an empty folder. Links come last, so that nothing is written through one."""
    symlinks, budget = {}, Budget(limits)
    with members(path, budget) as found:
        for member in found:
            target = to / member.name
            (target if member.kind == "folder" else target.parent).mkdir(
                parents=True, exist_ok=True
            )
            if member.kind == "symlink":
                symlinks[target] = member.target
            elif member.kind == "hardlink":
                budget.spend((to / member.target).stat().st_size, members=0)
                shutil.copy2(to / member.target, target)
            elif member.stream:
                with target.open("wb") as file:
                    shutil.copyfileobj(member.stream, file, 1 << 18)
                target.chmod(member.mode & 0o777 | 0o600)
                os.utime(target, (member.mtime, member.mtime))
    for link, destination in symlinks.items():
        # Every parent exists as a real folder by now, so a link in a parent's place fails here.
        if os.path.lexists(link):
            raise Unavailable(f"its member {link.relative_to(to)} is both a link and a path")
        link.symlink_to(destination)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _inside(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise Unavailable(f"its member {name} would land outside its folder")
    return "/".join(parts)


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the archive's end. Only zeros are that."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError(error) from None


def _one_file(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    # Its size is not written anywhere, so it is measured before anyone stores it.
    _drain(stream, budget)
    stream.seek(0)
    yield Member("unpacked", "file", stream=stream)


def _drain(stream: IO[bytes], budget: Budget) -> None:
    while block := stream.read(1 << 20):
        budget.spend(len(block), members=0)


def _tar(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictInfo) as tar:
        while info := tar.next():
            budget.spend(info.size)
            name = _inside(info.name)
            if info.isreg():
                yield Member(name, "file", info.mode, info.mtime, stream=tar.extractfile(info))
            elif info.isdir():
                yield Member(name, "folder")
            elif info.issym():
                yield Member(name, "symlink", target=info.linkname)
            elif info.islnk():
                yield Member(name, "hardlink", target=_inside(info.linkname))
        # The checksum is in the trailer, which tar has no reason to read.
        _drain(stream, budget)


def _zip(file: IO[bytes], budget: Budget) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        infos = archive.infolist()
        budget.spend(sum(info.file_size for info in infos), len(infos))
        for info in infos:
            name, mode = _inside(info.filename.replace("\\", "/")), info.external_attr >> 16
            if info.flag_bits & 1:
                raise Unavailable(f"its member {name} is encrypted")
            if info.filename.endswith(("/", "\\")):
                yield Member(name, "folder")
            elif stat.S_ISLNK(mode):
                yield Member(name, "symlink", target=os.fsdecode(archive.read(info)))
            else:
                with archive.open(info) as stream:
                    mtime = time.mktime((*info.date_time, 0, 0, -1))
                    yield Member(name, "file", mode or 0o644, mtime, stream=stream)
