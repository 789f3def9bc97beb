"""The setting `caches`: folders for compiled kernels and models, which outlive the checkout.

Each has a lock file beside it, which jobs share and which names the checkout that used it last.
"""

import fcntl
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import digest
from cardrun.base.private import claim_private, is_private
from cardrun.model.jobs import Job
from cardrun.state.folder import StateFolder

_LOCK_SUFFIX = ".lock"


@dataclass(frozen=True)
class CacheFolder:
    """The caches of one project, backend and image."""

    path: Path

    @property
    def lock_file(self) -> Path:
        return self.path.with_name(self.path.name + _LOCK_SUFFIX)

    @property
    def last_user(self) -> Path:
        """The state folder of the checkout that used it last."""
        return Path(os.fsdecode(self.lock_file.read_bytes()))


def open_caches(job: Job, state: StateFolder) -> dict[str, Path]:
    """Make each variable's folder. `clean` leaves them alone until this process ends."""
    if not job.settings.caches:
        return {}

    if not claim_private(state.tool_caches):
        raise Unavailable(
            f"'caches' needs {state.tool_caches} to be a folder that only this user can write to "
            "and run programs from. Set CARDRUN_CACHE_DIR to another folder."
        )

    # A pull request may have changed what a tool puts there, so that never serves a branch.
    users = "pull-requests" if state.pull_request else "branches"
    name = f"{job.backend.name}-{users}-{digest(state.project_id, job.settings.image)}"
    folder = CacheFolder(state.tool_caches / name)

    lock = _hold(folder.lock_file)
    owner = bytes(state.root)
    os.pwrite(lock, owner, 0)
    os.ftruncate(lock, len(owner))

    paths = {variable: folder.path / variable for variable in job.settings.caches}
    for path in paths.values():
        path.mkdir(parents=True, exist_ok=True)
    return paths


def existing_caches(state: StateFolder) -> list[CacheFolder]:
    """Those of all of this user's projects."""
    if not is_private(state.tool_caches):
        return []

    lock_files = sorted(state.tool_caches.glob(f"*{_LOCK_SUFFIX}"))
    return [CacheFolder(file.with_suffix("")) for file in lock_files]


@cache
def _hold(lock_file: Path) -> int:
    lock = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock
