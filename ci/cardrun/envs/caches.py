"""The setting `caches`: folders for compiled kernels and models, which outlive the checkout."""

import atexit
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.hashing import digest
from cardrun.base.private import claim_private
from cardrun.model.jobs import Job
from cardrun.state.cache import Cache
from cardrun.state.folder import StateFolder


def open_caches(job: Job, state: StateFolder, console: Console) -> dict[str, Path]:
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
    folder = Cache(state.tool_caches / name)
    atexit.register(folder.open(state.root, console, shared=True).close)

    paths = {variable: folder.path / variable for variable in job.settings.caches}
    for path in paths.values():
        path.mkdir(parents=True, exist_ok=True)
    return paths
