"""Which of a backend's jobs a test file belongs to, by its path."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cardrun.base.files import is_within
from cardrun.model.jobs import Job, Pipeline
from cardrun.suite.discovery import PytestSettings

_ANY_BACKEND = r"\w+"


@dataclass(frozen=True)
class Owners:
    """The jobs that may take a file's tests, from the smallest to the largest."""

    jobs: Sequence[Job]
    # The count in the folder's name, if the file is in a {cards} folder.
    folder_cards: int | None = None


def find_owners(
    pipeline: Pipeline, file: str, pytest_settings: Mapping[str, PytestSettings]
) -> list[Owners]:
    """Empty for a file that is no test of this backend. A benchmark may also be run as a test.

    `pytest_settings` are those of each job, by its name.
    """
    candidates = []
    if _is_unit_test(pipeline, file, pytest_settings[pipeline.unit.name]):
        candidates.append(Owners([pipeline.unit]))
    elif case_owners := _case_owners(pipeline, file, pytest_settings):
        candidates.append(case_owners)

    bench = pipeline.bench
    if any(pytest_settings[bench.name].collects(path, file) for path in bench.paths):
        candidates.append(Owners([bench]))

    return [owners for owners in candidates if not _ignores_as_benchmark(owners.jobs[0], file)]


def case_folder_of(pipeline: Pipeline, file: str) -> str | None:
    """The folder of cases that holds a file, whichever backend and card count it is for."""
    patterns = {pattern for job in pipeline.jobs for pattern in job.settings.cases}
    for pattern in sorted(patterns):
        if match := _match_folder(pattern, _ANY_BACKEND, file):
            return match[0] or "."
    return None


def is_case_of(pipeline: Pipeline, backend: str, file: str) -> bool:
    """Whether a file lies in a folder of cases that has this backend's name in it."""
    patterns = {pattern for job in pipeline.jobs for pattern in job.settings.cases}
    own_patterns = [pattern for pattern in patterns if "{backend}" in pattern]
    return any(_match_folder(pattern, backend, file) for pattern in own_patterns)


def _is_unit_test(pipeline: Pipeline, file: str, settings: PytestSettings) -> bool:
    unit_paths = [path for path in pipeline.unit.paths if settings.collects(path, file)]
    if not unit_paths:
        return False

    case_folder = case_folder_of(pipeline, file)
    if case_folder is None:
        return True

    # Where one kind's folder lies inside the other's, the inner one decides.
    return any(path != case_folder and is_within(path, case_folder) for path in unit_paths)


def _case_owners(
    pipeline: Pipeline, file: str, pytest_settings: Mapping[str, PytestSettings]
) -> Owners | None:
    jobs = []
    for job in pipeline.cases:
        for pattern in job.settings.cases:
            match = _match_folder(pattern, job.backend.name, file)
            if not match or not pytest_settings[job.name].collects(match[0] or ".", file):
                continue

            if "{cards}" in pattern:
                return _owners_of_cards_folder(pipeline, int(match[1]))
            jobs.append(job)

    return Owners(jobs) if jobs else None


def _owners_of_cards_folder(pipeline: Pipeline, cards: int) -> Owners:
    """Where no job has that many cards, the largest job reports the folder's tests as skipped."""
    jobs = [job for job in pipeline.cases if job.cards == cards]
    return Owners(jobs or [pipeline.cases[-1]], folder_cards=cards)


def _match_folder(pattern: str, backend_regex: str, file: str) -> re.Match[str] | None:
    """Match the start of a file's path with an item of `cases`. Group 1 is the value of {cards}."""
    if pattern == ".":
        return re.match("", file)

    regex = (
        re.escape(pattern).replace(r"\{backend\}", backend_regex).replace(r"\{cards\}", r"(\d+)")
    )
    return re.match(f"{regex}(?=/|$)", file)


def _ignores_as_benchmark(job: Job, file: str) -> bool:
    return any(is_within(file, folder) for folder in job.ignored_bench_paths)
