"""Reading a wheel."""

import email
import json
import re
import stat
import zipfile
import zlib
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from cardrun.base.errors import Unavailable
from cardrun.model.codec import dumps, loads
from cardrun.model.manifests import FrameworksNote, OverlayNote

# Files below this folder of a wheel go into site-packages, like those at its top.
_LIBRARY_FOLDER = re.compile(r"^[^/]+\.data/(pure|plat)lib/")


Note = TypeVar("Note", OverlayNote, FrameworksNote)


@dataclass(frozen=True)
class Wheel:
    path: Path
    # Its proper file name, which its URL need not have.
    file_name: str
    name: str
    version: str
    extras: list[str]
    # All that decides which other packages it brings.
    requirements: list[str]
    # The checksum of each file, by its path in site-packages.
    files: dict[str, int]
    is_pytest_plugin: bool
    executables: list[str] = field(default_factory=list)
    # None unless a build session made it by laying edits over an earlier build's wheel.
    overlay: OverlayNote | None = None
    # The versions that it was built with, if cardrun has built it.
    frameworks: dict[str, str] = field(default_factory=dict)
    # For a job's copy: where it came from, without secrets, and its checksum.
    url: str = ""
    sha256: str = ""
    # The content id of the source that it is tested with.
    source: str = ""

    @cached_property
    def installed(self) -> list[str]:
        """The files that go into site-packages, unlike scripts and headers."""
        return [name for name in self.files if not name.partition("/")[0].endswith(".data")]


def read_wheel(path: Path, shown_as: str) -> Wheel:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, IsADirectoryError) as error:
        raise Unavailable(f"{shown_as} is not a wheel, or is damaged.") from error


def installed_name(member: str) -> str:
    """The path in site-packages of a wheel's member."""
    return _LIBRARY_FOLDER.sub("", member)


def dist_info_of(archive: zipfile.ZipFile) -> str:
    top_folders = {name.partition("/")[0] for name in archive.namelist() if "/" in name}
    (dist_info,) = [folder for folder in top_folders if folder.endswith(".dist-info")]
    return dist_info


def _read(archive: zipfile.ZipFile, path: Path) -> Wheel:
    dist_info = dist_info_of(archive)
    metadata = _read_headers(archive, f"{dist_info}/METADATA")
    tags = _read_headers(archive, f"{dist_info}/WHEEL").get_all("Tag", [])

    entry_points = b""
    if f"{dist_info}/entry_points.txt" in archive.namelist():
        entry_points = archive.read(f"{dist_info}/entry_points.txt")

    files = {}
    for member in archive.infolist():
        if not member.is_dir():
            files[installed_name(member.filename)] = member.CRC

    built_with = _read_note(FrameworksNote, archive)
    return Wheel(
        path=path,
        file_name=_file_name(dist_info.removesuffix(".dist-info"), tags),
        name=canonicalize_name(metadata.get("Name", "")),
        version=metadata.get("Version", ""),
        extras=[canonicalize_name(extra) for extra in metadata.get_all("Provides-Extra", [])],
        requirements=[*metadata.get_all("Requires-Dist", []), metadata.get("Requires-Python", "")],
        files=files,
        is_pytest_plugin=b"[pytest11]" in entry_points,
        executables=[each.filename for each in archive.infolist() if _is_executable(each)],
        overlay=_read_note(OverlayNote, archive),
        frameworks=built_with.frameworks if built_with else {},
    )


def _is_executable(member: zipfile.ZipInfo) -> bool:
    return not member.is_dir() and bool(member.external_attr >> 16 & stat.S_IXUSR)


def add_note(archive: zipfile.ZipFile, note: OverlayNote | FrameworksNote) -> None:
    """In the zip file's comment, it goes wherever the wheel goes, and is not among its files."""
    earlier = _read_note(FrameworksNote, archive)
    archive.comment = json.dumps(
        json.loads(dumps(note)) | (vars(earlier) if earlier else {})
    ).encode()


def _read_note(kind: type[Note], archive: zipfile.ZipFile) -> Note | None:
    try:
        return loads(kind, archive.comment, "The wheel's comment")
    except Unavailable:
        return None


def _read_headers(archive: zipfile.ZipFile, name: str) -> Message:
    return email.message_from_string(archive.read(name).decode())


def _file_name(name_and_version: str, tags: list[str]) -> str:
    """The tags py2-none-any and py3-none-any are written together, as py2.py3-none-any."""
    parts = [name_and_version]
    for values in zip(*[tag.split("-") for tag in tags], strict=True):
        parts.append(".".join(dict.fromkeys(values)))
    return "-".join(parts) + ".whl"
