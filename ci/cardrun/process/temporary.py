"""A command's own temporary folder, which does not outlive a killed job for long."""

import os
import random
import socket
import stat
import string
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.files import remove
from cardrun.base.locks import try_lock
from cardrun.process.run import Shell

# The name is short, since the path of a Unix socket below it may have only 107 bytes.
_LETTERS = string.ascii_lowercase + string.digits
_NAME_ENDS = [first + second for first in _LETTERS for second in _LETTERS]
# Hosts may share the folder above, and do not see each other's locks.
_NAME_START = "_" + "".join(
    random.Random(f"{socket.gethostname()} {os.getuid()}").choices(_LETTERS, k=3)
)


def temporary_prefix(shell: Shell) -> str:
    """The start of each such folder's path."""
    # An image's TMPDIR need not exist on the host.
    parent = None if shell.container else shell.env.get("TMPDIR")
    return os.path.join(os.path.abspath(parent or tempfile.gettempdir()), _NAME_START)


@contextmanager
def temporary_folder(shell: Shell) -> Iterator[str]:
    folder, lock = _make_locked(temporary_prefix(shell))
    try:
        yield folder
    finally:
        remove(Path(folder))
        os.close(lock)


def _make_locked(prefix: str) -> tuple[str, int]:
    for end in random.sample(_NAME_ENDS, len(_NAME_ENDS)):
        folder = prefix + end
        try:
            os.mkdir(folder, stat.S_IRWXU)
        except FileExistsError:
            continue

        # Until it is locked, another job may take it for abandoned.
        with suppress(FileNotFoundError):
            lock = os.open(folder, os.O_RDONLY)
            if try_lock(lock) and os.fstat(lock).st_nlink:
                return folder, lock
            os.close(lock)
    raise Unavailable(f"No temporary folder can be made, since all of {prefix}?? exist.")


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders of the jobs that were killed together with their keepers."""
    for folder in parent.glob(f"{_NAME_START}??"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.getuid() and try_lock(lock):
                    remove(folder)
            finally:
                os.close(lock)
