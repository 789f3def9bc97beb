"""Taking stored passes in place of running their tests."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import plural
from cardrun.coverage_data.measurements import Measurements
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.passes.choosing import Choice, choose, refuse_passes_without, run_writers_too
from cardrun.job.passes.recording import PassRecorder
from cardrun.job.passes.records import Pass
from cardrun.model.manifests import TracedFile
from cardrun.model.results import RanAgain, ReusedFrom
from cardrun.suite.schedule.batches import Batch


@dataclass(frozen=True)
class Restored:
    """What a job has taken from earlier runs, and why it has not taken the rest."""

    choices: Sequence[Choice] = ()
    coverage: Measurements = field(default_factory=Measurements)
    traced: dict[str, TracedFile] = field(default_factory=dict)
    origins: list[ReusedFrom] = field(default_factory=list)
    # Stores this run's passes in turn.
    recorder: PassRecorder | None = None

    @property
    def batches_left(self) -> list[Batch]:
        return [choice.batch for choice in self.choices if not choice.entry]

    @property
    def files(self) -> list[str]:
        """A file's tests may be in several batches, if they differ in their cards."""
        files = {file for origin in self.origins for file in origin.files}
        return sorted(files - _files_of(self.batches_left))

    @property
    def ran_again(self) -> list[RanAgain]:
        batches = defaultdict(list)
        for choice in self.choices:
            if not choice.entry:
                batches[choice.reason].append(choice.batch)
        return [RanAgain(reason, sorted(_files_of(batches[reason]))) for reason in batches]

    def why_start_again(self, findings: Findings) -> str | None:
        """Ask this after the tests. One of them may have left a file that fails a reused one."""
        if not self.recorder or not self.origins:
            return None

        for writer, leftover in self.recorder.leftovers(findings):
            if reason := refuse_passes_without(writer, leftover, self.choices):
                return reason
        return None


def restore(
    batches: Sequence[Batch],
    recorder: PassRecorder,
    findings: Findings,
    console: Console,
    *,
    why_not: str | None,
) -> Restored:
    """Add the outcome of each batch whose pass still holds. `why_not` is a reason to take none."""
    if not why_not:
        try:
            restored = _take(_choose(batches, recorder), recorder, findings)
        except Unavailable as error:
            findings.note(f"No passes are reused. {error}")
            why_not = "The stored passes cannot be read."
    if why_not:
        restored = Restored([Choice(batch, reason=why_not) for batch in batches], recorder=recorder)

    for origin in restored.origins:
        console.say(f"Reusing {plural(len(origin.files), 'file')} {origin.phrase()}.")
    if files := _files_of(restored.batches_left):
        job = recorder.store.job
        console.say(f"{plural(len(files), 'file')} to run. To see why: cardrun why {job}")
    return restored


def _choose(batches: Sequence[Batch], recorder: PassRecorder) -> list[Choice]:
    choices = choose(batches, recorder.store.runs(), recorder.notes.inputs, recorder.options)
    unexplained = [choice for choice in choices if not choice.entry and not choice.reason]
    last = recorder.store.last_stamp() if unexplained else None

    reason = "No pass of it is stored."
    if last and last.key != recorder.stamp.key:
        reason = f"Changed since the job's last run: {recorder.stamp.changes_since(last)}."
    for choice in unexplained:
        choice.reason = reason

    run_writers_too(choices)
    return choices


def _take(choices: Sequence[Choice], recorder: PassRecorder, findings: Findings) -> Restored:
    by_run = defaultdict(list)
    for choice in choices:
        if choice.run:
            by_run[choice.run.passes_url].append(choice)

    coverage = Measurements()
    traced: dict[str, TracedFile] = {}
    origins = []
    outcomes = []
    for group in by_run.values():
        run = group[0].run
        assert run is not None
        entries = [choice.entry for choice in group if choice.entry]
        files: set[str] = set()
        for choice, content in zip(group, recorder.store.passes(run, entries), strict=True):
            coverage.merge(content.coverage.measurements())
            traced |= content.traced
            outcomes.append(_outcome_of(choice.batch, content))
            files.update(test.file for test in content.tests)
            files.update(piece.file for piece in choice.batch.pieces)
        origins.append(replace(run.record.origin, files=sorted(files)))

    # Nothing is added before all is read, since one damaged pass makes every batch run.
    for outcome in outcomes:
        findings.add(outcome)
    return Restored(choices, coverage, traced, origins, recorder)


def _outcome_of(batch: Batch, content: Pass) -> BatchOutcome:
    files = {test.file for test in content.tests}
    return BatchOutcome(
        tests=content.tests,
        batch=batch,
        empty_pieces=[piece for piece in batch.pieces if piece.file not in files],
        deselected=content.deselected,
        matched_exclusions=content.matched_exclusions,
        warnings=content.warnings,
    )


def _files_of(batches: Collection[Batch]) -> set[str]:
    files = {piece.file for batch in batches for piece in batch.pieces}
    return files | {batch.name for batch in batches if not batch.pieces}
