"""A batch that has started, with its current process."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.tree import Snapshot
from cardrun.guest.shared.metric_patterns import OUTPUT_MARK, find_metrics
from cardrun.guest.testing.shorten import last_lines, read_ends
from cardrun.hardware.peaks import Peaks
from cardrun.job.execute.launch import TestProcess
from cardrun.job.execute.ranks import Patience, rank_log_name
from cardrun.job.logs.streaming import LogReader
from cardrun.model.jobs import Job
from cardrun.model.results import Outcome, Span, TestResult
from cardrun.process.run import ProcessResult
from cardrun.suite.outcome.process_record import ProcessEnd, ProcessRecord
from cardrun.suite.outcome.ranks import RanksRecord
from cardrun.suite.outcome.retries import BatchResults, may_be_a_neighbours_fault, not_run
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Allocation

_TAIL_LINES = 40
_SEARCHED_BYTES = 64 << 20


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
    _readers: dict[Path, LogReader] = field(default_factory=dict)
    # When each result of a process that spans nodes has come.
    _result_times: dict[str, float] = field(default_factory=dict)
    _patience: Patience = field(default_factory=Patience)

    @property
    def log(self) -> str:
        return f"logs/{self.process.shell.log.name}"

    @property
    def seconds(self) -> float:
        """How long its current process has run."""
        return time.monotonic() - self.started

    def log_readers(self) -> dict[str, LogReader]:
        """For its process's log and that of each rank, by what is to stand before their lines."""
        shell = self.process.shell
        logs = {"": (shell.draft, shell.log)}
        for rank in sorted(self.record.ranks) if isinstance(self.record, RanksRecord) else ():
            logs[f"[rank {rank}] "] = (self._rank_log(rank), self._rank_log(rank))

        for draft, log in logs.values():
            self._readers.setdefault(draft, LogReader(draft, log, shell.secrets))
        return {label: self._readers[draft] for label, (draft, _) in logs.items()}

    def read_events(self) -> None:
        for event in self.process.new_events():
            self.record.add_event(event)
        if self.batch.demand.nodes > 1:
            now = time.monotonic()
            self._result_times = dict.fromkeys(self.record.results, now) | self._result_times

    def excuse_failures_after(self, moment: float) -> None:
        """These tests may have failed only because a node was gone."""
        for test in list(self.record.results.values()):
            if (
                test.outcome is Outcome.FAILED
                and self._result_times.get(test.id, math.inf) > moment
            ):
                self.record.results[test.id] = not_run(test.id, "a node was lost")

    def end_stuck_ranks(self) -> None:
        if not isinstance(self.record, RanksRecord):
            return
        trouble = None if self.process.is_at_a_prompt else self.record.trouble
        if self._patience.has_run_out(trouble):
            self.process.stop()

    def add_end(self, result: ProcessResult, job: Job) -> None:
        """Add the results of its process, which the job has not stopped."""
        shell = self.process.shell
        tail = shell.tail(_TAIL_LINES + result.stacks.count("\n"))
        record = self.record
        if (
            isinstance(record, RanksRecord)
            and record.worst_exit is not None
            and not result.timed_out
        ):
            result = ProcessResult(record.exit_codes[record.worst_exit])
            tail = shell.secrets.masked(last_lines(self._rank_log(record.worst_exit), _TAIL_LINES))

        end = ProcessEnd(
            result.code,
            result.timed_out,
            result.cause(shell.timeout),
            tail,
            job.settings.test_timeout,
        )
        if self.batch.command is not None:
            tests = self.process.command_results(succeeded=result.ok)
            if found := self._metrics_in_logs(job).get(""):
                # Nothing says which of a command's tests has printed it.
                own = (
                    tests.pop() if len(tests) == 1 else TestResult(self.batch.name, Outcome.PASSED)
                )
                tests.append(replace(own, properties=found | own.properties))
            self.record.end_command(tests, end)
            self.results.add_command_process(self.record, self.log)
            return

        for test_id, found in self._metrics_in_logs(job).items():
            record.add_properties(test_id, found)
        self.record.end_pytest(end)
        if isinstance(record, RanksRecord) and len(record.ranks) == 1 < len(self.cards):
            record.warnings.append(
                f"The launcher started only one rank of {self.batch.name}, "
                f"on {len(self.cards)} cards."
            )

        # A debugger that was quit leaves no chance to run it again.
        if self.has_shared and not self.was_in_debugger:
            self.must_run_alone = any(map(may_be_a_neighbours_fault, self.record.results.values()))

        if self.must_run_alone:
            self.results.add_doubtful_process(self.record, self.log)
        else:
            self.results.add_pytest_process(self.record, self.log)

    def _metrics_in_logs(self, job: Job) -> dict[str, dict[str, str]]:
        """What pytest has not captured, by test. All before the first test is under ""."""
        found: dict[str, dict[str, str]] = {}
        ranks = sorted(self.record.ranks) if isinstance(self.record, RanksRecord) else []
        shell = self.process.shell
        logs = [*map(self._rank_log, reversed(ranks)), shell.draft, shell.log]
        for log in filter(Path.exists, logs if job.metric_patterns else ()):
            text = read_ends(log, _SEARCHED_BYTES).decode(errors="replace")
            for part in f"\n{text}".split(OUTPUT_MARK):
                test_id, _, output = part.partition("\n")
                found.setdefault(test_id, {}).update(find_metrics(job.metric_patterns, output))
        return found

    def _rank_log(self, rank: int) -> Path:
        logs, name = self.process.extra_logs, rank_log_name(rank)
        on_other_nodes = logs.glob(f"node-*/{name}") if self.batch.demand.nodes > 1 else iter(())
        return next(on_other_nodes, logs / name)
