"""A working folder for one test process, so that processes do not overwrite each other's files."""

import os
import shutil
from pathlib import Path

_MAX_COPIED_BYTES = 1 << 20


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


def keep_logs(workdir: Path, logs: Path) -> None:
    """Move the .log files that a process has written there to the job's logs."""
    for folder, _, names in os.walk(workdir):
        for name in names:
            file = Path(folder, name)
            target = logs / file.relative_to(workdir)
            if file.suffix == ".log" and not file.is_symlink() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, target)
