"""The ledger through which all jobs, checkouts and users of a host share cards and ports.

Each request is a ticket: a file that its owner wrote and keeps locked. The kernel drops the lock
when the last process with the descriptor is gone, and a ticket without a lock counts for nothing.
Decisions are made while the folder itself is locked, so a lease is all of its cards or none.
Nobody writes to another's file, so users need no shared group and no set-up.
"""

import contextlib
import fcntl
import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from cardrun.base.errors import Unavailable

FORMAT = 1
_LOCK_PATIENCE = 60.0


@dataclass(frozen=True)
class Ticket:
    job: str
    user: str
    pid: int
    folder: str
    since: float = 0.0
    # Its place in the queue.
    number: int = 0
    # Keys of the cards and first ports of the ranges that it holds.
    cards: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    # While it waits: how many cards it needs, among which, and which of those it has first call on.
    needs: int = 0
    among: list[str] = field(default_factory=list)
    wants: list[str] = field(default_factory=list)
    until: float = 0.0

    def __str__(self) -> str:
        return f"{self.job} ({self.user}, pid {self.pid}, in {self.folder})"


class Lease:
    """One ticket's file. Hand its descriptor to a keeper, and the lease outlives this process."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.ticket"
        self.fd = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR)
        os.fchmod(self.fd, 0o644)
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def write(self, ticket: Ticket) -> None:
        content = json.dumps({"format": FORMAT, **asdict(ticket)}).encode()
        # One write that covers the old text, so that a kill cannot leave a torn ticket.
        os.pwrite(self.fd, content.ljust(os.fstat(self.fd).st_size), 0)

    def close(self) -> None:
        os.close(self.fd)
        _living(self.path)  # Removes the file, unless a stuck process still holds the lock.


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def locked(self, own: Lease | None = None) -> Iterator[list[Ticket]]:
        """Yield the living tickets but our own, in queue order. None changes meanwhile."""
        try:
            self._make()
            fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                self._lock(fd)
                paths = [p for p in self.folder.glob("*.ticket") if not own or p != own.path]
                yield sorted(filter(None, map(_living, paths)), key=lambda each: each.number)
            finally:
                os.close(fd)
        except OSError as error:
            raise Unavailable(
                f"The lock folder {self.folder} cannot be used: {error.strerror}. Run `chmod 1777` "
                "on it, or give all runners of this host another in CARDRUN_LOCK_DIR."
            ) from None

    def _make(self) -> None:
        if self.folder.exists():
            return
        # Made aside, so that no other user meets it before it is open to all.
        for above in (each for each in reversed(self.folder.parents) if not each.exists()):
            with contextlib.suppress(FileExistsError):
                above.mkdir()
                above.chmod(0o755)
        parent = os.open(self.folder.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._lock(parent)
            if not self.folder.exists():
                draft = Path(tempfile.mkdtemp(dir=self.folder.parent))
                draft.chmod(0o1777)
                draft.rename(self.folder)
        finally:
            os.close(parent)

    def _lock(self, fd: int) -> None:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not _try_lock(fd, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"The lock folder {self.folder} has been locked for {_LOCK_PATIENCE:g} s. "
                    "Look for a suspended cardrun process with `lslocks`."
                )
            time.sleep(0.005)


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _living(path: Path) -> Ticket | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None  # Gone, or not a ticket of ours: those are plain files that all can read.
    with open(fd, "rb") as file:
        if _try_lock(fd, fcntl.LOCK_SH):
            with contextlib.suppress(OSError):  # Only its owner may remove it.
                path.unlink()
            return None
        try:
            raw = json.load(file)
            return Ticket(**{each.name: raw[each.name] for each in fields(Ticket)})
        except (ValueError, KeyError, TypeError):
            return None
