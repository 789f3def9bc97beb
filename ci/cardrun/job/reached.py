"""How far a job has come: the values that its steps have returned."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.job.findings import Findings
from cardrun.job.measure import Measured
from cardrun.job.nodes.peers import Peers
from cardrun.job.passes.reuse import Restored
from cardrun.job.prepare.install import Installation
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.jobs import Job
from cardrun.model.metrics import JudgedMetric
from cardrun.model.results import Shard, shard_name
from cardrun.services.detect import CiRun
from cardrun.source.tree import SourceTree


@dataclass(frozen=True)
class Reached:
    job: Job
    ci: CiRun
    # The job's folder, which gets its logs and results.
    folder: Path
    # Whether arguments may have kept some of its tests from running.
    is_narrowed: bool
    # The words of a command that runs the job at a desk.
    rerun: list[str]
    started: float
    shard: Shard | None
    # The card time of a first round whose results were given up.
    earlier_card_seconds: float = 0.0
    peers: Peers | None = None

    # Each of these is None until its step has ended.
    tree: SourceTree | None = None
    installation: Installation | None = None
    restored: Restored | None = None
    leased: LeasedCards | None = None
    measured: Measured | None = None
    benchmarks: Benchmarks | None = None
    # The model of its cards, and what its tests have reported on them.
    model: str = ""
    metrics: Sequence[JudgedMetric] = ()

    @property
    def name(self) -> str:
        return shard_name(self.job.name, self.shard)

    @property
    def card_seconds(self) -> float:
        holders = [holder for holder in (self.leased, self.peers) if holder]
        return self.earlier_card_seconds + sum(holder.card_seconds for holder in holders)

    def is_partial(self, findings: Findings) -> bool:
        """A debugger takes coverage.py's place, and the user may change what the tests do."""
        return self.is_narrowed or findings.was_in_debugger

    def may_test_nothing(self, findings: Findings) -> bool:
        """A person may pick a test that skips itself. In CI, the job's pass is all that is seen."""
        return self.is_partial(findings) and self.ci.service is None
