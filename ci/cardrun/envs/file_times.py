"""The times of a job's files, by which tools such as make judge what they have left in `caches`.

A file is newer than the cache if its content is not what the cache last saw, and only then. A
file's own time says nothing: an archive may be older than what another commit has compiled since.
"""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.locks import wait_for_lock
from cardrun.source.tree import SourceTree

_RECORD = "file-times.json"
_FORMAT = 1


@dataclass
class FileTimes:
    # The folder that holds the job's caches. None if it has none.
    cache: Path | None
    # The path and the fingerprint of each file that has got its time, by its name in the record.
    _files: dict[str, tuple[str, str]] = field(default_factory=dict)
    _times: dict[str, int] = field(default_factory=dict)

    def date_source(self, tree: SourceTree, folder: Path) -> list[str]:
        """`folder` holds a copy of the tree's files. Return those whose time has changed."""
        if not self.cache:
            return []
        files = tree.fingerprints.items()
        return self._apply({name: (f"{folder}/{name}", value) for name, value in files})

    def date_installed(self, checksums: Mapping[str, int], site_packages: Path) -> bool:
        """Return whether the time of one of these installed files has changed."""
        files = {}
        for name, checksum in checksums.items():
            files[f"/site-packages/{name}"] = (f"{site_packages}/{name}", str(checksum))
        return bool(self._apply(files))

    def apply_again(self) -> list[str]:
        """Call this after a wait, in which the cache may have seen another job's files."""
        return self._apply(self._files, again=True) if self.cache else []

    def _apply(self, files: Mapping[str, tuple[str, str]], *, again: bool = False) -> list[str]:
        times = self._record(files)
        changed = []

        for name, (path, _) in files.items():
            if again and times[name] == self._times[name]:
                continue
            with suppress(FileNotFoundError):
                if os.lstat(path).st_mtime_ns != times[name]:
                    os.utime(path, ns=(times[name], times[name]), follow_symlinks=False)
                    changed.append(name)

        self._files |= files
        self._times |= times
        return changed

    def _record(self, files: Mapping[str, tuple[str, str]]) -> dict[str, int]:
        """Note that the cache sees these files, and return since when it has seen each."""
        assert self.cache is not None
        with (self.cache / f"{_RECORD}.lock").open("a") as lock:
            wait_for_lock(lock.fileno())
            seen = _read_record(self.cache / _RECORD)

            now = time.time_ns()
            new = {}
            for name, (_, fingerprint) in files.items():
                if name not in seen or seen[name][0] != fingerprint:
                    new[name] = (fingerprint, now)

            if new:
                seen |= new
                with atomic_write(self.cache / _RECORD) as draft:
                    draft.write_text(json.dumps({"format": _FORMAT, "files": seen}))
        return {name: seen[name][1] for name in files}


def _read_record(file: Path) -> dict[str, tuple[str, int]]:
    """Without a record, every file is new."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        record = json.loads(file.read_bytes())
        if record["format"] == _FORMAT:
            return {name: (value, int(when)) for name, (value, when) in record["files"].items()}
    return {}
