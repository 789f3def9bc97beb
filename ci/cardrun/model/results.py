"""A job's whole result, as result.json stores it."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cardrun.base import errors
from cardrun.base.text import first_line
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.codec import Word
from cardrun.model.manifests import OverlayNote
from cardrun.model.metrics import JudgedMetric, Metric

# The step in which a job waits for its lease.
WAIT_STEP = "wait for cards"


class Outcome(Word):
    """How a test ended."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    # It failed, and then passed on a retry.
    FLAKY = "flaky"

    @classmethod
    def _missing_(cls, value: object) -> "Outcome":
        return cls.FAILED  # A word from a later release must never count as a pass.


class Reason(Word):
    """Why a test failed or was skipped, where cardrun decided that and the test did not."""

    # The setting `exclude` names it.
    EXCLUDED = "excluded"
    # A marker keeps it off this backend.
    OTHER_BACKEND = "other_backend"
    # It belongs to a suite that this backend does not run.
    OTHER_SUITE = "other_suite"
    # The project's router skips it.
    ROUTER = "router"
    # No job of this backend can take it. It fails if none of another backend can.
    NO_JOB_FITS = "no_job_fits"
    # The entry stands for a submodule that is not checked out, or for a pointer of Git LFS.
    NOT_FETCHED = "not_fetched"
    # Its marker is malformed, or disagrees with its job.
    WRONG_MARKER = "wrong_marker"
    # The job stopped before its turn.
    NOT_RUN = "not_run"
    # Its process died while it ran.
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    # The entry stands for a whole process, which failed outside any test.
    PROCESS_FAILED = "process_failed"
    # It ran, and failed as its xfail marker expects. Its outcome is "skipped", as in pytest.
    EXPECTED_FAILURE = "expected_failure"
    # It failed, and the setting `quarantine` excuses that. Its outcome is "skipped" too.
    QUARANTINED = "quarantined"
    # Only for an attempt: it failed on a shared card, and the test then ran alone.
    FAILED_WHILE_SHARING = "failed_while_sharing"
    SLOWER_THAN_BASELINE = "slower_than_baseline"
    METRIC_REGRESSED = "metric_regressed"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "Reason":
        return cls.UNKNOWN


class Status(Word):
    """How a job ended. FAILED is the project's fault, and ERROR means that it was not judged."""

    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"

    @classmethod
    def _missing_(cls, value: object) -> "Status":
        return cls.ERROR


class JobReason(Word):
    """Why a job did not pass."""

    BUILD_FAILED = "build_failed"
    INSTALL_FAILED = "install_failed"
    SETUP_FAILED = "setup_failed"
    TESTS_FAILED = "tests_failed"
    NO_TESTS = "no_tests"
    ALL_SKIPPED = "all_skipped"
    # A process ran the checkout's files in place of the wheel's.
    CHECKOUT_IMPORTED = "checkout_imported"
    # No test of a benchmark job timed anything.
    NOTHING_MEASURED = "nothing_measured"
    WRONG_USAGE = "wrong_usage"
    UNAVAILABLE = "unavailable"
    NODE_LOST = "node_lost"
    CANCELLED = "cancelled"
    # A job that the setting `after` names did not pass.
    NOT_RUN = "not_run"
    # The job is still running, or was killed.
    UNFINISHED = "unfinished"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "JobReason":
        return cls.UNKNOWN


@dataclass(frozen=True)
class Attempt:
    """One run of one test."""

    outcome: Outcome
    seconds: float
    # The host's indices of the cards that its process held.
    cards: list[int]
    # Its process's log, relative to the job's folder.
    log: str
    reason: Reason | None = None


@dataclass(frozen=True)
class TestResult:
    __test__ = False  # pytest would take this class for a test.

    id: str
    outcome: Outcome
    seconds: float = 0.0
    # One line or a few that say why it did not pass, and the full traceback and output.
    message: str = ""
    detail: str = ""
    log: str = ""
    properties: dict[str, str] = field(default_factory=dict)
    reason: Reason | None = None
    # Empty if no process of this run reached the test, as when its pass is reused.
    attempts: list[Attempt] = field(default_factory=list)
    # What its servers logged in the attempts that failed, relative to the job's folder.
    server_logs: list[str] = field(default_factory=list)
    # Why the setting `quarantine` names it, whatever its outcome. Empty for other tests.
    quarantine: str = ""

    @property
    def file(self) -> str:
        return self.id.partition("::")[0]

    @property
    def has_run(self) -> bool:
        """An expected or a quarantined failure counts as skipped, and has run."""
        ran_and_failed = self.reason in (Reason.EXPECTED_FAILURE, Reason.QUARANTINED)
        return self.outcome is not Outcome.SKIPPED or ran_and_failed

    @property
    def regressions(self) -> int:
        """In how many of its attempts a metric has failed it."""
        return sum(attempt.reason is Reason.METRIC_REGRESSED for attempt in self.attempts)

    @property
    def has_skipped_itself(self) -> bool:
        return self.outcome is Outcome.SKIPPED and self.reason is None


