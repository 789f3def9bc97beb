"""Reading users' text files, and changing files and folders without leaving half-done work."""

import codecs
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardrun.base.errors import UsageError

_IGNORE_EVERYTHING = b"*\n"


def read_text(path: Path) -> str:
    """Read a file that a user wrote, whatever its byte-order mark and line ends."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error

    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from error

    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both are normalised, relative paths."""
    return folder in (".", path) or path.startswith(folder + "/")


def parent_folders(path: str) -> Iterator[str]:
    """The folders above a normalised, relative path, from the nearest one to "."."""
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


def make_ignored(folder: Path) -> Path:
    """Make a folder that ignores itself in git, and so stays out of the archive."""
    folder.mkdir(parents=True, exist_ok=True)
    gitignore = folder / ".gitignore"
    if not gitignore.exists():
        with atomic_write(gitignore) as draft:
            draft.write_bytes(_IGNORE_EVERYTHING)
    return folder


def is_ignored(folder: Path) -> bool:
    """Whether a folder has the .gitignore that `make_ignored` writes."""
    gitignore = folder / ".gitignore"
    return gitignore.is_file() and gitignore.read_bytes() == _IGNORE_EVERYTHING


def make_empty(folder: Path) -> Path:
    """Make a folder, and first remove whatever is in its place."""
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def remove(path: Path) -> None:
    """Remove a file or a tree if it exists, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return

    try:
        shutil.rmtree(path)
    except PermissionError:
        _make_folders_writable(path)
        shutil.rmtree(path)


def _make_folders_writable(top: Path) -> None:
    top.chmod(stat.S_IRWXU)
    for parent, names, _ in os.walk(top):
        for name in names:
            folder = Path(parent, name)
            if not folder.is_symlink():
                folder.chmod(stat.S_IRWXU)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def draft_of(path: Path) -> Path:
    """A hidden, unused name beside `path`, under which to write its next content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".draft-{os.urandom(16).hex()}")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path to write to. Readers of `path` see the old file or the whole new one."""
    draft = draft_of(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
