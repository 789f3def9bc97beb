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
from cardrun.stage.context import Context
from cardrun.state.folder import STATE_FOLDER_NAME, StateFolder


@contextmanager
def results_for_upload(
    context: Context, session: str, shard: Shard | None, *, is_test: bool
) -> Iterator[None]:
    """Copy what the block leaves to where the workflow takes it from, however the block ends.

    A workflow cannot name CARDRUN_STATE_DIR, which the runner may have set, and that folder may
    still hold an earlier run's results. services/scripts.py says why some services need staging.
    """
    default = StateFolder((context.settings.root / STATE_FOLDER_NAME).resolve())
    actual = StateFolder((context.host.state_dir or default.root).resolve())
    targets = []
    if actual != default and default.workflow_venv.is_dir():
        make_ignored(default.root)  # The workflow's own files must stay out of the archive.
        targets.append(_results_folder(default, session))

    source = _results_folder(actual, session)
    changed_before = _last_change(source)
    # The report is to explain a build that has failed.
    is_for_report = True
    try:
        yield
        is_for_report = is_test
    finally:
        if context.host.stages_results and session != REPORT:
            name = shard_name(session, shard)
            targets.append(staged_folder(default, name, is_for_report=is_for_report))
        if _last_change(source) not in (None, changed_before):
            with deferred():
                for target in targets:
                    _copy(source, target, context.console)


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
