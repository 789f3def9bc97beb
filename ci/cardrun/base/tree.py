"""Walking a folder, and telling which of its files have changed."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# A value for each file and folder, which changes if the file does.
Snapshot = Mapping[str, int]

# Only Linux can open a folder without reading it.
_NO_READ = getattr(os, "O_PATH", os.O_RDONLY)


def _is_unreadable(folder: str) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK)


def walk(
    top: Path | str,
    *,
    skip_names: Collection[str] = (),
    skip_folder: Callable[[str], bool] = _is_unreadable,
    follow_links: bool = False,
    earlier: Snapshot | None = None,
) -> Iterator[tuple[str, os.stat_result]]:
    """The name and status of all below `top`. A folder's name ends with a slash.

    What another process removes meanwhile is left out, and so is a link that cannot be followed.
    A folder that still has its change time in `earlier` is not listed, so no watcher sees that.
    """
    earlier = earlier or {}
    earlier_names = defaultdict(list)
    for name in earlier:
        parent, slash, last = name.removesuffix("/").rpartition("/")
        earlier_names[parent + slash].append(last)

    seen = {os.path.realpath(top)}
    folders: list[tuple[str, list[str] | None]] = [("", None)]
    for folder, names in folders:
        for name, status in _list(f"{top}/{folder}", names, skip_names, follow_links=follow_links):
            if not stat.S_ISDIR(status.st_mode):
                yield folder + name, status
                continue

            path = f"{top}/{folder}{name}"
            # A link may lead back to a folder above it.
            real_path = os.path.realpath(path) if follow_links else path
            if real_path not in seen:
                seen.add(real_path)
                inner = f"{folder}{name}/"
                yield inner, status
                if earlier.get(inner) == status.st_ctime_ns:
                    folders.append((inner, earlier_names[inner]))
                elif not skip_folder(path):
                    folders.append((inner, None))


def changed_names(before: Snapshot, after: Snapshot) -> set[str]:
    """What was added, removed or written. A folder that stays does not count for its files."""
    names = {name for name, _ in before.items() ^ after.items()}
    return {name for name in names if not (name.endswith("/") and name in before and name in after)}


def change_times(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """A snapshot of those of these files that exist. No program can reset a file's change time."""
    times = {}
    for name in names:
        with suppress(OSError):
            times[name] = os.lstat(f"{folder}/{name}").st_ctime_ns
    return times


def _list(
    folder: str, names: list[str] | None, skip_names: Collection[str], *, follow_links: bool
) -> list[tuple[str, os.stat_result]]:
    try:
        # With a descriptor, the system need not walk the whole path again for each file.
        descriptor = os.open(folder, os.O_DIRECTORY | (os.O_RDONLY if names is None else _NO_READ))
    except (FileNotFoundError, NotADirectoryError):
        return []

    entries = []
    try:
        if names is None:
            names = sorted(set(os.listdir(descriptor)).difference(skip_names))
        for name in names:
            try:
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=follow_links)
            except OSError as error:
                if not follow_links and not isinstance(error, FileNotFoundError):
                    raise
            else:
                entries.append((name, status))
    finally:
        os.close(descriptor)
    return entries
