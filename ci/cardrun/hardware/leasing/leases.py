"""The ledger through which all jobs, checkouts and users of a host share cards and ports.

Each request is a ticket: a file that its owner wrote and keeps locked. The kernel drops the lock
when the last process with the descriptor is gone, and a ticket without a lock counts for nothing.
Decisions are made while the folder itself is locked, so a lease is all of its cards or none.
Nobody writes to another's file, so users need no shared group and no set-up.
"""

import contextlib
import json
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypedDict

from cardrun.base.errors import Unavailable
from cardrun.base.locks import try_lock, wait_for_lock

_LOCK_TIMEOUT = 60.0
_LOCK_POLL_SECONDS = 0.005
# As in /tmp, every user may add files, and may remove only their own.
_SHARED_FOLDER_MODE = 0o1777
# The other lists of a ticket hold texts.
_ITEM_TYPES = {"ports": int, "claims": dict}


class Claim(TypedDict):
    """All that a job knows about a card that it holds."""

    uuid: str | None
    bus: str | None
    index: int | None


@dataclass(frozen=True)
class Ticket:
    """What one process holds or waits for. Other releases on the host read these keys too."""

    FORMAT: ClassVar[int] = 1

    job: str
    user: str
    pid: int
    # The checkout that the job runs in.
    folder: str
    # The time at which the job began to wait, or to hold.
    since: float = 0.0
    # The job's place in the queue. Lower numbers go first.
    number: int = 0
    # The keys of the cards that it holds, and for a slice that of its whole card too.
    cards: list[str] = field(default_factory=list)
    # The first port of each range that it holds.
    ports: list[int] = field(default_factory=list)
    # For a job that waits: how many cards it needs, and the keys of the cards that would do.
    needs: int = 0
    among: list[str] = field(default_factory=list)
    # For a job that waits: the cards that later jobs must leave to it, and when that claim ends.
    wants: list[str] = field(default_factory=list)
    until: float = 0.0
    # The cards that it holds, their maker and variable, and how many such cards its probe shows.
    claims: list[Claim] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    host_cards: int = 0
    # Set by a reader that cannot tell what a locked ticket holds. It then counts as holding all.
    is_unreadable: bool = False

    def __str__(self) -> str:
        if self.is_unreadable:
            return f"the ticket {self.folder}, which cannot be read"
        return f"{self.job} ({self.user}, pid {self.pid}, in {self.folder})"


class Lease:
    """The locked file in which a job publishes its ticket, while it waits and while it holds cards.

    The lease lasts as long as any process has its descriptor, so a keeper can extend it.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.ticket"
        self.fd = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR)
        os.fchmod(self.fd, 0o644)
        wait_for_lock(self.fd)

    def write(self, ticket: Ticket) -> None:
        document = {"format": ticket.FORMAT, **asdict(ticket)}
        del document["is_unreadable"]
        content = json.dumps(document).encode()

        # A single write covers all of the old text, so that a kill cannot leave half a ticket.
        old_size = os.fstat(self.fd).st_size
        os.pwrite(self.fd, content.ljust(old_size), 0)

    def close(self) -> None:
        os.close(self.fd)
        # The file stays if a stuck process still holds its lock.
        _read_or_remove(self.path)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def privacy_warnings(self, mounts: Path = Path("/proc/self/mountinfo")) -> list[str]:
        """Under systemd's PrivateTmp, each runner has leases of its own, and two take one card."""
        sources = {}
        for line in mounts.read_text(errors="replace").splitlines():
            source, target = line.split(" ")[3:5]
            sources[Path(target)] = source

        folder = self.folder.resolve()
        source = next((sources[path] for path in (folder, *folder.parents) if path in sources), "")
        if "systemd-private-" not in source:
            return []
        return [
            f"{self.folder} is private to this service, so other runners do not see its leases. "
            "Give all runners of this host one folder outside /tmp in CARDRUN_LOCK_DIR."
        ]

    @contextlib.contextmanager
    def locked(self, ignore: Lease | None = None) -> Iterator[list[Ticket]]:
        """Yield the valid tickets in queue order. None of them changes while the block runs."""
        try:
            self._create_folder()
            with self._lock_folder(self.folder):
                yield self._read_tickets(ignore)
        except OSError as error:
            raise Unavailable(
                f"The lock folder {self.folder} cannot be used: {error.strerror}. Run `chmod 1777` "
                "on it, or give all runners of this host another in CARDRUN_LOCK_DIR."
            ) from error

    def _read_tickets(self, ignore: Lease | None) -> list[Ticket]:
        tickets = []
        for path in self.folder.glob("*.ticket"):
            if ignore and path == ignore.path:
                continue
            if ticket := _read_or_remove(path):
                tickets.append(ticket)

        return sorted(tickets, key=lambda ticket: ticket.number)

    def _create_folder(self) -> None:
        if self.folder.exists():
            return

        for parent in reversed(self.folder.parents):
            if not parent.exists():
                with contextlib.suppress(FileExistsError):
                    parent.mkdir()
                    parent.chmod(0o755)

        with self._lock_folder(self.folder.parent):
            if self.folder.exists():
                return

            # The folder gets its name last, so that no user meets it before it is open to all.
            draft = Path(tempfile.mkdtemp(dir=self.folder.parent))
            draft.chmod(_SHARED_FOLDER_MODE)
            draft.rename(self.folder)

    @contextlib.contextmanager
    def _lock_folder(self, folder: Path) -> Iterator[None]:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            deadline = time.monotonic() + _LOCK_TIMEOUT
            while not try_lock(fd):
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"The lock folder {self.folder} has been locked for {_LOCK_TIMEOUT:g} s. "
                        "Look for a suspended cardrun process with `lslocks`."
                    )
                time.sleep(_LOCK_POLL_SECONDS)

            yield
        finally:
            os.close(fd)


def _read_or_remove(path: Path) -> Ticket | None:
    """Read a ticket that is still locked. Remove one that is not, since its owner is gone."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        return _unreadable(path)
    except OSError:
        return None  # The file is gone, or it is a link and so no ticket.

    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        return None

    with open(fd, "rb") as file:
        if try_lock(fd, shared=True):
            # This fails for another user's file, which then stays and does no harm.
            with contextlib.suppress(OSError):
                path.unlink()
            return None

        try:
            return _parse_ticket(json.load(file))
        except (ValueError, KeyError, TypeError, AttributeError):
            return _unreadable(path)


def _parse_ticket(document: dict[str, Any]) -> Ticket:
    """Only `cards` is needed. Any other key that is missing or makes no sense gets a default."""
    if not _is_list_of(str, document["cards"]):
        raise TypeError("'cards' is no list of names")

    values = asdict(Ticket(job="a job", user="an unknown user", pid=0, folder="an unknown folder"))
    for key, default in values.items():
        value = document.get(key)
        if isinstance(default, list):
            is_valid = _is_list_of(_ITEM_TYPES.get(key, str), value)
        else:
            is_valid = isinstance(
                value, (int, float) if isinstance(default, float) else type(default)
            )
        if is_valid:
            values[key] = value

    if any(Claim.__annotations__.keys() - claim.keys() for claim in values["claims"]):
        values["claims"] = []
    return Ticket(**values)


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _unreadable(path: Path) -> Ticket:
    return Ticket(job="unknown", user="unknown", pid=0, folder=str(path), is_unreadable=True)