@dataclass(frozen=True)
class Span:
    """One test process: its cards, and when it ran, in seconds after the job got its cards."""

    name: str
    cards: list[int]
    start: float
    end: float
    passed: bool
    # Its log, relative to the job's folder.
    log: str = ""
    # Whether another process was on its card meanwhile.
    shared: bool = False
    # False if it had to run again alone. Its failures then say nothing about its cards.
    counts: bool = True
    # The most MiB that the probe showed on each of its cards. Empty unless it was a lone case.
    peak_mib: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    """One step of a job, such as the build or the wait for cards."""

    name: str
    seconds: float


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    # The pieces that this shard took, and all pieces of the job.
    pieces: list[str] = field(default_factory=list)
    whole: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ReusedFrom:
    """An earlier run, and the files whose passes are taken from it."""

    run: str
    commit: str | None
    branch: str | None
    pull_request: str | None
    host: str
    # Unix time.
    finished: float
    files: list[str] = field(default_factory=list)

    def phrase(self) -> str:
        """For example "from run 41 (main, 1a2b3c4, 2026-03-01 14:05 UTC on gpu-7)"."""
        line = f"pull request {self.pull_request}" if self.pull_request else self.branch
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.finished))
        parts = [line, self.commit and self.commit[:7], f"{when} on {self.host}"]
        return f"from run {self.run} ({', '.join(filter(None, parts))})"


@dataclass(frozen=True)
class RanAgain:
    """The files and commands that were not reused, for one reason. That is for people."""

    reason: str
    files: list[str]


@dataclass(frozen=True)
class TestedWheel:
    __test__ = False  # pytest would take this class for a test.

    file: str
    url: str
    sha256: str
    # The content id of its source. A further wheel has only its own files there.
    source: str


@dataclass(frozen=True)
class NodeCards:
    host: str
    address: str
    cards: list[int]


@dataclass(frozen=True)
class JobResult:
    FORMAT: ClassVar[int] = 1

    job: str
    backend: str
    status: Status
    simulated: bool
    cards: list[int]
    # The number of tests with each outcome.
    tests: dict[str, int]
    # Why the job did not pass: `cause` is for people, and `reason` is for programs.
    cause: str = ""
    reason: JobReason | None = None
    vendor: str = ""
    commit: str | None = None
    branch: str | None = None
    # The commit's Unix time, and whether the source had uncommitted edits.
    committed: int = 0
    edited: bool = False
    has_untracked_files: bool = False
    partial: bool = False
    allowed_to_fail: bool = False
    # False if the setting `measure` is off.
    measured: bool = True
    host: str = ""
    # By rank. Empty for a job of one node.
    nodes: list[NodeCards] = field(default_factory=list)
    # 1, unless the CI service has run the job again.
    attempt: int = 1
    # Unix times.
    started: float = 0.0
    finished: float = 0.0
    # The seconds for which each card was held, added up. 0 for a backend without cards.
    card_seconds: float = 0.0
    steps: list[Step] = field(default_factory=list)
    shard: Shard | None = None
    # Processes that tests left running.
    leaked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Each test is in one of these two lists: the failed, flaky and skipped ones, and the rest.
    remarkable: list[TestResult] = field(default_factory=list)
    passed: list[TestResult] = field(default_factory=list)
    # The ids that pytest's options, such as -m, took out of a whole run. `tests` leaves them out.
    deselected: list[str] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    # By file, the GiB of a `memory` marker that would fit its unmarked one-card cases.
    suggested_memory: dict[str, int] = field(default_factory=dict)
    # What its tests have reported, on which model of card, and what the gate made of it.
    metrics: list[Metric] = field(default_factory=list)
    model: str = ""
    judged_metrics: list[JudgedMetric] = field(default_factory=list)
    # None unless it is a benchmark job.
    benchmarks: Benchmarks | None = None
    # The main wheel is the last.
    wheels: list[TestedWheel] = field(default_factory=list)
    # None unless edits were laid over the wheel of an earlier build.
    overlay: OverlayNote | None = None
    # Why each wheel was built and the environment changed, or that they were reused.
    reasons: list[str] = field(default_factory=list)
    # The versions of the frameworks that the tests had, and that the wheel was built with.
    frameworks: dict[str, str] = field(default_factory=dict)
    build_frameworks: dict[str, str] = field(default_factory=dict)
    # The words of a command that runs the whole job at a desk. A test's id may follow them.
    rerun: list[str] = field(default_factory=list)
    # With `reuse-passes`: the files that did not run again, whose tests count all the same.
    reused: list[str] = field(default_factory=list)
    reused_from: list[ReusedFrom] = field(default_factory=list)
    ran_again: list[RanAgain] = field(default_factory=list)

    @staticmethod
    def upgrade(document: dict[str, Any]) -> dict[str, Any]:
        """Work out what the first release did not store."""
        if "card_seconds" in document:
            return document

        spans = document.get("spans", [])
        # Its jobs held all their cards until their end.
        last_end = max((span["end"] for span in spans), default=0.0)
        cards = 0 if document["backend"] == "cpu" else len(document["cards"])
        has_failed_tests = document["status"] == Status.FAILED and document["tests"].get("failed")
        return document | {
            "card_seconds": cards * last_end,
            "started": document.get("started") or document.get("finished", 0.0),
            "reason": JobReason.TESTS_FAILED if has_failed_tests else document.get("reason"),
            "remarkable": [_upgrade_test(test, spans) for test in document.get("remarkable", [])],
        }

    @property
    def lists_all_tests(self) -> bool:
        """A result may count the tests that passed without listing them."""
        return len(self.passed) >= self.tests.get(Outcome.PASSED, 0)

    @property
    def name(self) -> str:
        return shard_name(self.job, self.shard)

    @property
    def lets_session_pass(self) -> bool:
        is_excused = self.status is Status.FAILED and self.allowed_to_fail
        return self.status is Status.PASSED or is_excused


