"""The verdict on the whole run: what became of each job, and of coverage."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.base.text import plural
from cardrun.model.codec import Word
from cardrun.model.results import JobReason, Status
from cardrun.report.inputs.merge import Input, InputStatus


class JobState(Word):
    """What became of a job or a shard."""

    FAILED = "failed"
    CANCELLED = "cancelled"
    ERROR = "error"
    UNREADABLE = "unreadable"
    ABSENT = "absent"
    # Its build, or a job that its setting `after` names, did not pass.
    NOT_RUN = "not run"
    # Only some of its tests have run, which says nothing about the others.
    PARTIAL = "partial"
    # It failed, and has the setting `allow-failure`.
    ALLOWED = "allowed"
    PASSED = "passed"

    @property
    def run_status(self) -> Status:
        """The best status that a run with such a job can have."""
        if self in (JobState.PASSED, JobState.ALLOWED):
            return Status.PASSED
        return Status.FAILED if self is JobState.FAILED else Status.ERROR

    @property
    def label(self) -> str:
        return "failed, allowed to fail" if self is JobState.ALLOWED else self.value

    @property
    def style(self) -> str:
        """Its class in the page."""
        if self in (JobState.NOT_RUN, JobState.PARTIAL):
            return "absent"
        return "error" if self is JobState.CANCELLED else self.value


_STATUS_IN_WORDS = {
    Status.PASSED: "Run passed",
    Status.FAILED: "Run failed",
    Status.ERROR: "Run incomplete",
}


def job_state(item: Input) -> JobState | None:
    """None for plain data, which says nothing of the job that measured it."""
    result = item.result
    if result and result.status is Status.FAILED and not result.allowed_to_fail:
        return JobState.FAILED
    if item.status is InputStatus.UNREADABLE:
        return JobState.UNREADABLE
    if item.held_back or (result and result.reason is JobReason.NOT_RUN):
        return JobState.NOT_RUN
    if result is None:
        return None if item.is_ok else JobState.ABSENT

    if result.status is Status.ERROR:
        return JobState.CANCELLED if result.reason is JobReason.CANCELLED else JobState.ERROR
    if result.partial:
        return JobState.PARTIAL
    return JobState.PASSED if result.status is Status.PASSED else JobState.ALLOWED


@dataclass(frozen=True)
class RunVerdict:
    status: Status
    headline: str
    # How many jobs are in each state, from the worst to the best.
    counts: dict[JobState, int]


def judge_run(inputs: Sequence[Input], coverage: Status, coverage_verdict: str) -> RunVerdict:
    jobs = _count([item for item in inputs if item.is_job])
    # A URL that gave nothing, and names no job, is most often that of a job which is absent.
    others = _count([item for item in inputs if not item.is_job])

    # A failure comes first, since it often causes the errors: a failed build leaves no data.
    statuses = {coverage, *[state.run_status for state in (*jobs, *others)]}
    status = Status.PASSED
    if Status.FAILED in statuses:
        status = Status.FAILED
    elif Status.ERROR in statuses:
        status = Status.ERROR

    if not jobs and not others:
        # With only plain data, nobody knows whether the tests passed.
        return RunVerdict(status, coverage_verdict, jobs)

    reasons = _describe_jobs(jobs, plural(sum(jobs.values()), "job"))
    have_passed = all(state.run_status is Status.PASSED for state in jobs)
    if have_passed and others:
        reasons = _describe_jobs(others, plural(len(inputs), "input"))

    if have_passed and not others and coverage is not Status.PASSED:
        reasons = _as_clause(coverage_verdict)
    elif coverage is Status.FAILED:
        reasons += f", and {_as_clause(coverage_verdict)}"
    return RunVerdict(status, f"{_STATUS_IN_WORDS[status]}: {reasons}", jobs or others)


def _count(inputs: Sequence[Input]) -> dict[JobState, int]:
    states = Counter(job_state(item) for item in inputs)
    return {state: states[state] for state in JobState if states[state]}


def _describe_jobs(counts: dict[JobState, int], total: str) -> str:
    """For example "2 of 5 jobs did not pass (1 failed, 1 absent)"."""
    others = {state: count for state, count in counts.items() if state is not JobState.PASSED}
    parts = []
    for state, count in others.items():
        parts.append(f"{count} {'allowed to fail' if state is JobState.ALLOWED else state}")
    details = f" ({', '.join(parts)})" if parts else ""

    if all(state.run_status is Status.PASSED for state in counts):
        return f"{counts.get(JobState.PASSED, 0)} of {total} passed{details}"
    return f"{sum(others.values())} of {total} did not pass{details}"


def _as_clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
