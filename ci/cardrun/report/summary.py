"""All that a report says. The pages, the log and summary.json are each made from it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property

from cardrun.base.text import first_few, plural
from cardrun.coverage_data.figures import Counts, DiffCoverage
from cardrun.coverage_data.gates import Gate
from cardrun.model.codec import Word
from cardrun.model.metrics import JudgedMetric
from cardrun.model.results import JobReason, JobResult, Outcome, Reason, Status, TestResult
from cardrun.report.by_job import StatementsByJob, unique_statements
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.pages.failures import ShownTest, failed_and_flaky, job_cause, quarantined
from cardrun.report.pages.times import card_hours
from cardrun.report.verdict import RunVerdict, judge_run

_MAX_REASON_LENGTH = 300


class Caveat(Word):
    """Something that a reader of the verdict must also know."""

    JOBS_DID_NOT_PASS = "some jobs did not pass"
    INPUTS_MISSING = "some inputs are missing"
    PARTIAL_RUN = "partial run"
    SIMULATED = "simulated cards"
    NOT_GATED = "benchmarks not gated"


@dataclass(frozen=True)
class Subject:
    """What the run has tested, and when."""

    project: str = ""
    branch: str | None = None
    commit: str | None = None
    # When the last job ended, in Unix time.
    finished: float = 0.0

    def __str__(self) -> str:
        parts = [self.project]
        if self.branch:
            parts.append(f"branch {self.branch}")
        if self.commit:
            parts.append(f"commit {self.commit[:12]}")
        if self.finished:
            finished = datetime.fromtimestamp(self.finished, timezone.utc)
            parts.append(f"{finished:%Y-%m-%d %H:%M} UTC")
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class SkippedTest:
    id: str
    # The reason that each job gave, by the job's name.
    reasons: dict[str, str]

    @property
    def why(self) -> str:
        """For example "needs a key (cuda_unit, rocm_unit)"."""
        jobs_by_reason: dict[str, list[str]] = {}
        for job, reason in self.reasons.items():
            jobs_by_reason.setdefault(short_reason(reason), []).append(job)
        return "; ".join(f"{reason} ({first_few(jobs)})" for reason, jobs in jobs_by_reason.items())


def short_reason(reason: str) -> str:
    line = " ".join(reason.split()) or "no reason given"
    if len(line) > _MAX_REASON_LENGTH:
        return line[:_MAX_REASON_LENGTH] + "... (cut)"
    return line


@dataclass
class SkippedEverywhere:
    """The tests that every job skipped."""

    tests: list[SkippedTest] = field(default_factory=list)
    # How many more were only ever skipped, and the inputs that do not say whether they skip them.
    undecided: int = 0
    undecided_by: list[str] = field(default_factory=list)

    @property
    def remark(self) -> str:
        return (
            f"Not listed as skipped by every job: {plural(self.undecided, 'skipped test')} that "
            f"{first_few(self.undecided_by)} might run. The list needs each job's whole result."
        )


@dataclass
class Summary:
    inputs: list[Input]
    # Whether coverage is judged even though an input is unreadable.
    allow_partial: bool = False
    total: Counts | None = None
    files: dict[str, Counts] = field(default_factory=dict)
    diff: DiffCoverage | None = None
    gates: list[Gate] = field(default_factory=list)
    by_job: StatementsByJob = field(default_factory=dict)
    # The same by the names of the inputs. A job with shards has several.
    by_input: StatementsByJob = field(default_factory=dict)
    subject: Subject = Subject()
    notes: list[str] = field(default_factory=list)
    # The reasons why coverage cannot be judged.
    faults: list[str] = field(default_factory=list)
    # Those of coverage.py's formats that were written.
    formats: list[str] = field(default_factory=list)
    skipped: SkippedEverywhere = field(default_factory=SkippedEverywhere)
    # False if every job of the run is a benchmark job or has `measure = false`.
    measured: bool = True
    # A few words to show beside a test, such as "new", by its result's name and its id.
    remarks: dict[tuple[str, str], str] = field(default_factory=dict)

    def is_fault(self, item: Input) -> bool:
        """Whether this input keeps coverage from being judged."""
        return item.status is InputStatus.UNREADABLE and not self.allow_partial

    @property
    def results(self) -> list[JobResult]:
        return [item.result for item in self.inputs if item.result]

    @property
    def test_results(self) -> list[JobResult]:
        """The results of all jobs except benchmark jobs."""
        return [result for result in self.results if not result.benchmarks]

    @property
    def results_with_timings(self) -> list[JobResult]:
        return [
            result for result in self.results if result.benchmarks and result.benchmarks.timings
        ]

    @property
    def metrics(self) -> list[tuple[JobResult, JudgedMetric]]:
        """Those that have regressed come first."""
        found = [(result, metric) for result in self.results for metric in result.judged_metrics]
        return sorted(found, key=lambda pair: not pair[1].regressed)

    @property
    def results_with_reuse(self) -> list[JobResult]:
        """The results of the jobs that have looked for passes to reuse."""
        return [result for result in self.results if result.reused_from or result.ran_again]

    @property
    def unsuccessful_results(self) -> list[JobResult]:
        return [result for result in self.results if result.status is not Status.PASSED]

    @property
    def results_by_cause(self) -> list[list[JobResult]]:
        """The jobs that failed tests do not explain. One failed build stops several of them."""
        groups: dict[tuple[str, bool], list[JobResult]] = {}
        for result in self.unsuccessful_results:
            if result.reason is not JobReason.TESTS_FAILED:
                groups.setdefault((job_cause(result), result.allowed_to_fail), []).append(result)
        return list(groups.values())

    @property
    def test_counts(self) -> dict[str, int]:
        """The number of tests with each outcome, in all jobs together."""
        counts = Counter({outcome.value: 0 for outcome in Outcome})
        for result in self.results:
            counts.update(result.tests)
        return dict(counts)

    @property
    def card_hours(self) -> float:
        return sum(card_hours(result) for result in self.results)

    @property
    def complete(self) -> bool:
        return all(item.is_ok for item in self.inputs)

    @property
    def jobs_without_data(self) -> str:
        """Those that might have covered what now is not."""
        return first_few([item.name for item in self.inputs if item.is_job and not item.is_ok])

    @property
    def simulated(self) -> bool:
        return any(result.simulated for result in self.results)

    @property
    def partial(self) -> bool:
        return any(result.partial for result in self.test_results)

    @property
    def status(self) -> Status:
        """This judges only coverage, whatever became of the jobs."""
        if self.faults:
            return Status.ERROR
        if all(gate.passed for gate in self.gates):
            return Status.PASSED
        return Status.FAILED

    @property
    def verdict(self) -> str:
        """`status` in words."""
        if self.status is Status.ERROR and not self.measured:
            return "A coverage gate has no data"
        if self.status is Status.ERROR:
            return "Coverage could not be judged"
        if self.status is Status.FAILED:
            return "A coverage gate was missed"
        if self.gates:
            return "Coverage gates passed"
        if not self.measured:
            return "Tests reported, with no coverage measured"
        return "Coverage reported, with no gate"

    @property
    def caveats(self) -> list[Caveat]:
        caveats = []
        if self.unsuccessful_results:
            caveats.append(Caveat.JOBS_DID_NOT_PASS)
        if not self.complete:
            caveats.append(Caveat.INPUTS_MISSING)
        if self.partial:
            caveats.append(Caveat.PARTIAL_RUN)
        if self.simulated:
            caveats.append(Caveat.SIMULATED)
        if any(
            result.benchmarks and not result.benchmarks.base for result in self.results_with_timings
        ):
            caveats.append(Caveat.NOT_GATED)
        return caveats

    @property
    def headline(self) -> str:
        """The verdict on coverage, with its caveats."""
        if not self.caveats:
            return self.verdict
        return f"{self.verdict} ({'; '.join(self.caveats)})"

    @property
    def run(self) -> RunVerdict:
        return judge_run(self.inputs, self.status, self.verdict)

    @property
    def tags(self) -> list[Caveat]:
        """The caveats that the verdict on the run does not state."""
        stated = (Caveat.JOBS_DID_NOT_PASS, Caveat.INPUTS_MISSING)
        return [caveat for caveat in self.caveats if caveat not in stated]

    @property
    def title(self) -> str:
        """The verdict on the run, with its caveats."""
        return " · ".join([self.run.headline, *self.tags])

    @property
    def failed_and_flaky_tests(self) -> list[ShownTest]:
        return failed_and_flaky(self.inputs, self.remarks)

    @property
    def quarantined_tests(self) -> list[ShownTest]:
        return quarantined(self.inputs, self.remarks)

    @property
    def skipped_by_job(self) -> list[tuple[JobResult, list[TestResult]]]:
        by_job = []
        for result in self.results:
            skipped = [test for test in result.remarkable if test.outcome is Outcome.SKIPPED]
            tests = [test for test in skipped if test.reason is not Reason.QUARANTINED]
            if tests:
                by_job.append((result, tests))
        return by_job

    @cached_property
    def unique_statements(self) -> dict[str, dict[str, list[int]]]:
        """For each job, by file, the statements that no other job ran."""
        return unique_statements(self.by_job)

    def count_unique_statements(self, job: str) -> int:
        by_file = self.unique_statements.get(job, {})
        return sum(len(lines) for lines in by_file.values())

    @cached_property
    def _unique_by_input(self) -> dict[str, dict[str, list[int]]]:
        return unique_statements(self.by_input)

    def count_unique_to_input(self, item: Input) -> int:
        """How many statements no other input ran, not even another shard of its job."""
        if sum(other.job == item.job for other in self.inputs) == 1:
            return self.count_unique_statements(item.job)

        by_file = self._unique_by_input.get(item.name, {})
        return sum(len(lines) for lines in by_file.values())

    def changed_lines_by_jobs(self, file: str) -> dict[tuple[str, ...], list[int]]:
        """A file's changed statements, grouped by the jobs that ran them."""
        if not self.diff:
            return {}

        groups: dict[tuple[str, ...], list[int]] = {}
        for line in self.diff.changed[file]:
            jobs = tuple(job for job, bits in self.by_job[file].items() if bits & (1 << line))
            groups.setdefault(jobs, []).append(line)
        return groups