def _upgrade_test(test: dict[str, Any], spans: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The first release had its reason in its message, and its cards only in its file's span."""
    message = test.get("message", "")
    if message.startswith("not run: "):
        return test | {"reason": Reason.NOT_RUN}
    if message.startswith("expected failure: ") and "[NOTRUN]" not in message:
        return test | {"reason": Reason.EXPECTED_FAILURE}

    for span in spans:
        is_its_process = span["name"] == test["id"].partition("::")[0] and not span["passed"]
        if is_its_process and test["outcome"] != Outcome.SKIPPED:
            attempt = {"outcome": Outcome.FAILED, "seconds": test.get("seconds", 0.0)}
            return test | {
                "attempts": [attempt | {"cards": span["cards"], "log": test.get("log", "")}]
            }
    return test


def shard_name(job: str, shard: Shard | None) -> str:
    """The name of a job's shard, such as "cuda_unit.2of4"; without shards, the job's own."""
    if shard is None:
        return job
    return f"{job}.{shard.index}of{shard.count}"


def count_outcomes(tests: Iterable[TestResult]) -> dict[str, int]:
    counts = Counter(test.outcome for test in tests)
    return {outcome.value: counts[outcome] for outcome in Outcome}


def why_nothing_was_tested(tests: Sequence[TestResult]) -> str | None:
    """Tests that cardrun's own markers and settings skip are not meant to run."""
    meant_to_run = [test for test in tests if test.reason in (None, Reason.NOT_RUN)]
    if not meant_to_run or any(test.has_run for test in tests):
        return None
    first = meant_to_run[0]
    return (
        f"Every test skipped itself, such as {first.id} ({first_line(first.message)}). Give the "
        "job what they need, or say in 'exclude' why they do not run."
    )


def describe_counts(counts: Mapping[str, int]) -> str:
    """For example "12 passed, 1 skipped"."""
    parts = [f"{number} {outcome}" for outcome, number in counts.items() if number]
    return ", ".join(parts) or "no tests"


def status_for(error: BaseException | None) -> Status:
    """The status of a job that this error has ended."""
    if error is None:
        return Status.PASSED
    return Status.FAILED if isinstance(error, errors.Failed) else Status.ERROR


def reason_for(error: BaseException | None) -> JobReason | None:
    if error is None:
        return None
    for kind, reason in _REASON_FOR_ERROR.items():
        if isinstance(error, kind):
            return reason
    return JobReason.UNKNOWN


_REASON_FOR_ERROR = {
    errors.BuildFailed: JobReason.BUILD_FAILED,
    errors.InstallFailed: JobReason.INSTALL_FAILED,
    errors.SetupFailed: JobReason.SETUP_FAILED,
    errors.NoTests: JobReason.NO_TESTS,
    errors.UsageError: JobReason.WRONG_USAGE,
    errors.NotRun: JobReason.NOT_RUN,
    errors.Unfinished: JobReason.UNFINISHED,
    errors.NodeLost: JobReason.NODE_LOST,
    errors.Unavailable: JobReason.UNAVAILABLE,
    errors.Cancelled: JobReason.CANCELLED,
}
