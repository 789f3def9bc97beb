"""File locks. The kernel drops one when the last process that has its descriptor is gone."""

import fcntl


def try_lock(fd: int, *, shared: bool = False) -> bool:
    """Lock an open file or folder if that needs no waiting, and tell whether it is ours."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_EX)
