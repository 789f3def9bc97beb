"""What one batch has added to its job's progress, kept apart so that it can be reused."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.job.execute.active import ActiveBatch
from cardrun.model.results import Reason, TestResult
from cardrun.suite.schedule.batches import Batch


@dataclass(frozen=True)
class EndedBatch:
    batch: Batch
    tests: Sequence[TestResult]
    # The log of its last process, whose name the notes and the coverage of that process have too.
    log: str
    has_run_all: bool
    deselected: list[str]
    matched_exclusions: list[str]
    warnings: list[str]

    @property
    def owner(self) -> str:
        return self.log.rpartition("/")[2].removesuffix(".log")


def ended_batch(active: ActiveBatch, tests: Sequence[TestResult]) -> EndedBatch:
    record = active.record
    masked = active.process.shell.secrets.masked
    has_gaps = record.collected is None or any(test.reason is Reason.NOT_RUN for test in tests)

    return EndedBatch(
        batch=active.batch,
        tests=tests,
        log=active.log,
        has_run_all=not has_gaps and not record.unfinished,
        deselected=sorted(map(masked, record.deselected)),
        matched_exclusions=sorted(record.matched_exclusions),
        warnings=[masked(warning) for warning in record.warnings],
    )
