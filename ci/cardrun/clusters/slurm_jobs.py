"""Waiting for the jobs that `submit` has sent to Slurm, and telling how each one ends."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.clusters.slurm import JobId, Slurm, SlurmState
from cardrun.model.sessions import REPORT, Session

_MAX_POLL_SECONDS = 15.0
# We give up when Slurm has not answered for this long.
_MAX_OUTAGE_SECONDS = 900.0
_LOG_LINES_SHOWN = 60
_LOG_BYTES_SHOWN = 64 * 1024
_EXIT_CODE_CHARACTERS = 40
_MEANING_OF_EXIT_CODE = {
    0: "passed",
    Failed.code: "failed",
    UsageError.code: "had wrong settings",
    Unavailable.code: "could not judge",
}


@dataclass
class SlurmJob:
    # The name of its session, or of one of the session's shards.
    name: str
    session: Session
    id: JobId
    log: Path
    # The session writes cardrun's exit code here.
    exit_file: Path
    state: SlurmState = field(default_factory=lambda: SlurmState("SUBMITTED"))
    # A job that leaves no exit code keeps this one, so it cannot pass.
    exit_code: int = Unavailable.code


def wait_for_jobs(slurm: Slurm, jobs: Sequence[SlurmJob], console: Console) -> None:
    """Keep each job's state and exit code up to date, until all have ended."""
    started = time.monotonic()
    last_answer = started

    while unfinished := [job for job in jobs if not job.state.has_ended]:
        # The pause grows with the run, so that a long run puts little load on the controller.
        minutes_waited = (time.monotonic() - started) / 60
        time.sleep(min(1 + minutes_waited, _MAX_POLL_SECONDS))

        try:
            states = slurm.states([job.id for job in unfinished])
        except Unavailable as error:
            # A restart of Slurm's controller must not end the run.
            if time.monotonic() - last_answer > _MAX_OUTAGE_SECONDS:
                raise
            console.warn(str(error))
            continue
        last_answer = time.monotonic()

        for job in unfinished:
            previous_state = job.state
            job.state = states[job.id]
            if job.state.has_ended:
                _finish(job, console, slurm.cwd)
            elif job.state != previous_state:
                _report_state(job, console)


def _report_state(job: SlurmJob, console: Console) -> None:
    if job.state.name == "COMPLETING":
        return  # The job's end is reported in a moment.

    state = job.state.name.lower()
    if job.state.reason != "None":  # That is Slurm's word for no reason.
        state += f" ({job.state.reason})"
    console.say(f"{job.name}: job {job.id} is {state}.")


def _finish(job: SlurmJob, console: Console, checkout: Path) -> None:
    exit_code = _read_exit_code(job.exit_file)
    if not exit_code:
        outcome = _explain_missing_result(job, checkout)
    elif exit_code in map(str, _MEANING_OF_EXIT_CODE):
        job.exit_code = int(exit_code)
        outcome = _MEANING_OF_EXIT_CODE[job.exit_code]
    else:
        outcome = f"left the unknown exit code {exit_code!r} in {job.exit_file}"

    if job.log.exists() and (job.exit_code or job.name == REPORT):
        console.show_log(f"{job.name}: {job.log}", end_of_log(job.log))
    console.say(f"{job.name} {outcome}.")


def end_of_log(log: Path) -> str:
    """The last lines of a log of any size, after a line that says so if there are more."""
    start = max(0, log.stat().st_size - _LOG_BYTES_SHOWN)
    with log.open("rb") as file:
        file.seek(start)
        lines = file.read(_LOG_BYTES_SHOWN).decode(errors="replace").splitlines()

    shown = lines[-_LOG_LINES_SHOWN:]
    if start > 0 or len(shown) < len(lines):
        shown.insert(0, "[The start of the log is cut.]")
    return "\n".join(shown)


def _read_exit_code(exit_file: Path) -> str:
    """The start of the file's text, which is empty if there is no file."""
    # Listing the folder makes a network file system look again for a file from another machine.
    if exit_file not in list(exit_file.parent.glob("*.exit")):
        return ""

    with exit_file.open(errors="replace") as file:
        return file.read(_EXIT_CODE_CHARACTERS).strip()


def _explain_missing_result(job: SlurmJob, checkout: Path) -> str:
    if job.log.exists():
        state = job.state.name.lower() or "Slurm no longer knows it"
        return f"ended without a result: {state}"
    if job.state.name == "FAILED":
        return f"failed and left no log. Its node must see {checkout}"
    return "did not run"
