"""Which of a backend's jobs a test file belongs to, by its path."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from cardrun.base.files import is_within
from cardrun.model.jobs import Job, Pipeline, on_one_node
from cardrun.suite.discover.discovery import PytestSettings

_ANY_BACKEND = r"\w+"


@dataclass(frozen=True)
class Owners:
    """The jobs that may take a file's tests, from the smallest to the largest."""

    jobs: Sequence[Job]
    # Those that pytest would choose for the file's folder.
    pytest_settings: PytestSettings
    # The count in the folder's name, if the file is in a {cards} folder.
    folder_cards: int | None = None
    # The suite whose folder holds the file.
    suite: str | None = None


def find_owners(
    pipeline: Pipeline, file: str, pytest_settings: Mapping[str, PytestSettings]
) -> list[Owners]:
    """Empty for a file that is no test of this backend. A benchmark may also be run as a test.

    `pytest_settings` are those of each job, by its name.
    """
    candidates = []
    if owners := _test_owners(pipeline, file, pytest_settings):
        candidates.append(owners)

    bench = pipeline.bench
    if any(pytest_settings[bench.name].collects(path, file) for path in bench.paths):
        candidates.append(Owners([bench], pytest_settings[bench.name]))

    return [owners for owners in candidates if not _ignores_as_benchmark(owners.jobs[0], file)]


def case_folder_of(pipeline: Pipeline, file: str) -> str | None:
    """The innermost folder of cases that holds a file, whichever backend or suite it is for."""
    return _innermost_folder(_case_patterns(pipeline), _ANY_BACKEND, file)


def case_folders_of(pipeline: Pipeline, files: Sequence[str]) -> set[str]:
    patterns = _case_patterns(pipeline)
    folders = {_innermost_folder(patterns, _ANY_BACKEND, file) for file in files if patterns}
    return {folder for folder in folders if folder}


def is_case_of(pipeline: Pipeline, backend: str, file: str) -> bool:
    """Whether a file lies in a folder of cases that has this backend's name in it."""
    patterns = [pattern for pattern in _case_patterns(pipeline) if _names_backend(pattern)]
    return _innermost_folder(patterns, backend, file) is not None


def _case_patterns(pipeline: Pipeline) -> set[str]:
    patterns = {pattern for job in pipeline.jobs for pattern in job.settings.cases}
    return patterns.union(*pipeline.suite_patterns.values())


def _names_backend(pattern: str) -> bool:
    return "{backend}" in pattern or "{vendor}" in pattern


def _test_owners(
    pipeline: Pipeline, file: str, pytest_settings: Mapping[str, PytestSettings]
) -> Owners | None:
    suite = _suite_of(pipeline, file)
    if suite and pipeline.suites[suite]:
        owners = _case_owners(pipeline.suites[suite], file, pytest_settings)
        return replace(owners, suite=suite) if owners else None

    # The tests of a suite that this backend does not run are reported as skipped.
    unit_settings = pytest_settings[pipeline.unit.name]
    if _is_unit_test(pipeline, file, unit_settings, in_suite=suite is not None):
        return Owners([pipeline.unit], unit_settings, suite=suite)

    owners = _case_owners(pipeline.cases, file, pytest_settings)
    return replace(owners, suite=suite) if owners and suite else owners


def _suite_of(pipeline: Pipeline, file: str) -> str | None:
    """Where folders are nested, the inner one decides. Of two equal ones, a suite's does."""
    if not pipeline.suites:
        return None

    patterns_by_suite: dict[str | None, list[str]] = {}
    for suite, jobs in pipeline.suites.items():
        of_jobs = [pattern for job in jobs for pattern in job.path_patterns]
        patterns_by_suite[suite] = of_jobs or list(pipeline.suite_patterns[suite])
    other_jobs = (pipeline.unit, *pipeline.cases)
    patterns_by_suite[None] = [pattern for job in other_jobs for pattern in job.path_patterns]

    depths = {}
    for name, patterns in patterns_by_suite.items():
        expanded = {pipeline.backend.expand(pattern) for pattern in patterns}
        if folder := _innermost_folder(expanded, _ANY_BACKEND, file):
            depths[name] = _depth(folder)
    return max(depths, key=depths.__getitem__, default=None)


def _is_unit_test(
    pipeline: Pipeline, file: str, settings: PytestSettings, *, in_suite: bool
) -> bool:
    unit_paths = [path for path in pipeline.unit.paths if settings.collects(path, file)]
    if not unit_paths:
        return False

    case_folder = case_folder_of(pipeline, file)
    if case_folder is None or in_suite:
        return True

    # Where one kind's folder lies inside the other's, the inner one decides.
    return any(path != case_folder and is_within(path, case_folder) for path in unit_paths)


def _case_owners(
    all_jobs: Sequence[Job], file: str, pytest_settings: Mapping[str, PytestSettings]
) -> Owners | None:
    jobs = []
    for job in all_jobs:
        settings = pytest_settings[job.name]
        for pattern in job.settings.cases:
            match = _match_folder(job.backend.expand(pattern), _ANY_BACKEND, file)
            if not match or not settings.collects(match[0] or ".", file):
                continue

            if "{cards}" in pattern:
                return _owners_of_cards_folder(
                    on_one_node(all_jobs), int(match[1]), pytest_settings
                )
            jobs.append(job)

    return Owners(jobs, pytest_settings[jobs[0].name]) if jobs else None


def _owners_of_cards_folder(
    all_jobs: Sequence[Job], cards: int, pytest_settings: Mapping[str, PytestSettings]
) -> Owners:
    """Where no job has that many cards, the largest job reports the folder's tests as skipped."""
    job = next((job for job in all_jobs if job.cards == cards), all_jobs[-1])
    return Owners([job], pytest_settings[job.name], folder_cards=cards)


def _innermost_folder(patterns: Iterable[str], backend_regex: str, file: str) -> str | None:
    matches = [_match_folder(pattern, backend_regex, file) for pattern in patterns]
    return max((match[0] or "." for match in matches if match), key=_depth, default=None)


def _depth(folder: str) -> int:
    return 0 if folder == "." else folder.count("/") + 1


def _match_folder(pattern: str, backend_regex: str, file: str) -> re.Match[str] | None:
    """Match the start of a file's path with an item of `cases`. Group 1 is the value of {cards}."""
    return _folder_regex(pattern, backend_regex).match(file)


@cache
def _folder_regex(pattern: str, backend_regex: str) -> re.Pattern[str]:
    if pattern == ".":
        return re.compile("")

    regex = re.escape(pattern).replace(r"\{cards\}", r"(\d+)")
    regex = regex.replace(r"\{backend\}", backend_regex).replace(r"\{vendor\}", backend_regex)
    return re.compile(f"{regex}(?=/|$)")


def _ignores_as_benchmark(job: Job, file: str) -> bool:
    return any(is_within(file, folder) for folder in job.ignored_bench_paths)
