"""Judging a test job: whether it passed, and if not, why."""

from dataclasses import dataclass

from cardrun.base.text import first_few
from cardrun.job.finish.explain import describe_failures
from cardrun.job.progress import JobProgress
from cardrun.model.results import (
    JobReason,
    Outcome,
    Status,
    reason_for,
    status_for,
    why_nothing_was_tested,
)


@dataclass(frozen=True)
class Verdict:
    status: Status
    # Why the job did not pass: `reason` is for programs, and `cause` is for people.
    reason: JobReason | None = None
    cause: str = ""

    def fails_session(self, *, allow_failure: bool) -> bool:
        """`allow-failure` excuses the project's failures, and never an error."""
        if self.status is Status.FAILED:
            return not allow_failure
        return self.status is Status.ERROR


# The verdict that stands from the start of a job, and remains if cardrun is killed.
UNFINISHED = Verdict(Status.ERROR, JobReason.UNFINISHED, "The job is running, or was killed.")


def judge(progress: JobProgress, error: BaseException | None) -> Verdict:
    """`error` is what ended the job early, if anything did."""
    if error is not None:
        return Verdict(status_for(error), reason_for(error), str(error))

    if progress.failures:
        return _failed(JobReason.TESTS_FAILED, describe_failures(progress))

    if progress.source_imports:
        files = first_few(sorted(progress.source_imports))
        return _failed(
            JobReason.CHECKOUT_IMPORTED,
            f"The checkout was imported in place of the wheel: {files}. Remove what loads these "
            "files by their path in the checkout.",
        )

    # One shard of several may get no tests. The report checks that not all of them did.
    is_one_of_several_shards = progress.shard is not None and progress.shard.count > 1
    if not progress.tests and not is_one_of_several_shards:
        which = "no tests that match the arguments" if progress.partial else "no tests"
        paths = ", ".join(progress.job.paths)
        return _failed(JobReason.NO_TESTS, f"It collected {which} under {paths}.")

    is_whole = not progress.may_test_nothing and not is_one_of_several_shards
    if is_whole and (cause := why_nothing_was_tested(progress.tests)):
        return _failed(JobReason.ALL_SKIPPED, cause)

    if progress.benchmarks is not None and _any_test_ran(progress):
        has_figures = any(timing.figures for timing in progress.benchmarks.timings)
        if not has_figures:
            return _failed(
                JobReason.NOTHING_MEASURED,
                "Nothing was measured, since no test called the fixture 'benchmark'.",
            )

    return Verdict(Status.PASSED)


def warnings_for(verdict: Verdict, progress: JobProgress) -> list[str]:
    """What the reader of a pass must know about it."""
    if (
        verdict.status is Status.PASSED
        and progress.tests
        and not any(test.has_run for test in progress.tests)
    ):
        return ["Every test was skipped, so this job has tested nothing."]
    return []


def _failed(reason: JobReason, cause: str) -> Verdict:
    return Verdict(Status.FAILED, reason, cause)


def _any_test_ran(progress: JobProgress) -> bool:
    return any(test.outcome is not Outcome.SKIPPED for test in progress.tests)
