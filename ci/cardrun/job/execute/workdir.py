"""The working folder of a test process, and the logs that it leaves there."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.base.tree import walk
from cardrun.coverage_data.globs import select_files
from cardrun.job.execute.uploadable import publish_logs
from cardrun.job.findings import Findings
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


def keep_logs(workdir: Path, logs: Path, patterns: Sequence[str], *, since: int) -> None:
    """Copy the files of these patterns that were written from that time on, in nanoseconds."""
    files = walk(workdir, skip_names=("__pycache__", ".git")) if patterns else ()
    written = [
        name
        for name, status in files
        if stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= since
    ]
    for name in select_files(patterns, written):
        # Another process may remove its file at any moment.
        with suppress(OSError):
            if not os.path.lexists(logs / name):
                (logs / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(workdir / name, logs / name)


@contextmanager
def keeping_shared_logs(
    shell: Shell, patterns: Sequence[str], findings: Findings
) -> Iterator[None]:
    """After the block, keep the logs that all processes have left in the copy of the source."""
    drafts = make_empty(shell.draft.with_name(_SHARED_LOGS))
    since = drafts.stat().st_mtime_ns
    try:
        yield
    finally:
        keep_logs(shell.cwd, drafts, patterns, since=since)
        findings.note(*publish_logs(drafts, shell.log.with_name(_SHARED_LOGS), shell.secrets))
