"""Storing how a job's batches have ended, so that later runs can reuse the passes."""

import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError
from cardrun.base.files import parent_folders
from cardrun.coverage_data.data import read_journals
from cardrun.job.ended import EndedBatch
from cardrun.job.measure import project_paths
from cardrun.job.passes.choosing import batch_id, piece_names
from cardrun.job.passes.conditions import Conditions
from cardrun.job.passes.inputs import Kind, only_files
from cardrun.job.passes.notes import NoteReader, Usage
from cardrun.job.passes.records import Coverage, Entry, Pass, RunRecord
from cardrun.job.passes.storing import PassStore
from cardrun.job.progress import JobProgress
from cardrun.job.source_copy import Snapshot, changed_names, take_snapshot
from cardrun.model.results import Outcome, Reason, ReusedFrom, TestResult
from cardrun.process.cancel import time_limit_after_cancel
from cardrun.services.detect import CiRun
from cardrun.suite.schedule.batches import Batch

_SECONDS_IF_CANCELLED = 1.5
_FAILED = "A test of its process failed last time."
_FLAKY = "A test of its process was flaky last time."
_QUARANTINED = "A test of its process failed in quarantine last time."
_UNWATCHED = "A process could not be watched last time, so what it read is unknown."
_CHECKOUT_IMPORTED = "The job imported the checkout in place of the wheel last time."


@dataclass(frozen=True)
class PassRecorder:
    progress: JobProgress
    store: PassStore
    conditions: Conditions
    notes: NoteReader
    files_before: Snapshot
    # The user's options for pytest.
    options: Sequence[str]
    ci: CiRun

    @property
    def notes_folder(self) -> Path:
        return self.notes.copy.with_name("notes")

    def record(self, error: BaseException | None) -> None:
        """A job does not fail for this."""
        progress = self.progress
        if not progress.ended_batches:
            return

        # The batches that a cancelled job has finished are as good as any.
        is_sound = error is None or isinstance(error, Cancelled)
        try:
            with time_limit_after_cancel(_SECONDS_IF_CANCELLED):
                self._record(with_passes=is_sound and not progress.partial)
        except (CardrunError, OSError) as store_error:
            progress.warnings.append(f"The job's passes are not stored. {store_error}")

    def leftovers(self) -> list[tuple[Batch, str]]:
        """Each batch that may have left a file which matters to another, with one such file."""
        writers = self._writers(self._usages())
        return [
            (ended.batch, writers[ended.owner]) for ended in self._batches if ended.owner in writers
        ]

    @property
    def _batches(self) -> list[EndedBatch]:
        return [ended for ended in self.progress.ended_batches if not ended.batch.command]

    def _usages(self) -> dict[str, Usage]:
        """Those of the processes that could be watched."""
        usages = {}
        for ended in self._batches:
            if usage := self.notes.read(self.notes_folder / ended.owner):
                usages[ended.owner] = usage
        return usages

    def _record(self, *, with_passes: bool) -> None:
        batches = self._batches
        known = self._usages()

        writers = self._writers(known)
        # Any batch may have needed what those have left, so it depends on all that they do.
        shared_inputs: set[str] = set()
        for ended in batches:
            if ended.owner in writers:
                shared_inputs |= _inputs_of(ended, known[ended.owner])
        job_obstacle = self._job_obstacle()
        passed_logs = {span.log for span in self.progress.spans if span.passed}

        entries = []
        passes = []
        for ended in batches:
            inputs = _inputs_of(ended, known.get(ended.owner, Usage()))
            is_whole = ended.has_run_all and ended.log in passed_logs
            obstacle = _obstacle(ended.tests)
            if is_whole and not obstacle:
                obstacle = job_obstacle if ended.owner in known else _UNWATCHED

            if obstacle:
                # A failure may read things that a pass does not, and must count all the same.
                entries.append(self._entry(ended, only_files(inputs), obstacle))
            elif with_passes and is_whole:
                entry = self._entry(ended, inputs | shared_inputs, "")
                entries.append(replace(entry, leftover=writers.get(ended.owner)))
                passes.append((entries[-1], ended))

        if entries:
            self.store.add(RunRecord(self._origin(), entries), self._contents(passes))
            self.store.set_last_conditions(self.progress.name, self.conditions.record)

    def _entry(self, ended: EndedBatch, inputs: Iterable[str], obstacle: str) -> Entry:
        values = self.notes.inputs.values(inputs)
        return Entry(
            batch_id(ended.batch, self.options), piece_names(ended.batch), values, obstacle
        )

    def _job_obstacle(self) -> str:
        progress = self.progress
        owners = {Path(span.log).stem for span in progress.spans}
        if any(file.name not in owners for file in self.notes_folder.iterdir()):
            return _UNWATCHED
        return _CHECKOUT_IMPORTED if progress.source_imports else ""

    def _writers(self, usages: Mapping[str, Usage]) -> dict[str, str]:
        """For each process that may have left a file which matters to another, one such file."""
        writers: dict[str, str] = {}
        for name in sorted(changed_names(self.files_before, take_snapshot(self.notes.copy))):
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

    def _origin(self) -> ReusedFrom:
        assert self.progress.tree is not None
        manifest = self.progress.tree.manifest
        return ReusedFrom(
            run=self.ci.id,
            commit=manifest.commit,
            branch=self.ci.branch or manifest.branch,
            pull_request=self.ci.pull_request,
            host=socket.gethostname(),
            finished=time.time(),
        )

    def _contents(self, passes: Sequence[tuple[Entry, EndedBatch]]) -> Iterator[tuple[Entry, Pass]]:
        """One at a time, since each has the coverage of a whole process."""
        for entry, ended in passes:
            coverage = self._coverage(ended.owner)
            traced = self.progress.traced
            content = Pass(
                # No process of the run that reuses them will have reached these tests.
                tests=[replace(test, log="", attempts=[], server_logs=[]) for test in ended.tests],
                coverage=coverage,
                traced={file: traced[file] for file in coverage.files if file in traced},
                deselected=ended.deselected,
                matched_exclusions=ended.matched_exclusions,
                warnings=ended.warnings,
            )
            yield entry, content

    def _coverage(self, owner: str) -> Coverage:
        progress = self.progress
        if not progress.coverage_folder or not progress.installation or not progress.tree:
            return Coverage()

        data = read_journals(progress.coverage_folder / owner)
        names = project_paths(data.files, progress.installation, progress.tree)
        return Coverage.of(data.renamed(names))


def _inputs_of(ended: EndedBatch, usage: Usage) -> set[str]:
    inputs = usage.inputs | {Kind.FILE.of(piece.file) for piece in ended.batch.pieces}
    if ended.batch.runs_other_files:
        inputs.add(Kind.UNROUTED.of())

    # cardrun's own skips have a reason, and follow from the source and the settings.
    if any(test.has_skipped_itself for test in ended.tests):
        inputs.add(Kind.HOST.of())
        inputs.update(Kind.OUTSIDE.of(path) for path in usage.missing)
    return inputs


def _obstacle(tests: Sequence[TestResult]) -> str:
    if any(test.outcome is Outcome.FAILED for test in tests):
        return _FAILED
    if any(test.reason is Reason.QUARANTINED for test in tests):
        return _QUARANTINED

    attempts = [attempt for test in tests for attempt in test.attempts]

    outcomes = {test.outcome for test in tests} | {attempt.outcome for attempt in attempts}
    return _FLAKY if outcomes & {Outcome.FAILED, Outcome.FLAKY} else ""
