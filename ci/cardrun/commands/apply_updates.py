"""Bringing the files that a job's last run has updated into the checkout."""

import shutil
from pathlib import Path

from cardrun.base.errors import Failed, UsageError
from cardrun.base.files import atomic_write
from cardrun.base.hashing import sha256_of
from cardrun.job.finish.updates import UPDATES_FILE, Updates
from cardrun.model.codec import loads
from cardrun.model.jobs import find_test_job
from cardrun.source.files import fingerprint_files
from cardrun.stage.context import Context


def apply_updates(context: Context, job_name: str) -> None:
    _, job = find_test_job(context.settings, job_name)
    checkout = context.settings.project
    console = context.console
    state = context.state.node(job.name, 0) if job.nodes > 1 else context.state
    work = state.work(job.name)

    with context.state.lock(job.name, console):
        record = work / UPDATES_FILE
        if not record.is_file():
            raise UsageError(f"The last run of {job.name} has updated no files.")
        updates = loads(Updates, record.read_bytes(), str(record))

        conflicts = []
        for name in (*updates.removed, *updates.written):
            new_file = work / "source" / name if name in updates.written else None
            if _is_applied(new_file, checkout / name):
                continue

            if _is_safe_to_replace(checkout, name, updates.originals.get(name)):
                _apply(new_file, checkout / name)
                console.say(f"{'Updated' if new_file else 'Removed'} {name}")
            else:
                conflicts.append(name)

    if conflicts:
        raise Failed(
            f"Left alone, since they differ from what the job began with: {', '.join(conflicts)}"
            f"\nThe job's versions are in {work / 'source'}."
        )


def _is_applied(new_file: Path | None, target: Path) -> bool:
    if new_file is None:
        return not target.exists()
    return target.is_file() and sha256_of(target) == sha256_of(new_file)


def _is_safe_to_replace(checkout: Path, name: str, original: str | None) -> bool:
    """`original` is the fingerprint that the job began with, or None for a new file."""
    target = checkout / name
    if not target.resolve().is_relative_to(checkout) or target.is_symlink() or target.is_dir():
        return False
    if not target.exists():
        return original is None
    return fingerprint_files(checkout, [name])[name] == original


def _apply(new_file: Path | None, target: Path) -> None:
    if new_file is None:
        target.unlink()
        return

    with atomic_write(target) as draft:
        shutil.copy(new_file, draft)
