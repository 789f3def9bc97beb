"""A copy of the source that is brought up to date in place, and then reads like a new copy.

Removing and writing thousands of files would take longer than a test. So a record says what each
file and its original looked like when it was copied.

A job replaces the shipped files with links to the installed ones. Such a link stays for the next
run while it leads to the original's content. `SourceTree.links` has the source's own links.
"""

import marshal
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cardrun.base.errors import Unavailable
from cardrun.base.files import atomic_write, make_empty, remove
from cardrun.base.hashing import sha256_of
from cardrun.source.files import fingerprint_files

# A file system's clock may tick this slowly. A second edit within a tick leaves the same times.
_TICK_NS = 2_000_000_000

# The mode, the inode, the size, and the times of the last write and the last change.
_Identity = tuple[int, int, int, int, int]


class _Copied(NamedTuple):
    original: _Identity
    # Whether the original was older than a tick, so that a further edit would show.
    is_settled: bool
    # That of the copy, or of the file that its link leads to.
    shown: _Identity
    fingerprint: str
    # The target of the link that stands in for the copy.
    link: str | None = None


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records = folder.with_name(f"{folder.name}.mirror")
        self._record_file = self.records / "copied"

    def update(self, source: Path, files: Mapping[str, os.stat_result]) -> dict[str, str]:
        """Make the folder hold these files and nothing else. Return their fingerprints."""
        earlier = self._read_record()
        if not earlier or self.folder.is_symlink() or not self.folder.is_dir():
            make_empty(self.folder)
            make_empty(self.records)

        # This is new, so it has the mode that a new folder gets, and the file system's time.
        started = make_empty(self.records / "started").stat()
        self.folder.chmod(started.st_mode)

        unchanged = {}
        for file, entry in earlier.items():
            if entry.is_settled and file in files and entry.original == _identity(files[file]):
                unchanged[file] = entry
        entries = self._remove_all_but(unchanged, _folders_of(files), started.st_mode)

        for file in files.keys() - entries.keys():
            entries[file] = self._copy(source, file, started.st_ctime_ns - _TICK_NS)
        if entries != earlier:
            self._write_record(entries)
        return {file: entries[file].fingerprint for file in files}

    def discard(self) -> None:
        """Call this before the folder is filled in another way."""
        remove(self.records)

    def show_links(self, targets: Mapping[str, str]) -> None:
        """Put links into the place of these files, and of no others."""
        earlier = self._read_record()
        entries = dict(earlier)
        linked = {file: entry.link for file, entry in earlier.items() if entry.link}
        for file in linked.keys() - targets.keys():
            entries[file] = self._restore(file, entries[file])

        new = [file for file, target in targets.items() if linked.get(file) != target]
        own_folders = set(filter(self._make_own_folder, set(map(os.path.dirname, new))))
        for file in new:
            if os.path.dirname(file) not in own_folders or os.path.isdir(f"{self.folder}/{file}"):
                continue
            if entry := self._link(file, targets[file], entries.pop(file, None)):
                entries[file] = entry

        if entries != earlier:
            self._write_record(entries)

    def restore_files(self, files: Collection[str] | None = None) -> None:
        """Turn an earlier run's links into files, before they are copied or their targets go."""
        entries = self._read_record()
        linked = [file for file, entry in entries.items() if entry.link]
        wanted = [file for file in linked if files is None or file in files]
        for file in wanted:
            entries[file] = self._restore(file, entries[file])
        if wanted:
            self._write_record(entries)

    def accept_new_times(self, files: Collection[str]) -> None:
        """Call this right after setting the times of these files."""
        entries = self._read_record() if files else {}
        for file in files:
            if file in entries and not entries[file].link:
                shown = _identity(os.lstat(f"{self.folder}/{file}"))
                entries[file] = entries[file]._replace(shown=shown)
        if entries:
            self._write_record(entries)

    def _remove_all_but(
        self, files: Mapping[str, _Copied], folders: set[str], folder_mode: int
    ) -> dict[str, _Copied]:
        """Leave only these folders and the intact ones of these files, and return the latter."""
        intact = {}
        found_folders = [""]
        for prefix in found_folders:
            with os.scandir(f"{self.folder}/{prefix}") as scan:
                items = list(scan)

            for item in items:
                name = prefix + item.name
                entry = files.get(name)
                if entry and _is_intact(item, entry):
                    intact[name] = entry
                elif name in folders and item.stat(follow_symlinks=False).st_mode == folder_mode:
                    found_folders.append(f"{name}/")
                else:
                    remove(Path(item.path))

        for folder in sorted(folders.difference(name[:-1] for name in found_folders)):
            os.mkdir(f"{self.folder}/{folder}")
        return intact

    def _copy(self, source: Path, file: str, settled_before: int) -> _Copied:
        path = f"{self.folder}/{file}"
        original = os.lstat(f"{source}/{file}")
        shutil.copy2(f"{source}/{file}", path, follow_symlinks=False)

        # The copy is hashed and not the original, which may be edited meanwhile.
        fingerprint = fingerprint_files(self.folder, [file])[file]
        is_settled = original.st_ctime_ns < settled_before
        return _Copied(_identity(original), is_settled, _identity(os.lstat(path)), fingerprint)

    def _make_own_folder(self, folder: str) -> bool:
        """A link among the parents could lead out of the copy, to files that are not disposable."""
        path = f"{self.folder}/{folder}"
        if not f"{os.path.realpath(path)}/".startswith(f"{self.folder}/"):
            return False
        os.makedirs(path, exist_ok=True)
        return True

    def _link(self, file: str, target: str, entry: _Copied | None) -> _Copied | None:
        """Return the link's entry, if it may stay for the next run."""
        path = f"{self.folder}/{file}"
        before = None
        with suppress(FileNotFoundError):
            before = os.lstat(path)
            os.unlink(path)
        os.symlink(target, path)

        was_intact = entry and before and _identity(before) == entry.shown
        if not entry or not before or not was_intact or not _has_content(path, entry):
            return None
        # The link keeps the file's time, for when it is restored.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns), follow_symlinks=False)
        return entry._replace(shown=_identity(os.stat(path)), link=target)

    def _restore(self, file: str, entry: _Copied) -> _Copied:
        path = f"{self.folder}/{file}"
        if not _has_content(path, entry):
            raise Unavailable(f"{entry.link} has changed during this run. Run it again.")

        link = os.lstat(path)
        content = Path(path).read_bytes()
        os.unlink(path)
        Path(path).write_bytes(content)
        os.chmod(path, entry.original[0])
        os.utime(path, ns=(link.st_atime_ns, link.st_mtime_ns))
        return entry._replace(shown=_identity(os.lstat(path)), link=None)

    def _read_record(self) -> dict[str, _Copied]:
        try:
            record = marshal.loads(self._record_file.read_bytes())
            return {file: _Copied._make(values) for file, values in record.items()}
        except (OSError, EOFError, ValueError, TypeError, AttributeError):
            return {}

    def _write_record(self, entries: dict[str, _Copied]) -> None:
        with atomic_write(self._record_file) as draft:
            draft.write_bytes(marshal.dumps({file: tuple(item) for file, item in entries.items()}))


def _identity(status: os.stat_result) -> _Identity:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_intact(item: os.DirEntry[str], entry: _Copied) -> bool:
    try:
        return _identity(item.stat(follow_symlinks=entry.link is not None)) == entry.shown
    except OSError:
        return False


def _has_content(path: str, entry: _Copied) -> bool:
    return os.path.isfile(path) and sha256_of(Path(path)) == entry.fingerprint[1:]


def _folders_of(files: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for file in files:
        folder = file.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders
