"""Keeping test files' outlines, so that a file is parsed again only when its content changes."""

import gc
import hashlib
import os
import pickle
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.hashing import digest
from cardrun.config import values
from cardrun.guest.shared import marker_names
from cardrun.state.cache import cache_area
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.outline import FileOutline, read_outline

# A file's path, and pytest's settings that choose classes, functions and markers in it.
_Key = tuple[str, tuple[str, ...], tuple[str, ...], tuple[str, ...]]
# The hash of the file's content, and its outline.
_Entry = tuple[bytes, FileOutline]


class Outlines:
    """The outlines of the files below `root`."""

    def __init__(self, root: Path, stored: dict[_Key, _Entry] | None = None) -> None:
        self.root = root
        self.entries = stored or {}
        self.has_new_entries = False
        self._checked: set[_Key] = set()

    def read(self, file: str, settings: PytestSettings) -> FileOutline:
        key = (
            file,
            tuple(settings.python_classes),
            tuple(settings.python_functions),
            tuple(settings.own_markers),
        )
        if key not in self._checked:
            with open(f"{self.root}/{file}", "rb") as stream:
                source = stream.read()

            content_hash = hashlib.sha256(source).digest()
            if key not in self.entries or self.entries[key][0] != content_hash:
                self.entries[key] = (content_hash, read_outline(source, settings))
                self.has_new_entries = True
            self._checked.add(key)
        return self.entries[key][1]


@contextmanager
def cached_outlines(
    root: Path, cache_dir: Path | None, project: Path, pull_request: str | None = None
) -> Iterator[Outlines]:
    """`root` is `project` or a copy of it. A cache that cannot be used is passed over.

    A pull request only reads the cache, since the branches' runs trust what is there.
    """
    file = cache_area(cache_dir, "outlines") / digest(str(project)) if cache_dir else None

    # The collector would visit each of a million new objects several times, and free none.
    gc.disable()
    try:
        outlines = Outlines(root, _load(file) if file else None)
        yield outlines
        if file and outlines.has_new_entries and not pull_request:
            _save(outlines, file)
    finally:
        gc.freeze()
        gc.enable()


def _load(file: Path) -> dict[_Key, _Entry] | None:
    try:
        with file.open("rb") as stream:
            # Loading a pickle can run code, so nobody else may have written it.
            status = os.fstat(stream.fileno())
            if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            if stream.readline() != _header():
                return None
            entries: dict[_Key, _Entry] = pickle.load(stream)
    except Exception:
        return None
    return entries


def _save(outlines: Outlines, file: Path) -> None:
    entries = outlines.entries
    existing = {key: entries[key] for key in entries if os.path.exists(outlines.root / key[0])}

    with suppress(OSError, RecursionError), atomic_write(file) as draft:
        draft.touch(mode=stat.S_IRUSR | stat.S_IWUSR)
        draft.write_bytes(_header() + pickle.dumps(existing, pickle.HIGHEST_PROTOCOL))


@cache
def _header() -> bytes:
    """Names the format, and the code that reads outlines: any other might read them differently."""
    checksum = hashlib.sha256(sys.version.encode())
    for module in (
        *sorted(Path(__file__).parent.glob("*.py")),
        Path(values.__file__),
        Path(marker_names.__file__),
    ):
        checksum.update(module.read_bytes())
    return f"cardrun outlines, format 1, {checksum.hexdigest()}\n".encode()
