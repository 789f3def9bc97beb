"""The output folder, in which no part of an earlier report may pass for the new one.

The folder may be the user's. Its mark lists each file of the report with a checksum, and only a
file that still fits that list is ever removed or replaced.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import atomic_write, draft_of, remove
from cardrun.model.manifests import FORMATS
from cardrun.state.folder import REPORT_MARK

DATA_FILE = ".coverage"
INDEX_PAGE = "index.html"
MARKDOWN_PAGE = "summary.md"
JSON_SUMMARY = "summary.json"
# summary.json is published last and removed first, so where it exists, the report is whole.
_REPORT_FILES = (DATA_FILE, *FORMATS.values(), INDEX_PAGE, MARKDOWN_PAGE, JSON_SUMMARY)
_BLOCK_SIZE = 1 << 20


def clear_folder(out: Path, inputs: Sequence[Path], *, in_state_folder: bool) -> None:
    """Remove an earlier report, and nothing else."""
    for path in inputs:
        if path == out or any(path.is_relative_to(out / name) for name in _REPORT_FILES):
            raise UsageError(f"The report would overwrite its input {path}. Choose another --out.")

    if out.exists() and not out.is_dir():
        raise UsageError(f"--out names {out}, which is not a folder.")

    _remove_report(out, _REPORT_FILES, in_state_folder=in_state_folder)


def discard_report(out: Path, *, in_state_folder: bool = True) -> None:
    """Remove an earlier report, except for its data file, which may be the next one's input."""
    names = [name for name in _REPORT_FILES if name != DATA_FILE]
    _remove_report(out, names, in_state_folder=in_state_folder)


def check_folder(out: Path, formats: Sequence[str]) -> None:
    """Refuse a cleared folder in which a report with these formats would overwrite something."""
    unused = {file for name, file in FORMATS.items() if name not in formats}
    _refuse_to_overwrite(out, [name for name in _REPORT_FILES if name not in unused])


def publish(draft: Path, out: Path) -> None:
    names = [name for name in _REPORT_FILES if (draft / name).exists()]
    _refuse_to_overwrite(out, names)  # A file may have appeared while the report was made.

    out.mkdir(parents=True, exist_ok=True)
    _ignore_in_git(out)

    # The mark comes first, so that the next run can remove what a killed one has left.
    checksums = {}
    for name in names:
        for file in _files_of(draft, name):
            checksums[file] = _checksum(draft / file)
    with atomic_write(out / REPORT_MARK) as mark:
        mark.write_text(json.dumps({"files": checksums}))

    for name in names:
        # A move to another file system is a copy, and half a file would not fit its checksum.
        hidden = draft_of(out / name)
        shutil.move(draft / name, hidden)
        hidden.rename(out / name)


def _refuse_to_overwrite(out: Path, names: Sequence[str]) -> None:
    for name in names:
        if os.path.lexists(out / name):
            raise UsageError(
                f"{out / name} is no earlier report of cardrun's, or has changed since. "
                "Move it, or choose another --out."
            )


def _ignore_in_git(out: Path) -> None:
    """A report inside the project must not change the source that it reports on."""
    gitignore = out / ".gitignore"
    if os.path.lexists(gitignore) or (out / REPORT_MARK).exists():
        return

    if any(out.iterdir()):
        patterns = [f"/{name}" for name in (*_REPORT_FILES, REPORT_MARK, gitignore.name)]
    else:
        patterns = ["*"]
    gitignore.write_text("\n".join(patterns) + "\n")


def _remove_report(out: Path, names: Sequence[str], *, in_state_folder: bool) -> None:
    mark = out / REPORT_MARK
    if not mark.is_file():
        return

    checksums = _parse_mark(mark.read_bytes())
    for name in reversed(names):
        if in_state_folder:
            remove(out / name)
        else:
            _remove_if_unchanged(out, name, checksums)


def _parse_mark(text: bytes) -> dict[str, str]:
    try:
        return dict(json.loads(text)["files"])
    except (ValueError, TypeError, KeyError):
        return {}  # A damaged mark shows no file to be ours.


def _remove_if_unchanged(out: Path, name: str, checksums: dict[str, str]) -> None:
    our_files = [file for file in _files_of(out, name) if file in checksums]
    for file in our_files:
        if _checksum(out / file) == checksums[file]:
            (out / file).unlink()

    # The folder of HTML pages stays if anything is left in it.
    with suppress(OSError):
        (out / name).rmdir()


def _files_of(folder: Path, name: str) -> Iterator[str]:
    """The plain files that make up one part of a report. A link is never one of them."""
    path = folder / name
    if path.is_symlink():
        return

    if path.is_file():
        yield name
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files_of(folder, f"{name}/{child.name}")


def _checksum(path: Path) -> str:
    """A CRC is enough to notice an edit, and is fast for thousands of HTML pages."""
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_SIZE):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}-{crc:08x}"
