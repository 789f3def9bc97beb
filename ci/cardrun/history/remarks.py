"""What the base branch's history says about a run's failed, flaky and quarantined tests."""

from collections.abc import Sequence

from cardrun.base.text import plural
from cardrun.history.reading import History
from cardrun.history.tests import (
    PASSES_TO_LEAVE_QUARANTINE,
    Streak,
    TestHistory,
    quarantined_tests,
    troubled_tests,
)
from cardrun.model.results import JobResult, Outcome, Reason, TestResult
from cardrun.suite.schedule.batches import is_shared_batch_name

NEW = "new"
_SHORT_COMMIT = 7


def tests_to_remark_on(result: JobResult) -> list[TestResult]:
    tests = [test for test in result.remarkable if _has_failed(test)]
    return tests + [test for test in result.passed if test.quarantine]


def make_remarks(results: Sequence[JobResult], history: History) -> dict[tuple[str, str], str]:
    """A few words on each test, by its result's name and its id. `history` is one branch's."""
    earlier = {(test.backend, test.simulated, test.id): test for test in troubled_tests(history)}
    quarantined = {
        (test.backend, test.simulated, test.id): test for test in quarantined_tests(history)
    }
    # Without an earlier run of the job's tests, nobody can say that a failure is new.
    known_jobs = {
        (record.job, record.simulated)
        for record in history.jobs
        if record.origin.is_of_a_branch and history.files[record.test_list] and not record.partial
    }

    remarks = {}
    for result in results:
        for test in tests_to_remark_on(result):
            key = (result.backend, result.simulated, test.id)
            if _has_failed(test):
                is_known = (result.job, result.simulated) in known_jobs
                remark = _remark_on_failure(earlier.get(key), is_job_known=is_known)
            else:
                passes = quarantined[key].passes_in_a_row if key in quarantined else 0
                remark = _remark_on_quarantine(passes + 1)

            if remark:
                remarks[result.name, test.id] = remark
    return remarks


def describe_streak(streak: Streak) -> str:
    """For example "since 3f9c2a1". If no pass is on record, it may have begun earlier."""
    if streak.commit is None:
        return f"in its last {plural(streak.runs, 'run')}"

    since = f"since {streak.commit[:_SHORT_COMMIT]}"
    return since if streak.last_passed else f"{since} or earlier"


def _has_failed(test: TestResult) -> bool:
    return test.outcome in (Outcome.FAILED, Outcome.FLAKY) or test.reason is Reason.QUARANTINED


def _remark_on_failure(earlier: TestHistory | None, *, is_job_known: bool) -> str | None:
    remarks = []
    if earlier and earlier.failing_since:
        streak = earlier.failing_since
        remarks.append(f"fails on {streak.branch or 'the base'} too, {describe_streak(streak)}")
    if earlier and (times := earlier.flaky + earlier.passed_on_rerun):
        remarks.append(f"known to be flaky ({times} of its last {plural(earlier.runs, 'run')})")

    if remarks:
        return "; ".join(remarks)
    if earlier and is_shared_batch_name(earlier.id):
        return None  # The history cannot tell whether a whole process still fails.
    return NEW if is_job_known else None


def _remark_on_quarantine(passes_in_a_row: int) -> str | None:
    if passes_in_a_row < PASSES_TO_LEAVE_QUARANTINE:
        return None
    return f"has passed its last {passes_in_a_row} runs; take it out of 'quarantine'"
