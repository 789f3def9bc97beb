"""Where a run's time went: each job's steps and card-hours, and the slowest files."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.model.results import JobResult

MAX_FILES_PER_JOB = 50
_SECONDS_PER_HOUR = 3600
_STEP_ORDER = (
    "source",
    "build",
    "install",
    "setup",
    "collect",
    "reuse",
    "compile",
    "wait for cards",
    "tests",
)


@dataclass(frozen=True)
class FileTime:
    file: str
    job: str
    # Zero if the result does not list its tests.
    tests: int
    seconds: float
    card_seconds: float


def card_hours(result: JobResult) -> float:
    """The cards that a job held, times the hours for which it held them."""
    return result.card_seconds / _SECONDS_PER_HOUR


def describe_card_hours(hours: float) -> str:
    """A short time gets the decimals that two digits of it need."""
    if hours <= 0:
        return "0"
    decimals = min(max(2, 1 - math.floor(math.log10(hours))), 6)
    return f"{hours:,.{decimals}f}"


def step_seconds(result: JobResult) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for step in result.steps:
        seconds[step.name] = seconds.get(step.name, 0.0) + step.seconds
    return seconds


def step_names(results: Sequence[JobResult]) -> list[str]:
    """The steps that any of these jobs took, in the order in which a job takes them."""
    names = dict.fromkeys(step.name for result in results for step in result.steps)
    known = [name for name in _STEP_ORDER if name in names]
    return known + [name for name in names if name not in known]


def slowest_files(results: Sequence[JobResult]) -> list[FileTime]:
    """The slowest of each job, so that the long cases do not crowd out the unit tests."""
    files: list[FileTime] = []
    for result in results:
        by_time = _slowest_first(_file_times(result))
        by_card_time = sorted(by_time, key=lambda file: -file.card_seconds)
        files += dict.fromkeys([*by_time[:MAX_FILES_PER_JOB], *by_card_time[:MAX_FILES_PER_JOB]])
    return _slowest_first(files)


def _slowest_first(files: list[FileTime]) -> list[FileTime]:
    return sorted(files, key=lambda file: -file.seconds)


def _file_times(result: JobResult) -> list[FileTime]:
    seconds: dict[str, float] = defaultdict(float)
    card_seconds: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    reused = set(result.reused)
    for test in (*result.passed, *result.remarkable):
        file = test.file
        if file in reused:
            continue  # It took no time in this run.

        counts[file] += 1
        seconds[file] += sum(attempt.seconds for attempt in test.attempts) or test.seconds
        for attempt in test.attempts:
            card_seconds[file] += attempt.seconds * len(attempt.cards)

    # A file with processes of its own also costs the time to start them, and to import it.
    own = [span for span in result.spans if span.name in counts or span.name.endswith(".py")]
    for span in own:
        seconds[span.name] = card_seconds[span.name] = 0.0
    for span in own:
        seconds[span.name] += span.end - span.start
        card_seconds[span.name] += (span.end - span.start) * len(span.cards)

    lists_all = result.lists_all_tests
    own_names = {span.name for span in own}

    times = []
    for file, total in seconds.items():
        if total > 0 and (lists_all or file in own_names):
            tests = counts[file] if lists_all else 0
            times.append(FileTime(file, result.name, tests, total, card_seconds[file]))
    return times
