"""Keeping a job's results when the disk fills up, or when anything else goes wrong unforeseen."""

import errno
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from cardrun.base.errors import Unavailable

_RESERVE_FILE = ".reserved"
_RESERVED_BYTES = 4 << 20
# With less than this, a disk counts as full: a writer may have left a few blocks when it gave up.
_MIN_FREE_BYTES = 1 << 20


def reserve_room(folder: Path) -> None:
    """Hold room for the results in a job's folder, until `release_room`."""
    with suppress(OSError):
        (folder / _RESERVE_FILE).write_bytes(bytes(_RESERVED_BYTES))


def release_room(folder: Path) -> None:
    (folder / _RESERVE_FILE).unlink(missing_ok=True)


def full_disk_error(*folders: Path) -> Unavailable | None:
    """An error if the disk of one of these folders, or that of the temporary files, is full."""
    for path in (*folders, Path(tempfile.gettempdir())):
        if not path.exists():
            continue  # Someone has emptied the cache meanwhile.

        usage = shutil.disk_usage(path)
        if usage.total and usage.free < _MIN_FREE_BYTES:  # Some file systems give no sizes.
            return Unavailable(_full_disk_message(path))
    return None


def as_unavailable(error: Exception, folder: Path) -> Unavailable:
    """Turn an exception that no step expected into the job's error."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        unavailable = full_disk_error(folder) or Unavailable(
            _full_disk_message(error.filename or folder)
        )
    elif isinstance(error, OSError):
        unavailable = Unavailable(str(error))
    else:
        unavailable = full_disk_error(folder) or Unavailable(
            f"cardrun met an unexpected {type(error).__name__}: {error}. Run the job again with "
            "--debug for the traceback."
        )

    unavailable.__cause__ = error
    return unavailable


def _full_disk_message(path: Path) -> str:
    return f"No space is left on the disk of {path}. Free some, for example with `cardrun clean`."
