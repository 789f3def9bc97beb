"""Bringing a failed build to the report. A CI service skips its test jobs, so they cannot tell."""

from collections.abc import Sequence

from cardrun.base.errors import Unavailable
from cardrun.base.text import first_line
from cardrun.model.jobs import Pipeline
from cardrun.model.keys import build_result_key
from cardrun.model.results import JobResult, Status
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.store.records import Records
from cardrun.store.stores import Store


def stored_failed_builds(
    inputs: Sequence[Input], pipelines: Sequence[Pipeline], store: Store, records: Records, run: str
) -> list[Input]:
    """The builds of these inputs' jobs that did not pass. `run` is the prefix of the bundles."""
    jobs = {item.job for item in inputs}

    builds = []
    for name, users in _users_by_build(pipelines).items():
        if jobs.isdisjoint(users):
            continue

        try:
            result = records.find(JobResult, store, build_result_key(run, name))
        except Unavailable:
            continue  # The test jobs' own bundles decide the run, and this only explains them.

        if result and result.status is not Status.PASSED:
            detail = f"no test ran: {first_line(result.cause)}"
            builds.append(Input(name, InputStatus.ABSENT, detail, result=result))
    return builds


def apply_failed_builds(inputs: Sequence[Input], pipelines: Sequence[Pipeline]) -> list[Input]:
    """Mark the jobs that a failed build has held back. Drop a build that a rerun has replaced."""
    users_by_build = _users_by_build(pipelines)

    kept = []
    for item in inputs:
        if item.result and item.job in users_by_build:
            users = [other for other in inputs if other.job in users_by_build[item.job]]
            if _any_ended_later(users, item.result):
                continue
            _hold_back(users, item.job)
        kept.append(item)
    return kept


def _users_by_build(pipelines: Sequence[Pipeline]) -> dict[str, set[str]]:
    """The names of the test jobs that install each build's wheel."""
    users: dict[str, set[str]] = {}
    for pipeline in pipelines:
        names = users.setdefault(pipeline.shared_build.name, set())
        names.update(job.name for job in pipeline.jobs_with_tests)
    return users


def _any_ended_later(users: Sequence[Input], build: JobResult) -> bool:
    """Such a job has got a wheel after all, or has the build's failure as its own cause."""
    return any(user.result and user.result.finished > build.finished for user in users)


def _hold_back(users: Sequence[Input], build: str) -> None:
    for user in users:
        if user.status is InputStatus.ABSENT and not user.result:
            user.held_back = True
            user.detail = f"it did not run, because {build} did not pass"
