"""The watcher: which files below a folder are opened and which folders are listed, by any program.

inotify needs no privileges and has no effect on the program. If it fails in any way, the answer is
that everything was read.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from inotify_simple import INotify, flags

from cardrun.base.tree import walk

# Without the close events, the kernel would merge two opens in a row.
_EVENTS = flags.OPEN | flags.CLOSE_NOWRITE | flags.CLOSE_WRITE | flags.ONLYDIR
_WRITES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_WRITES |= flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
_LOST = flags.Q_OVERFLOW | flags.UNMOUNT
_CANARY = ".cardrun-canary"
_WAIT_MILLISECONDS = 500


@dataclass
class Seen:
    """Names start at the watched folder, which is "."."""

    opens: Counter[str] = field(default_factory=Counter)
    listed: set[str] = field(default_factory=set)
    is_blind: bool = False


@contextmanager
def watching(top: Path, open_as_the_command: Callable[[Path], object]) -> Iterator[Seen]:
    """What is yielded is complete after the block. Folders made in the block are not watched.

    The function must open a file in the way that the watched commands will. Their opens may be
    out of sight, as in a virtual machine.
    """
    names = [name for name, _ in walk(top)]
    folders = [".", *[name.removesuffix("/") for name in names if name.endswith("/")]]
    seen = Seen()
    canary = top / _CANARY

    with ExitStack() as stack:
        try:
            canary.touch()
            inotify = stack.enter_context(INotify())
            watches = {inotify.add_watch(top / folder, _EVENTS): folder for folder in folders}
            stack.enter_context(_reading(inotify, watches, seen, canary))
            open_as_the_command(canary)
        except OSError:
            seen.is_blind = True
        finally:
            canary.unlink(missing_ok=True)
        yield seen

    # One open of the canary is the one that ends the reading.
    if seen.opens.pop(_CANARY, 0) < 2 or seen.is_blind:
        seen.is_blind = True
        seen.opens.update({name: 2 for name in names if not name.endswith("/")})
        seen.listed.update(folders)


@contextmanager
def _reading(inotify: INotify, folders: dict[int, str], seen: Seen, canary: Path) -> Iterator[None]:
    """The kernel's queue is short, so a thread empties it all the time."""
    has_ended = threading.Event()

    def read(milliseconds: int) -> None:
        for event in inotify.read(milliseconds):
            if event.mask & _LOST:
                seen.is_blind = True
            elif event.mask & flags.OPEN and not event.name:
                seen.listed.add(folders[event.wd])
            elif event.mask & flags.OPEN and not event.mask & flags.ISDIR:
                seen.opens[f"{folders[event.wd]}/{event.name}".removeprefix("./")] += 1

    def read_until_the_end() -> None:
        while not has_ended.is_set():
            read(_WAIT_MILLISECONDS)

    thread = threading.Thread(target=read_until_the_end, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        with suppress(OSError):
            os.close(os.open(canary, os.O_CREAT))
            canary.unlink()
        thread.join()
        read(0)


class WrittenFiles:
    """Tells which files are written in some folders, so that nobody needs to walk them."""

    def __init__(self, top: Path, stack: ExitStack) -> None:
        self._top = top
        self._folders: dict[int, str] = {}
        self._inotify = None
        with suppress(OSError):
            self._inotify = stack.enter_context(INotify())

    def watch(self, folders: Iterable[str]) -> bool:
        """Each name ends with a slash, or is empty. Return whether all are watched."""
        if not self._inotify:
            return False
        try:
            for folder in folders:
                self._folders[self._inotify.add_watch(f"{self._top}/{folder}", _WRITES)] = folder
        except OSError:
            return False
        return True

    def take(self) -> set[str] | None:
        """The names since the last call. A folder's ends with a slash. None if some are lost."""
        names = set()
        for event in self._inotify.read(0) if self._inotify else ():
            if event.mask & _LOST:
                return None
            slash = "/" if event.mask & flags.ISDIR and event.name else ""
            names.add(self._folders[event.wd] + event.name + slash)
        return names
