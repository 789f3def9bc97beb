"""The working folder of a test process, and the logs that it leaves there."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.base.tree import Snapshot, changed_names, walk
from cardrun.coverage_data.globs import select_files
from cardrun.job.findings import Findings
from cardrun.job.logs.uploadable import publish_logs
from cardrun.job.source_copy import take_snapshot
from cardrun.process.run import Shell

_MAX_COPIED_BYTES = 1 << 20
_SHARED_LOGS = "workdir"


def make_workdir(copy: Path, workdir: Path) -> Path:
    """Show the job's copy of the source in a new folder, so that relative paths still work."""
    workdir.mkdir()
    for path in copy.iterdir():
        # A write through a link would reach the other processes. Modules must stay links, since
        # they are measured by their real paths.
        is_data = path.is_file() and not path.is_symlink() and path.suffix != ".py"
        if is_data and path.stat().st_size <= _MAX_COPIED_BYTES:
            shutil.copy2(path, workdir)
        else:
            (workdir / path.name).symlink_to(path)
    return workdir


def keep_logs(
    workdir: Path, logs: Path, patterns: Sequence[str], *, since: int, before: Snapshot
) -> None:
    """Copy the files of these patterns that were written from that time on, in nanoseconds."""
    files = walk(workdir, skip_names=("__pycache__", ".git"), earlier=before) if patterns else ()
    written = [name for name, status in files if status.st_mtime_ns >= since]
    _copy_logs(workdir, select_files(patterns, written), logs)


def _copy_logs(workdir: Path, names: Iterable[str], logs: Path) -> None:
    for name in names:
        # Another process may remove its file at any moment.
        with suppress(OSError):
            if not stat.S_ISREG(os.lstat(workdir / name).st_mode):
                continue
            # A test may have put a log of this name there, and so may a rank.
            target = logs / (f"{_SHARED_LOGS}/{name}" if os.path.lexists(logs / name) else name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(workdir / name, target)


@contextmanager
def keeping_shared_logs(
    shell: Shell, patterns: Sequence[str], before: Snapshot, findings: Findings
) -> Iterator[set[str]]:
    """After the block, keep the logs that all processes have left in the copy of the source.

    What is yielded then has the names of all that differs from `before`.
    """
    changed: set[str] = set()
    try:
        yield changed
    finally:
        changed |= changed_names(before, take_snapshot(shell.cwd, before))
        drafts = make_empty(shell.draft.with_name(_SHARED_LOGS))
        _copy_logs(shell.cwd, select_files(patterns, changed), drafts)
        findings.note(*publish_logs(drafts, shell.log.with_name(_SHARED_LOGS), shell.secrets))
