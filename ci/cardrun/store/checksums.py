"""Checksums of the files in a folder store.

A checksum is kept as the name of an empty file beside the real one, which is called its mark:
`.NAME.sha256-HASH`. The mark is made first, and that of a replaced file stays for a while, so a
reader never finds a file without its mark.
"""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.hashing import sha256_of

_OLD_MARK_SECONDS = 3600.0
_BOOKKEEPING_FILE = re.compile(
    r"""\..+\.sha256-[0-9a-f]{64}   # A mark.
        | \.draft-[0-9a-f]{32}      # A file that is being written.
        | \.gitignore
    """,
    re.VERBOSE,
)


def record_checksum(path: Path, content: Path) -> None:
    """Record that `path` is about to get this content."""
    mark = path.with_name(f".{path.name}.sha256-{sha256_of(content)}")
    # The mark may exist and belong to another user. Then we can replace it, but not touch it.
    with atomic_write(mark) as draft:
        draft.touch()


def remove_old_checksums(path: Path) -> None:
    """Drop the checksums of earlier contents, once `path` has been replaced."""
    for mark in _marks(path):
        with suppress(OSError):
            if mark.stat().st_mtime < path.stat().st_mtime - _OLD_MARK_SECONDS:
                mark.unlink()


def is_damaged(path: Path) -> bool:
    """Tell whether a file has checksums and matches none of them."""
    if not path.is_file() or not _marks(path):
        return False

    # The marks are listed again, since the file may be replaced while we hash it.
    checksum = sha256_of(path)
    return not any(mark.name.endswith(checksum) for mark in _marks(path))


def is_all_stored(folder: Path) -> bool:
    """Tell whether a store has put files into this folder, and nobody else has."""
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    if not files:
        return False

    return all(_BOOKKEEPING_FILE.fullmatch(path.name) or _marks(path) for path in files)


def _marks(path: Path) -> list[Path]:
    return list(path.parent.glob(f".{glob.escape(path.name)}.sha256-*"))


def reset_age(path: Path) -> None:
    """Pruning keeps the folder of a stored file that was used lately."""
    if _marks(path):
        with suppress(OSError):
            os.utime(path.parent)
