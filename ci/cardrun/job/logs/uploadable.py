"""Moving what tests have left in CARDRUN_LOGS to the job's folder, which a CI service uploads.

Each file is masked first. A service refuses a whole artifact if it cannot take one of its files.
"""

import os
import re
import shutil
import stat
from pathlib import Path

from cardrun.base.files import atomic_write, remove
from cardrun.base.masking import Secrets

# GitHub refuses a whole artifact for one of these in a path, and reads a backslash as a slash.
# Surrogates stand for bytes that are not UTF-8.
_REFUSED_CHARACTER = re.compile(r'[":<>|*?\\\x00-\x1f\ud800-\udfff]')
# This leaves room for a number in a name of 255 bytes.
_MAX_NAME_BYTES = 240


def publish_logs(drafts: Path, logs: Path, secrets: Secrets) -> list[str]:
    """Return a warning for each file that has to stay behind."""
    if drafts.is_symlink() or not drafts.is_dir():
        return []

    warnings: list[str] = []
    entries = _entries(drafts, warnings)
    # A link goes first, since the file that it leads to may be about to move.
    entries.sort(key=lambda path: not path.is_symlink())
    folders = {drafts: logs}

    def place_of(path: Path) -> Path:
        if path.parent not in folders:
            folders[path.parent] = place_of(path.parent)
        folders[path.parent].mkdir(parents=True, exist_ok=True)
        return _free_name(path, folders[path.parent], secrets)

    for path in entries:
        try:
            _mask_in_place(path, secrets)
            shutil.move(path, place_of(path))
        except OSError as error:
            warnings.append(_warning(path, error))

    # The tests' messages name their logs by these paths.
    if not warnings:
        remove(drafts)
        drafts.symlink_to(logs)
    return warnings


def _entries(folder: Path, warnings: list[str]) -> list[Path]:
    """The files and links below a folder. A socket or a pipe has no content to keep."""
    try:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        paths = sorted(folder.iterdir())
    except OSError as error:
        warnings.append(_warning(folder, error))
        return []

    entries = []
    for path in paths:
        if path.is_symlink() or path.is_file():
            entries.append(path)
        elif path.is_dir():
            entries += _entries(path, warnings)
    return entries


def _mask_in_place(path: Path, secrets: Secrets) -> None:
    """A link becomes a file of its own, since what it leads to is not ours to change."""
    if path.is_symlink() and not os.path.isfile(path):
        note = b"This was a link to " + os.fsencode(path.readlink()) + b"\n"
        path.unlink()
        path.write_bytes(note)
    elif path.is_symlink() or path.stat().st_nlink > 1:
        with atomic_write(path) as draft:
            shutil.copyfile(path, draft)
    elif not os.access(path, os.R_OK | os.W_OK):
        path.chmod(path.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)

    secrets.mask_file(path)


def _free_name(path: Path, folder: Path, secrets: Secrets) -> Path:
    """A name that is fine never changes, so the paths in the job's results stay right."""
    name = _REFUSED_CHARACTER.sub("_", secrets.masked(_REFUSED_CHARACTER.sub("_", path.name)))
    if name == path.name:
        return folder / name

    new_name = name
    number = 1
    while os.path.lexists(folder / new_name) or os.path.lexists(path.with_name(new_name)):
        number += 1
        end_of_name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
        new_name = f"{number}-{end_of_name}"
    return folder / new_name


def _warning(path: Path, error: OSError) -> str:
    return f"{path} is not kept with the job's logs: {error.strerror}."
