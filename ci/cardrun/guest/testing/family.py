"""Finding all processes of a server, also those that have a session of their own."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

# A server's processes inherit this, and keep it when their parent is gone.
SERVER_VARIABLE = "CARDRUN_SERVER"

_POLL_SECONDS = 0.02


class Family:
    """A server's session, all that has its variable, and the descendants of these."""

    def __init__(self, server: "subprocess.Popen[bytes]", name: str) -> None:
        """`name` is the value of SERVER_VARIABLE."""
        self._server = server
        self._variable = os.fsencode(f"{SERVER_VARIABLE}={name}")
        # A process that sets its title loses its variables, so we remember whom we have seen.
        self._known: set[int] = set()

    def send(self, signum: int) -> None:
        for pid in self._members():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signum)

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._members() or self._server.poll() is None:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _members(self) -> set[int]:
        if not os.path.isdir("/proc"):
            return {-self._server.pid} if self._server.poll() is None else set()

        parents = {}
        members = set()
        for pid in [int(name) for name in os.listdir("/proc") if name.isdecimal()]:
            with suppress(OSError):
                status = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
                state, parent, _, session = status.split()[:4]
                # A process whose first thread has ended holds its card until the others have.
                if state == b"Z" and len(os.listdir(f"/proc/{pid}/task")) == 1:
                    continue
                parents[pid] = int(parent)
                if pid in self._known or int(session) == self._server.pid or self._is_marked(pid):
                    members.add(pid)

        while children := {pid for pid in parents.keys() - members if parents[pid] in members}:
            members |= children
        self._known = members
        return members

    def _is_marked(self, pid: int) -> bool:
        return self._variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
