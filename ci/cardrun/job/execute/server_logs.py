"""Finding the logs that a failed test's servers have left in CARDRUN_LOGS."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cardrun.guest.testing.log_names import owner_tag, tag_in
from cardrun.model.results import Outcome, TestResult

_MAX_LOGS_PER_TEST = 16


def with_server_logs(tests: Sequence[TestResult], job_folder: Path) -> list[TestResult]:
    """The same tests, of which each that has failed at least once names its servers' logs."""
    process_logs = {log for test in tests for log in _failed_processes(test)}
    left_by = {log: _logs_left_by(log, job_folder) for log in process_logs}
    if not any(left_by.values()):
        return list(tests)

    known_tags = {owner_tag(name) for test in tests for name in (test.id, test.file)}
    result = []
    for test in tests:
        candidates = [log for process in _failed_processes(test) for log in left_by[process]]
        own_tags = (owner_tag(test.id), owner_tag(test.file))
        own = [log for log in candidates if tag_in(log) in own_tags]
        # A log with no known owner may be that of any test of its process.
        shared = [log for log in candidates if tag_in(log) not in known_tags]
        result.append(replace(test, server_logs=(own + shared)[:_MAX_LOGS_PER_TEST]))
    return result


def _failed_processes(test: TestResult) -> list[str]:
    """The logs of the processes in which a test failed, from the last to the first."""
    failed = (Outcome.FAILED, Outcome.FLAKY)
    return [attempt.log for attempt in reversed(test.attempts) if attempt.outcome in failed]


def _logs_left_by(process_log: str, job_folder: Path) -> list[str]:
    folder = job_folder / process_log.removesuffix(".log")
    files = [file for file in folder.rglob("*.log") if file.is_file()]
    return sorted(file.relative_to(job_folder).as_posix() for file in files)
