"""Checksums of stored files.

In a folder, a checksum is the name of an empty file beside the real one. It is made first, and
that of a replaced file stays for a while, so no reader finds a file without its own.
"""

import glob
import re
from contextlib import suppress
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.hashing import sha256_of

_LINGER = 3600.0
_OWN = re.compile(r"\..+\.sha256-[0-9a-f]{64}$|\.draft-[0-9a-f]{32}$|\.gitignore$")


def vouch_for(path: Path, content: Path) -> None:
    """Record that `path` is about to get this content."""
    with atomic_write(path.with_name(f".{path.name}.sha256-{sha256_of(content)}")) as draft:
        draft.touch()  # Not the mark itself, which may be another user's.


def forget_old(path: Path) -> None:
    """Drop the checksums of earlier contents, once `path` has been replaced."""
    for mark in _marks(path):
        with suppress(OSError):
            if mark.stat().st_mtime < path.stat().st_mtime - _LINGER:
                mark.unlink()


def is_damaged(path: Path) -> bool:
    """A file with no recorded checksum is not."""
    if not path.is_file() or not _marks(path):
        return False
    found = sha256_of(path)
    return not any(mark.name.endswith(found) for mark in _marks(path))


def is_all_stored(folder: Path) -> bool:
    """Whether a store has put files into this folder, and nobody else has."""
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    others = (path for path in files if not _OWN.match(path.name))
    return bool(files) and all(map(_marks, others))


def _marks(path: Path) -> list[Path]:
    return list(path.parent.glob(f".{glob.escape(path.name)}.sha256-*"))
