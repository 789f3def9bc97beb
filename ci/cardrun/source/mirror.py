"""A copy of the source that is brought up to date in place, and then equals a new copy.

Removing and writing thousands of files would take longer than a test. So a record says what each
file and its original looked like when it was copied. A job replaces the shipped files with links.
Files and links that are out of use wait in a spare folder, since a rename is cheap too.
"""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cardrun.base.files import atomic_write, make_empty, parent_folders, remove
from cardrun.source.files import fingerprint_files

_FORMAT = 1
# A file system's clock may tick this slowly. A second edit within a tick leaves the same times.
_TICK_NS = 2_000_000_000


class _Copied(NamedTuple):
    # The identity of the original and of the copy, each with its change time.
    original: str
    original_changed: int
    copy: str
    copy_changed: int
    fingerprint: str


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The record and the spare files lie beside the copy.
        self.records = folder.with_name(f"{folder.name}.mirror")
        self._record_file = self.records / "files.json"
        self._spare = self.records / "spare"

    def update(self, source: Path, files: Sequence[str]) -> dict[str, str]:
        """Make the folder hold these files and nothing else. Return their fingerprints."""
        earlier = self._read_record()
        if not earlier or self.folder.is_symlink() or not self.folder.is_dir():
            make_empty(self.folder)
            make_empty(self.records)
        self._spare.mkdir(exist_ok=True)

        # This is new, so it has the mode that a new folder gets, and the file system's time.
        started = make_empty(self.records / "started").stat()
        self.folder.chmod(started.st_mode)
        folders = {folder for file in files for folder in parent_folders(file)}
        present = self._remove_others(set(files), folders, started.st_mode)

        unused_spares = set(os.listdir(self._spare))
        entries = {}
        for file in files:
            original = os.lstat(f"{source}/{file}")
            entry = earlier.get(file)
            if entry and entry[:2] == (_identity(original), original.st_ctime_ns):
                entry = self._reuse(file, entry, present.get(file), unused_spares)
            else:
                entry = None
            entries[file] = entry or self._copy(source, file, original)

        for name in unused_spares:
            remove(self._spare / name)

        settled_before = started.st_ctime_ns - _TICK_NS
        self._write_record(entries, settled_before)
        return {file: entry.fingerprint for file, entry in entries.items()}

    def discard(self) -> None:
        """Call this before the folder is filled in another way."""
        remove(self.records)

    def replace_with_link(self, file: str, target: str) -> None:
        path = f"{self.folder}/{file}"
        with suppress(FileNotFoundError):
            if stat.S_ISREG(os.lstat(path).st_mode):
                os.rename(path, f"{self._spare}/{_spare_name('file', file)}")

        spare_link = f"{self._spare}/{_spare_name('link', file)}"
        with suppress(FileNotFoundError):
            if os.readlink(spare_link) == target:
                os.rename(spare_link, path)
                return

        with suppress(FileNotFoundError):
            os.unlink(path)
        os.symlink(target, path)

    def _remove_others(
        self, files: Collection[str], folders: set[str], folder_mode: int
    ) -> dict[str, os.stat_result]:
        """Leave only these files and folders, and make the missing folders. Return the files."""
        present = {}
        found_folders = ["."]
        for folder in found_folders:
            prefix = "" if folder == "." else f"{folder}/"
            with os.scandir(self.folder / folder) as scan:
                entries = list(scan)

            for entry in entries:
                name = prefix + entry.name
                status = entry.stat(follow_symlinks=False)
                if name in folders and status.st_mode == folder_mode:
                    found_folders.append(name)
                elif name in files and not stat.S_ISDIR(status.st_mode):
                    present[name] = status
                else:
                    remove(Path(entry.path))

        for folder in sorted(folders.difference(found_folders)):
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        return present

    def _reuse(
        self, file: str, entry: _Copied, status: os.stat_result | None, unused_spares: set[str]
    ) -> _Copied | None:
        """Keep or bring back the copy of an unchanged original. None if that copy is gone."""
        if status and (_identity(status), status.st_ctime_ns) == (entry.copy, entry.copy_changed):
            return entry

        # A rename sets the change time, but no test gets to see a spare file.
        name = _spare_name("file", file)
        spare_file = f"{self._spare}/{name}"
        if name not in unused_spares or _identity(os.lstat(spare_file)) != entry.copy:
            return None

        path = f"{self.folder}/{file}"
        if status and stat.S_ISLNK(status.st_mode):
            link_name = _spare_name("link", file)
            os.rename(path, f"{self._spare}/{link_name}")
            unused_spares.discard(link_name)

        os.rename(spare_file, path)
        unused_spares.remove(name)
        return entry._replace(copy_changed=os.lstat(path).st_ctime_ns)

    def _copy(self, source: Path, file: str, original: os.stat_result) -> _Copied:
        path = f"{self.folder}/{file}"
        with suppress(FileNotFoundError):
            os.unlink(path)
        shutil.copy2(f"{source}/{file}", path, follow_symlinks=False)

        # The copy is hashed and not the original, which may be edited meanwhile.
        fingerprint = fingerprint_files(self.folder, [file])[file]
        copy = os.lstat(path)
        return _Copied(
            _identity(original),
            original.st_ctime_ns,
            _identity(copy),
            copy.st_ctime_ns,
            fingerprint,
        )

    def _read_record(self) -> dict[str, _Copied]:
        try:
            record = json.loads(self._record_file.read_bytes())
            if record["format"] != _FORMAT:
                return {}
            return {file: _Copied(*values) for file, values in record["files"].items()}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return {}

    def _write_record(self, entries: dict[str, _Copied], settled_before: int) -> None:
        settled = {
            file: entry
            for file, entry in entries.items()
            if entry.original_changed < settled_before
        }
        with atomic_write(self._record_file) as draft:
            draft.write_text(json.dumps({"format": _FORMAT, "files": settled}))


def _identity(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns}"


def _spare_name(kind: str, file: str) -> str:
    return f"{kind}-{hashlib.sha256(os.fsencode(file)).hexdigest()[:32]}"
