"""Saving coverage as it comes, to a file that only grows.

coverage.py's own save is not safe beside running code: before 7.17 it drops what other threads
record meanwhile, and a kill in mid-save can ruin its database. A journal has one line of JSON for
each save, so a kill can tear only the last line.

This and shortcuts.py are the guest's only uses of coverage.py's private API.
"""

import _thread
import copy
import json
import marshal
import os
from collections.abc import Collection, Mapping
from typing import Any

import coverage

from ..protocol import JOURNAL_SUFFIX, JournalKind

_FIRST_KNOWN_VERSION = (7, 10)
_FIRST_UNKNOWN_VERSION = (8, 0)
_COLLECTOR_ATTRIBUTES = (
    "data",
    "covdata",
    "flush_data",
    "tracers",
    "data_lock",
    "_activity",
    "static_context",
)


def attach_journal(cov: coverage.Coverage, folder: str) -> "Journal | None":
    """Make `cov` save to a journal. None if we do not know this coverage.py well enough."""
    if not may_use_private_api():
        return None

    collector = getattr(cov, "_collector", None)
    if not all(hasattr(collector, name) for name in _COLLECTOR_ATTRIBUTES):
        return None
    return Journal(collector, folder)


def may_use_private_api() -> bool:
    if os.environ.get("CARDRUN_PUBLIC_COVERAGE_API"):
        return False
    return _FIRST_KNOWN_VERSION <= coverage.version_info[:2] < _FIRST_UNKNOWN_VERSION


class Journal:
    """Takes the place of the CoverageData into which coverage.py's collector saves."""

    def __init__(self, collector: Any, folder: str) -> None:
        self._folder = folder
        self._context: str | None = collector.static_context
        # By file, the set to which the tracers add what runs.
        self._recorded = collector.data
        # By file, what is in the journal and how much that is. The sets are marshalled, because
        # tests that look for leaks count objects.
        self._saved: dict[str, bytes] = {}
        self._saved_sizes: dict[str, int] = {}
        self._saved_tracers: dict[str, str] = {}

        # Tests may patch these while our thread goes on saving, so we keep the originals.
        self._open = os.open
        self._write = os.write
        self._close = os.close
        self._new_lock = _thread.RLock
        self._encode = json.JSONEncoder(separators=(",", ":")).encode

        self.start_new_file()
        collector.covdata = self

        # The collector decodes the tracers' data and then clears it, which would race with them.
        # So a copy of it that has no tracers does the decoding, on a copy of the data.
        self._decoder = copy.copy(collector)
        self._decoder.tracers = []
        self._decoder.data_lock = None
        self._decoder._activity = lambda: True
        self._decoder.cached_mapped_file = str  # The names are absolute already.
        collector.flush_data = self.save

    def start_new_file(self) -> None:
        """A forked child calls this too, since it needs a file and a lock of its own."""
        self.lock = self._new_lock()
        name = f"{os.getpid()}-{os.urandom(4).hex()}{JOURNAL_SUFFIX}"
        self._path = os.path.join(self._folder, name)

    def save(self) -> bool:
        """Append what is new. The result tells coverage.py that it has nothing left to do."""
        with self.lock:
            grown = {}
            for file, recorded in self._recorded.copy().items():
                if len(recorded) != self._saved_sizes.get(file, 0):
                    grown[file] = recorded.copy()

            if grown and self._append_new(grown):
                for file, recorded in grown.items():
                    self._saved[file] = marshal.dumps(recorded)
                    self._saved_sizes[file] = len(recorded)
        return False

    def _append_new(self, grown: dict[str, set[int]]) -> bool:
        new = {}
        for file, recorded in grown.items():
            saved = marshal.loads(self._saved[file]) if file in self._saved else set()
            new[file] = recorded - saved

        self._decoder.data = new
        try:
            self._decoder.flush_data()  # This calls add_lines or add_arcs.
        except OSError:
            return False  # We are out of descriptors or disk space. The next save tries again.
        finally:
            self._decoder.data = None
        return True

    # coverage.py calls the methods below, as it would those of CoverageData.

    def set_context(self, context: str | None) -> str | None:
        with self.lock:
            for file, saved in self._saved.items():
                self._recorded[file].difference_update(marshal.loads(saved))
            self._saved.clear()
            self._saved_sizes.clear()

            previous = self._context
            self._context = context
        return previous

    def add_lines(self, lines: Mapping[str, Collection[int]]) -> None:
        self._append("lines", {file: list(numbers) for file, numbers in lines.items()})

    def add_arcs(self, arcs: Mapping[str, Collection[tuple[int, int]]]) -> None:
        self._append("arcs", {file: list(pairs) for file, pairs in arcs.items()})

    def add_file_tracers(self, tracers: Mapping[str, str]) -> None:
        if tracers != self._saved_tracers:
            self._append("tracers", tracers)
            self._saved_tracers = dict(tracers)

    def _append(self, kind: JournalKind, files: Mapping[str, object]) -> None:
        # The newline comes first, so that a line that a full disk has torn spoils no later one.
        unwritten = ("\n" + self._encode([kind, self._context or "", files])).encode()

        # The file is opened each time, since daemons close descriptors that they do not know.
        fd = self._open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        try:
            while unwritten:
                written = self._write(fd, unwritten)
                unwritten = unwritten[written:]
        finally:
            self._close(fd)
