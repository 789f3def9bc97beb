"""Finding the logs that a failed test's servers have left in CARDRUN_LOGS."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cardrun.guest.testing.log_names import owner_tag, tag_in
from cardrun.guest.testing.shorten import read_ends
from cardrun.model.results import Outcome, TestResult

_MAX_LOGS_PER_TEST = 16
_SEARCHED_BYTES = 16 << 20
_END_LINES = 20
_TRACEBACK_LINES = 20
_MAX_TRACEBACKS = 3
_SNIFFED_BYTES = 1024
_TRACEBACK = "Traceback (most recent call last)"
# How C++, NCCL and loggers tell of an error, without a traceback.
_ERROR_LINE = re.compile(r"Error:|Exception:|ERROR|FATAL|NCCL WARN|what\(\):|Segmentation fault")
_ERROR = re.compile(r"(?i)error|exception|fatal|traceback")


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
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and _is_text(file)]
    # Of a launcher's many logs, those with an error must not be the ones that are left out.
    files.sort(key=lambda file: not has_error(excerpt(file)))
    return [file.relative_to(job_folder).as_posix() for file in files]


def excerpt(log: Path) -> str:
    """A log's first different tracebacks or errors, which many lines may follow, and its end."""
    lines = read_ends(log, _SEARCHED_BYTES).decode(errors="replace").splitlines()
    earlier, end = lines[:-_END_LINES], lines[-_END_LINES:]

    by_error: dict[str, list[str]] = {}
    for start, line in enumerate(earlier):
        if (column := line.find(_TRACEBACK)) < 0:
            continue
        # The frames are indented, also behind a prefix. The error is the first line that is not.
        last = start + 1
        while last < len(lines) - 1 and lines[last][column:].startswith(" "):
            last += 1
        traceback = earlier[start : last + 1][-_TRACEBACK_LINES:]
        by_error.setdefault(lines[last][column:], traceback)

    if not by_error:
        by_error = {line: [line] for line in earlier if _ERROR_LINE.search(line)}
    parts = [*list(by_error.values())[:_MAX_TRACEBACKS], end]
    return "\n[...]\n".join("\n".join(part) for part in parts)


def has_error(text: str) -> bool:
    return bool(_ERROR.search(text))


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" not in stream.read(_SNIFFED_BYTES)
