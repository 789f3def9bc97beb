"""Storing how a job's batches have ended, so that later runs can reuse the passes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError
from cardrun.base.files import parent_folders
from cardrun.base.tree import Snapshot, changed_names
from cardrun.base.watcher import Seen
from cardrun.coverage_data.data import read_journals
from cardrun.envs.watching.hook import watching_shell
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.measure import Measured
from cardrun.job.passes.choosing import batch_id, piece_names
from cardrun.job.passes.inputs import Kind, only_files
from cardrun.job.passes.notes import NoteReader, Observed
from cardrun.job.passes.records import Coverage, Entry, Pass, RunRecord
from cardrun.job.passes.storing import PassStore
from cardrun.job.source_copy import take_snapshot
from cardrun.model.results import Outcome, Reason, ReusedFrom
from cardrun.model.stamp import Stamp
from cardrun.process.cancel import time_limit_after_cancel
from cardrun.process.run import Shell
from cardrun.suite.schedule.batches import Batch

_SECONDS_IF_CANCELLED = 1.5
_FAILED = "A test of its process failed last time."
_FLAKY = "A test of its process was flaky last time."
_QUARANTINED = "A test of its process failed in quarantine last time."
_SKIPPED = "A test of its process skipped itself last time, and the cause may be gone."
_UNFINISHED = "Its process did not finish last time."
_UNWATCHED = "A process could not be watched last time, so what it read is unknown."
_CHECKOUT_IMPORTED = "The job imported the checkout in place of the wheel last time."


@dataclass(frozen=True)
class _Ran:
    """A batch of tests that has run, and what its last process has looked at."""

    batch: Batch
    outcome: BatchOutcome
    # The name of that process's log, notes and coverage.
    owner: str
    # None if it could not be watched.
    usage: Observed | None

    @property
    def inputs(self) -> set[str]:
        usage = self.usage or Observed()
        inputs = usage.inputs | {Kind.FILE.of(piece.file) for piece in self.batch.pieces}
        if self.batch.runs_other_files:
            inputs.add(Kind.UNROUTED.of())

        return inputs


@dataclass(frozen=True)
class PassRecorder:
    store: PassStore
    stamp: Stamp
    notes: NoteReader
    files_before: Snapshot
    # The user's options for pytest.
    options: Sequence[str]
    # This run.
    origin: ReusedFrom
    # What the watcher has seen. It is empty unless the tests have started.
    _seen: list[Seen] = field(default_factory=list)

    @property
    def notes_folder(self) -> Path:
        return self.notes.copy.with_name("notes")

    @contextmanager
    def watching(
        self, batches: Sequence[Batch], shell: Shell, findings: Findings
    ) -> Iterator[None]:
        """The batches run in this block. If the job is killed, their earlier passes are void."""
        entries = []
        for batch in batches:
            files = [Kind.FILE.of(piece.file) for piece in batch.pieces]
            entries.append(self._entry(batch, self.notes.inputs.values(files), _UNFINISHED))
        with _noting_failure(findings):
            self.store.add(RunRecord(self.origin, entries), [])

        with watching_shell(self.notes.copy, shell) as seen:
            self._seen.append(seen)
            yield

    def record(
        self,
        findings: Findings,
        measured: Measured | None,
        error: BaseException | None,
        *,
        is_whole: bool,
    ) -> None:
        """`error` is what ended the job early, if anything did. A job does not fail for this."""
        if not self._seen:
            return

        # The batches that a cancelled job has finished are as good as any.
        is_sound = error is None or isinstance(error, Cancelled)
        with _noting_failure(findings), time_limit_after_cancel(_SECONDS_IF_CANCELLED):
            self._record(findings, measured, with_passes=is_sound and is_whole)

    def leftovers(self, findings: Findings) -> list[tuple[Batch, str]]:
        """Each batch that may have left a file which matters to another, with one such file."""
        batches = self._batches(findings)
        writers = self._writers(batches)
        return [(ran.batch, writers[ran.owner]) for ran in batches if ran.owner in writers]

    def _batches(self, findings: Findings) -> list[_Ran]:
        batches = []
        for outcome in findings.outcomes:
            if outcome.batch and outcome.spans and not outcome.batch.command:
                owner = Path(outcome.spans[-1].log).stem
                usage = self.notes.read(self.notes_folder / owner)
                batches.append(_Ran(outcome.batch, outcome, owner, usage))
        return batches

    def _record(self, findings: Findings, measured: Measured | None, *, with_passes: bool) -> None:
        batches = self._batches(findings)
        inputs = self.notes.inputs
        leftovers = self._writers(batches)
        usages = [ran.usage for ran in batches if ran.usage]
        shared = inputs.values(self.notes.inputs_of_all(self._seen[0], usages))
        job_obstacle = self._job_obstacle(findings)

        entries = []
        passes = []
        writers = []
        for ran in batches:
            values = inputs.values(ran.inputs) | (ran.usage.outside if ran.usage else {})
            if ran.owner in leftovers:
                # Any batch may have needed what it has left, and so depends on all that it does.
                shared |= values
                writers += [piece.file for piece in ran.batch.pieces]
            if obstacle := _obstacle(ran) or job_obstacle:
                # A failure may read things that a pass does not, and must count all the same.
                files = inputs.values(only_files(ran.inputs))
                entries.append(self._entry(ran.batch, files, obstacle))
            elif with_passes:
                entry = self._entry(ran.batch, values, "")
                entries.append(replace(entry, leftover=leftovers.get(ran.owner)))
                passes.append((entries[-1], ran))

        # One at a time, since each has the coverage of a whole process.
        contents = ((entry, _pass_of(ran, measured)) for entry, ran in passes)
        origin = replace(self.origin, finished=time.time())
        self.store.add(RunRecord(origin, entries, shared, writers), contents)
        self.store.set_last_stamp(self.stamp.record)

    def _entry(self, batch: Batch, values: dict[str, str], obstacle: str) -> Entry:
        return Entry(batch_id(batch, self.options), piece_names(batch), values, obstacle)

    def _job_obstacle(self, findings: Findings) -> str:
        owners = {Path(span.log).stem for span in findings.spans}
        if any(file.name not in owners for file in self.notes_folder.iterdir()):
            return _UNWATCHED
        return _CHECKOUT_IMPORTED if findings.source_imports else ""

    def _writers(self, batches: Sequence[_Ran]) -> dict[str, str]:
        """For each process that may have left a file which matters to another, one such file."""
        usages = {ran.owner: ran.usage for ran in batches if ran.usage}
        writers: dict[str, str] = {}
        for name in sorted(
            changed_names(self.files_before, take_snapshot(self.notes.copy, self.files_before))
        ):
            if name.endswith("/"):
                continue

            # A file may have come with its folder.
            places = {name, *parent_folders(name)}
            authors = {owner for owner, usage in usages.items() if places & usage.written}
            readers = {owner for owner, usage in usages.items() if name in usage.read}
            if not self.notes.inputs.source.is_output(name) or readers - authors:
                # What no Python code has written may be the work of any process.
                writers |= dict.fromkeys(authors or usages, name)
        return writers


def _pass_of(ran: _Ran, measured: Measured | None) -> Pass:
    coverage = Coverage()
    traced = {}
    if measured:
        data = read_journals(measured.folder / ran.owner)
        coverage = Coverage.of(data.renamed(measured.project_paths(data.files)))
        traced = {file: measured.traced[file] for file in coverage.files if file in measured.traced}

    outcome = ran.outcome
    return Pass(
        # No process of the run that reuses them will have reached these tests.
        tests=[replace(test, log="", attempts=[], server_logs=[]) for test in outcome.tests],
        coverage=coverage,
        traced=traced,
        deselected=sorted(outcome.deselected),
        matched_exclusions=sorted(outcome.matched_exclusions),
        warnings=list(outcome.warnings),
    )


@contextmanager
def _noting_failure(findings: Findings) -> Iterator[None]:
    try:
        yield
    except (CardrunError, OSError) as error:
        findings.note(f"The job's passes are not stored. {error}")


def _obstacle(ran: _Ran) -> str:
    tests = ran.outcome.tests
    if any(test.outcome is Outcome.FAILED for test in tests):
        return _FAILED
    if any(test.reason is Reason.QUARANTINED for test in tests):
        return _QUARANTINED

    attempts = [attempt for test in tests for attempt in test.attempts]

    outcomes = {test.outcome for test in tests} | {attempt.outcome for attempt in attempts}
    if outcomes & {Outcome.FAILED, Outcome.FLAKY}:
        return _FLAKY
    if not ran.outcome.has_run_all or not ran.outcome.spans[-1].passed:
        return _UNFINISHED
    # cardrun's own skips have a reason, and follow from the source and the settings.
    if any(test.has_skipped_itself for test in tests):
        return _SKIPPED
    return "" if ran.usage else _UNWATCHED
