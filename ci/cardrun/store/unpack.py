"""Reading archives of any kind, recognised by content, within limits and inside their folder.

An error's message speaks of the archive as "it". The caller says which archive that is.
"""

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
from cardrun.store.remote import BLOCK_SIZE, BYTES_PER_MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# This many bytes from the start of a file, its head, are enough to recognise it.
HEAD = 512
# Each kind of compression has its own first bytes.
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
}
_ZIP_SIGNATURES = (b"PK\3\4", b"PK\5\6")
_ZIP_ENCRYPTED_FLAG = 1
_TAR_SIGNATURE_OFFSET = 257
_BYTE_ORDER_MARK_AND_SPACE = b"\xef\xbb\xbf \t\r\n"
_DEFAULT_MODE = 0o644
# Names, headers and links' targets are held in memory, so they have a limit of their own.
_MAX_HEADER_MIB = 16
_DAMAGE_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    NotImplementedError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink"]
    mode: int = _DEFAULT_MODE
    mtime: float = 0.0
    # Where a link leads.
    target: str = ""
    # A file's content, which can be read until the next member is asked for.
    stream: IO[bytes] | None = None


class Budget:
    """Counts what is unpacked against the limits. Archives inside an archive share one."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = 0
        self._members = 0

    def spend(self, size: int, members: int = 1) -> None:
        self._members += members
        if self._members > self._limits.members:
            raise Unavailable(f"it has more members than limits.members = {self._limits.members}")

        self._size += size
        max_mib = self._limits.unpacked_mib
        if self._size > max_mib * BYTES_PER_MIB:
            raise Unavailable(f"it unpacks to more than limits.unpacked-mib = {max_mib}")


def is_archive(head: bytes) -> bool:
    return _is_tar(head) or head.startswith(_ZIP_SIGNATURES) or _decompressor(head) is not None


def describe(head: bytes) -> str:
    """Say what a file seems to be, when it is not what was wanted."""
    if not head:
        return "it is empty"
    if head.lstrip(_BYTE_ORDER_MARK_AND_SPACE).startswith(b"<"):
        return "it is an HTML or XML page, perhaps a login or error page"
    return "it is of an unknown kind"


@contextmanager
def members(path: Path, budget: Budget, *, or_one_file: bool = False) -> Iterator[Iterator[Member]]:
    """Stream an archive's members. Damage that shows while they are read is explained too.

    With `or_one_file`, a compressed file that is no tar counts as an archive of that file.
    """
    with _explain_damage(), path.open("rb") as file:
        head = file.read(HEAD)
        file.seek(0)

        if head.startswith(_ZIP_SIGNATURES):
            yield _zip_members(file, budget)
        elif _is_tar(head):
            yield _tar_members(file, budget)
        elif decompress := _decompressor(head):
            with decompress(path, "rb") as stream:
                holds_tar = _is_tar(stream.read(HEAD))

            with decompress(file, "rb") as stream:
                if or_one_file and not holds_tar:
                    yield _single_member(stream, budget)
                else:
                    yield _tar_members(stream, budget)
        else:
            raise Unavailable(f"{describe(head)}, not a tar or zip archive")


def unpack(path: Path, to: Path, limits: Limits) -> None:
    """Unpack into an empty folder. Links come last, so that nothing is written through one."""
    budget = Budget(limits)
    symlinks = {}

    with members(path, budget) as archive:
        for member in archive:
            destination = to / member.name
            if member.kind == "folder":
                destination.mkdir(parents=True, exist_ok=True)
                continue

            destination.parent.mkdir(parents=True, exist_ok=True)
            if member.kind == "symlink":
                symlinks[destination] = member.target
            elif member.kind == "hardlink":
                original = to / member.target
                budget.spend(original.stat().st_size, members=0)
                shutil.copy2(original, destination)
            else:
                _write_file(member, destination)

    for link, target in symlinks.items():
        # Every parent exists as a real folder by now, so a link in a parent's place fails here.
        if os.path.lexists(link):
            raise Unavailable(f"its member {link.relative_to(to)} is both a link and a path")
        link.symlink_to(target)


def _write_file(member: Member, destination: Path) -> None:
    assert member.stream is not None
    with destination.open("wb") as file:
        shutil.copyfileobj(member.stream, file, BLOCK_SIZE)

    # Special bits such as setuid are dropped, and the owner can always read and write.
    destination.chmod((member.mode & 0o777) | 0o600)
    os.utime(destination, (member.mtime, member.mtime))


@contextmanager
def _explain_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        # An OSError with a number is the disk's fault. Decompressors raise it without one.
        if isinstance(error, OSError) and error.errno:
            raise
        raise Unavailable(f"the archive is cut short or damaged ({error})") from error


def _is_tar(head: bytes) -> bool:
    return head.startswith(b"ustar", _TAR_SIGNATURE_OFFSET)


def _decompressor(head: bytes) -> Callable[..., Any] | None:
    for signature, decompress in _DECOMPRESSORS.items():
        if head.startswith(signature):
            return decompress
    return None


def _safe_name(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise Unavailable(f"its member {name} would land outside its folder")
    return "/".join(parts)


def _read_to_end(stream: IO[bytes], budget: Budget) -> None:
    while block := stream.read(BYTES_PER_MIB):
        budget.spend(len(block), members=0)


def _single_member(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    # Its size is not written anywhere, so it is measured before anyone stores it.
    _read_to_end(stream, budget)
    stream.seek(0)
    yield Member(name="unpacked", kind="file", stream=stream)


class _StrictTarInfo(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the archive's end. Only zeros are that."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            # tarfile does not export the class with which it reports a block of zeros.
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError(error) from error


class _TarStream:
    """Counts long names and pax headers, which tarfile reads into memory whatever their size."""

    def __init__(self, stream: IO[bytes], budget: Budget) -> None:
        self._stream = stream
        self._budget = budget
        # How much has been read for one member's headers. It is None while content is read.
        self._header_size: int | None = None
        self.seek = stream.seek
        self.seekable = stream.seekable
        self.tell = stream.tell

    @contextmanager
    def reading_headers(self) -> Iterator[None]:
        self._header_size = 0
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise EOFError(error) from error  # A number is malformed, or the headers never end.

        # Every member has one block, which limits.members bounds.
        self._budget.spend(max(0, self._header_size - tarfile.BLOCKSIZE - 1), members=0)
        self._header_size = None

    def read(self, size: int) -> bytes:
        if self._header_size is not None:
            self._header_size += size
            if size < 0 or self._header_size > _MAX_HEADER_MIB * BYTES_PER_MIB:
                self._budget.spend(max(0, self._header_size), members=0)
                raise Unavailable(f"a member's name and headers exceed {_MAX_HEADER_MIB} MiB")
        return self._stream.read(size)


def _tar_members(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    counted: Any = _TarStream(stream, budget)
    with counted.reading_headers():  # Opening reads those of the first member.
        tar: Any = tarfile.open(fileobj=counted, mode="r:", tarinfo=_StrictTarInfo)  # noqa: SIM115

    with tar:
        while True:
            with counted.reading_headers():
                info = tar.next()
            if info is None:
                break

            tar.members.clear()  # tarfile would keep every member's headers.
            budget.spend(max(0, info.size))
            name = _safe_name(info.name)

            if info.isreg():
                content = tar.extractfile(info)
                yield Member(name, kind="file", mode=info.mode, mtime=info.mtime, stream=content)
            elif info.isdir():
                yield Member(name, kind="folder")
            elif info.issym():
                yield Member(name, kind="symlink", target=info.linkname)
            elif info.islnk():
                yield Member(name, kind="hardlink", target=_safe_name(info.linkname))

        # The compression's checksum is in its trailer, which tar has no reason to read.
        _read_to_end(stream, budget)


def _zip_members(file: IO[bytes], budget: Budget) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        infos = archive.infolist()
        budget.spend(sum(info.file_size for info in infos), members=len(infos))

        for info in infos:
            # Some Windows tools write backslashes.
            path = info.filename.replace("\\", "/")
            name = _safe_name(path)
            if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise Unavailable(f"its member {name} is encrypted")

            # The upper half of the attributes is the Unix mode, if the tool recorded one.
            mode = (info.external_attr >> 16) or _DEFAULT_MODE
            if path.endswith("/"):
                yield Member(name, kind="folder")
            elif stat.S_ISLNK(mode):
                if info.file_size > _MAX_HEADER_MIB * BYTES_PER_MIB:
                    raise Unavailable(f"the target of its link {name} is too long")
                yield Member(name, kind="symlink", target=os.fsdecode(archive.read(info)))
            else:
                # A zip has local times, and -1 leaves daylight saving time to the system.
                mtime = time.mktime((*info.date_time, 0, 0, -1))
                with archive.open(info) as content:
                    yield Member(name, kind="file", mode=mode, mtime=mtime, stream=content)
