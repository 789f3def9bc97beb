"""Bringing a session's results to where a generated workflow uploads them from."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.files import make_ignored, remove
from cardrun.model.results import Shard, shard_name
from cardrun.model.sessions import REPORT
from cardrun.process.cancel import deferred
from cardrun.services.layout import staged_folder
from cardrun.state.folder import STATE_FOLDER_NAME, StateFolder


@contextmanager
def results_in_checkout(
    session: str, root: Path, state_dir: Path | None, console: Console
) -> Iterator[None]:
    """With CARDRUN_STATE_DIR, copy what the block leaves there to `.cardrun`, however it ends.

    A workflow cannot name that folder itself. The runner may have set the variable, and the folder
    may still hold an earlier run's results.
    """
    default = StateFolder((root / STATE_FOLDER_NAME).resolve())
    is_in_workflow = default.workflow_venv.is_dir()
    if not is_in_workflow or not state_dir or state_dir.resolve() == default.root:
        yield
        return

    make_ignored(default.root)  # The workflow's own files must stay out of the archive.
    source = _results_folder(StateFolder(state_dir), session)
    changed_before = _last_change(source)
    try:
        yield
    finally:
        if _last_change(source) not in (None, changed_before):
            with deferred():
                _copy(source, _results_folder(default, session), console)


@contextmanager
def staged_results(
    session: str, shard: Shard | None, root: Path, console: Console, *, is_test: bool
) -> Iterator[None]:
    """Copy what the block leaves to where later jobs expect it. services/scripts.py says why."""
    state = StateFolder((root / STATE_FOLDER_NAME).resolve())
    source = state.job(session)
    changed_before = _last_change(source)

    # The report is to explain a build that has failed.
    is_for_report = True
    try:
        yield
        is_for_report = is_test
    finally:
        if _last_change(source) not in (None, changed_before):
            target = staged_folder(state, shard_name(session, shard), is_for_report=is_for_report)
            with deferred():
                _copy(source, target, console)


def _results_folder(state: StateFolder, session: str) -> Path:
    return state.report if session == REPORT else state.job(session)


def _last_change(folder: Path) -> int | None:
    return folder.stat().st_mtime_ns if folder.is_dir() else None


def _copy(source: Path, target: Path, console: Console) -> None:
    try:
        remove(target)
        shutil.copytree(source, target, ignore_dangling_symlinks=True)
    except OSError as error:
        console.warn(f"The workflow will not upload all of {source}: {error}")
