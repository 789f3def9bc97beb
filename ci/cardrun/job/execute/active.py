"""A batch that has started, with its current process."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from cardrun.base.tree import Snapshot
from cardrun.hardware.peaks import Peaks
from cardrun.job.execute.launch import TestProcess
from cardrun.job.execute.streaming import LogReader
from cardrun.model.results import Span
from cardrun.suite.outcome.process_record import ProcessEnd, ProcessRecord
from cardrun.suite.outcome.retries import BatchResults, may_be_a_neighbours_fault
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Allocation


@dataclass(frozen=True)
class EndedProcess:
    record: ProcessRecord
    span: Span
    leaked: Sequence[str]
    was_in_debugger: bool


@dataclass(eq=False)
class ActiveBatch:
    """A batch that has started. It keeps its cards until it ends, or is to start over."""

    batch: Batch
    cards: Allocation
    results: BatchResults
    # Its current process, what that has told, and when it started.
    process: TestProcess
    record: ProcessRecord
    started: float
    # The copy of the source at that time. Empty in a job that runs nothing again.
    files_before: Snapshot
    log_reader: LogReader
    shown_files: set[str] = field(default_factory=set)
    # The batch's processes that have ended.
    ended: list[EndedProcess] = field(default_factory=list)
    was_in_debugger: bool = False
    # Whether another process has been on its card at any time while the current one ran.
    has_shared: bool = False
    # Whether a neighbour may have made one of its tests fail or skip itself.
    must_run_alone: bool = False
    # None where the memory of its cards is not watched.
    peaks: Peaks | None = None

    @property
    def log(self) -> str:
        return f"logs/{self.process.shell.log.name}"

    @property
    def seconds(self) -> float:
        """How long its current process has run."""
        return time.monotonic() - self.started

    def add_end(self, end: ProcessEnd, *, succeeded: bool) -> None:
        """Add the results of its process, which has ended by itself."""
        if self.batch.command is not None:
            self.record.end_command(self.process.command_results(succeeded=succeeded), end)
            self.results.add_command_process(self.record, self.log)
            return

        self.record.end_pytest(end)

        # A debugger that was quit leaves no chance to run it again.
        if self.has_shared and not self.was_in_debugger:
            self.must_run_alone = any(map(may_be_a_neighbours_fault, self.record.results.values()))

        if self.must_run_alone:
            self.results.add_doubtful_process(self.record, self.log)
        else:
            self.results.add_pytest_process(self.record, self.log)
