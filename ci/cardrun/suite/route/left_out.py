"""Finding the files under a job's paths that routing has not given to any job."""

import os
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import is_within, parent_folders
from cardrun.guest.shared.selection import Selectors
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.suite.discover.discovery import PytestSettings, pytest_settings_of
from cardrun.suite.route.ownership import case_folder_of, find_owners, is_case_of
from cardrun.suite.route.routing import Piece

_DANGLING_LINK = (
    "This link leads out of the project, so the job lacks the tests behind it. Set 'project' to a "
    "folder above, or say in 'exclude' that it has none."
)


@dataclass(frozen=True)
class LeftOut:
    # Among the job's cases, the files in which only pytest can tell whether there are tests.
    for_pytest: list[str] = field(default_factory=list)
    # The test files that pytest does not collect either.
    not_collected: list[str] = field(default_factory=list)
    # Those that no job of any backend takes, each with a sentence that says why.
    untaken: dict[str, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        if not self.not_collected:
            return []
        return [
            f"No job runs {', '.join(self.not_collected)}: pytest's norecursedirs keeps it out of "
            "that folder. If that is meant, say why in 'exclude'."
        ]


class _AnyFile(PytestSettings):
    """With these settings, a file of any kind has an owner."""

    def is_test_file(self, file: str) -> bool:
        return True


def find_left_out(
    job: Job,
    pipeline: Pipeline,
    root: Path,
    *,
    files: Sequence[str],
    pieces: Sequence[Piece],
    backend_names: Collection[str],
) -> LeftOut:
    """`pieces` are those of all jobs of the backend. A file that `exclude` names is passed over."""
    settings = pytest_settings_of(job, root)
    any_file = {
        other.name: _AnyFile(norecursedirs=settings.norecursedirs) for other in pipeline.jobs
    }
    routed = {piece.file for piece in pieces}
    exclusions = Selectors(job.settings.exclude)
    other_backends = set(backend_names) - {job.backend.name}

    skipped_folders = _skipped_folders(files, pieces)
    left_out = LeftOut()
    for file in files:
        if file in routed or not any(is_within(file, path) for path in job.own_paths):
            continue
        if exclusions.matching(file):
            continue
        if _is_cut_off(root, file):
            left_out.untaken[file] = _DANGLING_LINK
            continue

        owners = find_owners(pipeline, file, any_file) if job.kind is JobKind.CASES else []
        is_in_skipped_folder = not skipped_folders.isdisjoint(parent_folders(file))
        if owners and owners[0].jobs[0].name == job.name and not is_in_skipped_folder:
            left_out.for_pytest.append(file)

        is_other_backends = any(is_case_of(pipeline, name, file) for name in other_backends)
        if not settings.is_test_file(file) or is_other_backends:
            continue

        case_folder = case_folder_of(pipeline, file)
        if not any(settings.collects(path, file) for path in job.own_paths):
            left_out.not_collected.append(file)
        elif case_folder and not find_owners(pipeline, file, any_file):
            left_out.untaken[file] = (
                f"No job runs it: 'cases' takes {case_folder} for the folder of a backend that is "
                "not set up. Set that backend up, or say in 'exclude' why the folder does not run."
            )
    return left_out


def _skipped_folders(files: Sequence[str], pieces: Sequence[Piece]) -> set[str]:
    """Those whose known tests are all skipped, and whose conftest.py may need another backend."""
    with_conftest = {posixpath.dirname(file) for file in files if file.endswith("/conftest.py")}
    with_tests: set[str] = set()
    with_runs: set[str] = set()
    for piece in pieces:
        with_tests.update(parent_folders(piece.file))
        if any(decision.action == "run" for decision in piece.tests.values()):
            with_runs.update(parent_folders(piece.file))
    return (with_conftest & with_tests) - with_runs


def _is_cut_off(root: Path, file: str) -> bool:
    """Whether it is a relative link to something that lay outside the project."""
    path = f"{root}/{file}"
    if os.path.exists(path) or not os.path.islink(path):
        return False
    return os.path.normpath(os.path.join(os.path.dirname(file), os.readlink(path))).startswith("..")
