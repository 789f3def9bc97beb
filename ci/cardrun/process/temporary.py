"""A command's own temporary folder, which does not outlive a killed job for long."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cardrun.base.files import remove
from cardrun.base.hashing import digest
from cardrun.base.locks import try_lock
from cardrun.process.run import Shell

# Hosts may share the folder above, and do not see each other's locks.
_NAME_START = f"cardrun-{digest(socket.gethostname(), os.getuid())[:4]}"


def temporary_prefix(shell: Shell) -> str:
    """The start of each such folder's path, which is short, as that of a Unix socket must be."""
    # An image's TMPDIR need not exist on the host.
    parent = None if shell.container else shell.env.get("TMPDIR")
    return os.path.join(os.path.abspath(parent or tempfile.gettempdir()), _NAME_START)


@contextmanager
def temporary_folder(shell: Shell) -> Iterator[str]:
    prefix = temporary_prefix(shell)
    draft = tempfile.mkdtemp(prefix="cardrun-", dir=os.path.dirname(prefix))
    folder = f"{prefix}.{draft[-8:]}"

    lock = os.open(draft, os.O_RDONLY)
    try:
        try_lock(lock)
        os.rename(draft, folder)
        yield folder
    finally:
        remove(Path(folder))
        os.close(lock)


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders of the jobs that were killed together with their keepers."""
    for folder in parent.glob(f"{_NAME_START}.*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.getuid() and try_lock(lock):
                    remove(folder)
            finally:
                os.close(lock)
