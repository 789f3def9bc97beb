"""The batches that are to get another process, and what that must not see of the earlier ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cardrun.base.console import Console
from cardrun.base.text import first_few
from cardrun.base.tree import Snapshot
from cardrun.job.execute.active import ActiveBatch
from cardrun.job.source_copy import Changes, CopyWatcher
from cardrun.model.jobs import Job
from cardrun.suite.schedule.batches import Batch


@dataclass
class Rerun:
    # With the demand of the next process.
    batch: Batch
    # The batch as its last process has left it.
    earlier: ActiveBatch
    # What was written into the copy of the source from this time on is undone. None: nothing is.
    undo_from: int | None
    # Whether it waits until nothing runs, so that the copy can be restored.
    is_postponed: bool = False


def next_run(active: ActiveBatch, *, avoid_cards: bool) -> Rerun:
    """`active` has ended its process, and needs another one."""
    demand = replace(active.batch.demand, is_rerun=True)
    undo_from = None

    if active.results.stands_in:
        # This run stands in for the first, so it must not pass thanks to anything that one wrote.
        undo_from = 0
    elif active.results.is_retry:
        # This is None after a crash, and then no test has run after the failure.
        undo_from = active.process.first_failure_time()
        if avoid_cards and active.cards:
            demand = replace(demand, failed_on=(*demand.failed_on, active.cards))

    return Rerun(replace(active.batch, demand=demand), active, undo_from)


def may_rerun(job: Job, batches: Sequence[Batch]) -> bool:
    """Only a job that may run a test again needs to know what its tests write."""
    may_share = sum(batch.demand.memory_gib is not None for batch in batches) > 1
    return job.settings.retries > 0 or may_share or bool(job.settings.quarantine or job.metrics)


class Reruns:
    def __init__(self, watcher: CopyWatcher | None, console: Console) -> None:
        self._console = console
        self._watcher = watcher
        self._by_key: dict[str, Rerun] = {}

    def __iter__(self) -> Iterator[Rerun]:
        return iter(self._by_key.values())

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def snapshot(self) -> Snapshot:
        return self._watcher.snapshot() if self._watcher else {}

    def add(self, rerun: Rerun) -> None:
        self._by_key[rerun.batch.key] = rerun

    def of(self, batch: Batch) -> Rerun | None:
        return self._by_key.get(batch.key)

    def remove(self, rerun: Rerun) -> None:
        del self._by_key[rerun.batch.key]

    def must_postpone(self, rerun: Rerun) -> bool:
        """Ask this just before its start, since other processes write while it waits for cards."""
        return bool(self._changes_to_undo(rerun))

    def restore_copy(self) -> list[Batch]:
        """Call this while no process runs, since it takes files away. Return what may start."""
        assert self._watcher is not None
        changes: Changes = {}
        for rerun in self:
            changes |= self._changes_to_undo(rerun)
            rerun.undo_from = None
            rerun.is_postponed = False

        if changes:
            kept = self._watcher.undo(changes)
            self._console.say(
                f"Retries must not see the changes to {first_few(sorted(changes))}. What the "
                f"tests wrote is kept in {kept}."
            )
        return [rerun.batch for rerun in self]

    def _changes_to_undo(self, rerun: Rerun) -> Changes:
        if self._watcher is None or rerun.undo_from is None:
            return {}
        return self._watcher.changes_to_undo(rerun.earlier.files_before, rerun.undo_from)
