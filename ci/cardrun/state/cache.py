"""Folders that outlive a checkout, each with an owner, a lock and an age."""

import fcntl
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cardrun.base.console import Console
from cardrun.base.locks import try_lock
from cardrun.base.private import is_private

_LOCK_SUFFIX = ".lock"


def cache_area(cache_dir: Path, kind: str) -> Path:
    """Users may share a cache folder, and none may trust what another has put there."""
    return cache_dir / f"{kind}-{os.getuid()}"


@dataclass(frozen=True)
class Cache:
    path: Path

    @property
    def lock_file(self) -> Path:
        """It holds the path of the owner, and its time is that of the last use."""
        return self.path.with_name(self.path.name + _LOCK_SUFFIX)

    @property
    def owner(self) -> Path:
        """The state folder that used it last, or the folder that a pull request keeps there."""
        return Path(os.fsdecode(self.lock_file.read_bytes()))

    def open(self, owner: Path, console: Console, *, shared: bool) -> BinaryIO:
        """Make the folder, and return its lock. `clean` leaves it alone until that is closed."""
        lock = open(os.open(self.lock_file, os.O_RDWR | os.O_CREAT, 0o600), "wb", buffering=0)  # noqa: SIM115
        if not try_lock(lock.fileno(), shared=shared):
            console.say(f"Waiting for another user of {self.path} to finish.")
            fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

        lock.write(bytes(owner))
        lock.truncate()
        self.path.mkdir(exist_ok=True)
        return lock


def caches_in(areas: Iterable[Path]) -> list[Cache]:
    lock_files = [
        file for area in areas if is_private(area) for file in area.glob(f"*{_LOCK_SUFFIX}")
    ]
    return [Cache(file.with_suffix("")) for file in sorted(lock_files)]
