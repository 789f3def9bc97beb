"""Laying edited files over an earlier build's wheel: in a new wheel, or where it is installed."""

import base64
import copy
import csv
import glob
import hashlib
import io
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from cardrun.base.errors import Unavailable
from cardrun.base.files import atomic_write
from cardrun.model.manifests import Edits, OverlayNote
from cardrun.wheels.wheel import add_note, dist_info_of, installed_name

_BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class Overlay:
    edits: Edits
    # The folder with the edited files, and the content id of the source in it.
    source: Path
    content_id: str
    # The id and the commit of the earlier build.
    wheel_id: str
    commit: str | None
    # False if only files have changed that the build never looked at.
    is_noted: bool

    @property
    def note(self) -> OverlayNote | None:
        return OverlayNote(self.commit, len(self.edits.files)) if self.is_noted else None

    def contents(self) -> dict[str, bytes]:
        """The members that differ from the base's, apart from RECORD."""
        members = self.edits.members
        return {member: (self.source / file).read_bytes() for member, file in members.items()}


def write_overlaid_wheel(base_file: Path, overlay: Overlay, target: Path) -> None:
    """The members that stay are copied as they are, still compressed."""
    with (
        zipfile.ZipFile(base_file) as base,
        base_file.open("rb") as raw,
        zipfile.ZipFile(target, "w") as wheel,
    ):
        contents = overlay.contents()
        record = f"{dist_info_of(base)}/RECORD"
        contents[record] = _updated_record(base.read(record), contents)

        members = sorted(base.infolist(), key=lambda member: member.header_offset)
        ends = [member.header_offset for member in members[1:]] + [base.start_dir]
        for member, end in zip(members, ends, strict=True):
            if member.filename in contents:
                edited = zipfile.ZipInfo(member.filename, member.date_time)
                edited.external_attr = member.external_attr
                wheel.writestr(edited, contents[member.filename], zipfile.ZIP_DEFLATED)
            else:
                _copy_member(raw, member, end, wheel)

        wheel.comment = base.comment
        if overlay.note:
            add_note(wheel, overlay.note)


def _copy_member(raw: BinaryIO, member: zipfile.ZipInfo, end: int, wheel: zipfile.ZipFile) -> None:
    output = cast(BinaryIO, wheel.fp)
    moved = copy.copy(member)
    moved.header_offset = output.tell()

    raw.seek(member.header_offset)
    while block := raw.read(min(_BLOCK_SIZE, end - raw.tell())):
        output.write(block)

    wheel.filelist.append(moved)
    wheel.start_dir = output.tell()


def patch_installed(
    base_file: Path, overlay: Overlay | None, patched: Collection[str], site_packages: Path
) -> tuple[list[str], bool]:
    """Make the installed base look as if the overlaid wheel had been installed.

    `patched` are the members that an earlier call has replaced. Return those that are replaced
    afterwards, and whether any file had to change.
    """
    if not overlay and not patched:
        return [], False

    with zipfile.ZipFile(base_file) as base:
        edited = overlay.contents() if overlay else {}
        contents = {member: base.read(member) for member in patched if member not in edited}
        record = site_packages / dist_info_of(base) / "RECORD"

    changed = {}
    for member, content in (contents | edited).items():
        name = installed_name(member)
        if not (site_packages / name).is_file():
            raise Unavailable(f"{name} of the wheel is not installed. Run again with --fresh.")
        if (site_packages / name).read_bytes() != content:
            changed[name] = content
            _replace(site_packages / name, content)

    if changed:
        _replace(record, _updated_record(record.read_bytes(), changed))
    return sorted(edited), bool(changed)


def _replace(file: Path, content: bytes) -> None:
    # Python trusts a cached module whose source has the same size and the same second.
    for cached in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc"):
        cached.unlink()

    with atomic_write(file) as draft:
        draft.write_bytes(content)
        draft.chmod(file.stat().st_mode)


def _updated_record(record: bytes, contents: Mapping[str, bytes]) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\r\n" if b"\r\n" in record else "\n")

    for row in csv.reader(io.StringIO(record.decode(), newline="")):
        if row and row[0] in contents:
            content = contents[row[0]]
            checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            row[1:] = [f"sha256={checksum.decode()}", str(len(content))]
        writer.writerow(row)
    return output.getvalue().encode()
