"""All that a test job has found out so far."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.text import first_few
from cardrun.coverage_data.measurements import Measurements
from cardrun.guest.protocol import OutputEvent
from cardrun.job.ended import EndedBatch
from cardrun.job.prepare.install import Installation
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.jobs import Job
from cardrun.model.manifests import TracedFile
from cardrun.model.results import Outcome, RanAgain, ReusedFrom, Shard, Span, TestResult, shard_name
from cardrun.source.tree import SourceTree
from cardrun.suite.route.routing import Piece


@dataclass
class JobProgress:
    """Each step adds to this as it goes, so that a job which is cut short keeps its results."""

    job: Job
    # The job's folder, which gets its logs and results.
    folder: Path
    # Whether arguments may have kept some of its tests from running.
    partial: bool
    is_at_desk: bool = True
    shard: Shard | None = None
    # The words of a command that runs the job at a desk.
    rerun: list[str] = field(default_factory=list)
    attempt: int = 1
    started: float = field(default_factory=time.time)

    tree: SourceTree | None = None
    bundle_key: str | None = None
    installation: Installation | None = None
    cards: list[int] = field(default_factory=list)
    card_seconds: float = 0.0
    # Where the test processes save their coverage. None if nothing is measured.
    coverage_folder: Path | None = None
    # What coverage.py's plugins said about their files, by the project's paths.
    traced: dict[str, TracedFile] = field(default_factory=dict)
    configuring_plugins: list[str] = field(default_factory=list)
    benchmarks: Benchmarks | None = None

    tests: list[TestResult] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    suggested_memory: dict[str, int] = field(default_factory=dict)
    # The measured seconds of each piece or command that ran whole and passed.
    durations: dict[str, float] = field(default_factory=dict)
    # What the processes have written for options such as --junitxml.
    output_files: list[OutputEvent] = field(default_factory=list)
    leaked_processes: list[str] = field(default_factory=list)
    # Files of the wheel's packages that a process took from a source tree.
    source_imports: set[str] = field(default_factory=set)
    matched_exclusions: set[str] = field(default_factory=set)
    matched_selectors: set[str] = field(default_factory=set)
    deselected: set[str] = field(default_factory=set)
    # The pieces whose process has collected none of their tests.
    empty_pieces: list[Piece] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    # For `reuse-passes`: the batches that have run, and what was taken from earlier runs.
    ended_batches: list[EndedBatch] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    reused_from: list[ReusedFrom] = field(default_factory=list)
    reused_coverage: Measurements | None = None
    ran_again: list[RanAgain] = field(default_factory=list)

    @property
    def name(self) -> str:
        return shard_name(self.job.name, self.shard)

    @property
    def may_test_nothing(self) -> bool:
        """A person may pick a test that skips itself. In CI, the job's pass is all that is seen."""
        return self.partial and self.is_at_desk

    @property
    def failures(self) -> list[TestResult]:
        return [test for test in self.tests if test.outcome is Outcome.FAILED]

    def follow(self, first_round: "JobProgress") -> None:
        """Keep what still holds of a round whose results are given up."""
        self.started = first_round.started
        self.card_seconds = first_round.card_seconds

        flaky = [test.id for test in first_round.tests if test.outcome is Outcome.FLAKY]
        if flaky:
            self.warnings.append(f"Flaky before the job started again: {first_few(flaky)}.")
