"""The records that jobs and reports add to the history. The code for it is in `history/`."""

from dataclasses import dataclass, field
from typing import ClassVar

from cardrun.model.metrics import BENCHMARK_METRIC, JudgedMetric
from cardrun.model.results import Outcome, Status


@dataclass(frozen=True)
class Origin:
    """The run that wrote a record, and the source that it tested."""

    run: str
    content_id: str
    commit: str | None = None
    # The commit's Unix time.
    committed: int = 0
    branch: str | None = None
    pull_request: str | None = None
    # Whether the source had uncommitted edits, so that its results are not the commit's.
    edited: bool = False

    @property
    def is_of_a_branch(self) -> bool:
        return not self.pull_request and not self.edited


@dataclass(frozen=True)
class Trouble:
    """A test that failed in a job, for good or until a retry."""

    id: str
    # FAILED, also in quarantine, or FLAKY.
    outcome: Outcome
    # Its failed attempts' own time, and its share of the rest of their processes, times the cards.
    card_seconds: float
    message: str


@dataclass(frozen=True)
class CardUse:
    index: int
    # How many test processes held the card, and how many of those failed.
    processes: int
    failed: int


@dataclass(frozen=True)
class TestList:
    """The tests that ran in a job. Most jobs run the same ones again, and share this record."""

    FORMAT: ClassVar[int] = 1
    __test__ = False  # pytest would take this class for a test.

    tests: list[str]
    files: list[str]


@dataclass(frozen=True)
class JobRecord:
    FORMAT: ClassVar[int] = 1

    origin: Origin
    job: str
    # The name of the job, or of its shard.
    name: str
    backend: str
    status: Status
    # Unix time.
    started: float
    # The digest of its TestList.
    test_list: str
    simulated: bool = False
    partial: bool = False
    # Whether it came to all of its tests, so that one which it did not run has not failed.
    complete: bool = False
    # How many shards its job had.
    shards: int = 1
    cancelled: bool = False
    host: str = ""
    card_seconds: float = 0.0
    wait_seconds: float = 0.0
    troubles: list[Trouble] = field(default_factory=list)
    # The reason for each test that ran in quarantine.
    quarantined: dict[str, str] = field(default_factory=dict)
    # The time of each of the TestList's files, in their order. 0 if one of its tests failed.
    file_seconds: list[float] = field(default_factory=list)
    cards: list[CardUse] = field(default_factory=list)
    # The cards' model, each benchmark's median seconds, and what the tests have reported.
    model: str = ""
    benchmarks: dict[str, float] = field(default_factory=dict)
    metrics: list[JudgedMetric] = field(default_factory=list)

    @property
    def all_metrics(self) -> list[JudgedMetric]:
        """A benchmark's time is a metric too, with a gate of its own."""
        times = self.benchmarks.items()
        return [
            *self.metrics,
            *(JudgedMetric(test, BENCHMARK_METRIC, at, "s") for test, at in times),
        ]

    @property
    def order(self) -> tuple[int, float]:
        """Sorts records by their commits. A rerun of an old commit says nothing about today."""
        return self.origin.committed, self.started


@dataclass(frozen=True)
class CoverageRecord:
    """The total of a report to which every job had sent its whole data."""

    FORMAT: ClassVar[int] = 1

    origin: Origin
    # Unix time.
    started: float
    # The backends and suites of its jobs. Only totals of the same ones can be compared.
    scope: str
    percent: float
    simulated: bool = False
