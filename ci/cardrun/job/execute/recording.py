"""Adding what a job's processes and batches have done to its progress."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cardrun.base.console import Console
from cardrun.base.masking import Secrets
from cardrun.base.text import first_few, plural
from cardrun.hardware.peaks import MemoryWatcher
from cardrun.job.ended import ended_batch
from cardrun.job.execute.active import ActiveBatch
from cardrun.job.execute.display import Display
from cardrun.job.execute.held_cards import HeldCards
from cardrun.job.execute.memory import (
    describe_suggestions,
    marker_warnings,
    rerun_alone_warnings,
    suggest_gib,
)
from cardrun.job.progress import JobProgress
from cardrun.model.results import Outcome, Reason, Span, TestResult
from cardrun.process.run import ProcessResult
from cardrun.suite.outcome.process_record import SUCCESS_CODES
from cardrun.suite.outcome.quarantine import Quarantine
from cardrun.suite.outcome.retries import not_run
from cardrun.suite.schedule.batches import Batch


class Recorder:
    def __init__(
        self,
        progress: JobProgress,
        display: Display,
        console: Console,
        cards: HeldCards,
        memory: MemoryWatcher | None,
    ) -> None:
        self._cards = cards
        self._memory = memory
        self._progress = progress
        self._display = display
        self._console = console
        self._quarantine = Quarantine(progress.job.settings.quarantine)
        self._started = time.monotonic()
        self._recorded = {(test.id, test.outcome) for test in progress.tests}

    def start_process(self, active: ActiveBatch) -> None:
        if self._memory and active.cards:
            active.peaks = self._memory.start(self._cards.at(active.cards))

    def add_process(self, active: ActiveBatch, result: ProcessResult) -> None:
        progress = self._progress

        progress.output_files += active.record.output_files
        progress.source_imports |= active.record.source_imports
        progress.matched_exclusions |= active.record.matched_exclusions
        progress.matched_selectors |= active.record.matched_selectors
        progress.deselected.update(
            map(active.process.shell.secrets.masked, active.record.deselected)
        )
        self._add_warnings(active, active.record.warnings)

        peak_mib = self._memory.finish(active.peaks) if self._memory and active.peaks else []
        span = Span(
            name=active.batch.name,
            cards=list(active.cards),
            start=round(active.started - self._started, 3),
            end=round(time.monotonic() - self._started, 3),
            passed=result.code in SUCCESS_CODES and not active.results.failures,
            log=active.log,
            shared=active.has_shared,
            counts=not active.must_run_alone,
            peak_mib=[] if active.has_shared else peak_mib,
        )
        progress.spans.append(span)
        self._add_memory_advice(active, span)

        if result.leaked:
            progress.leaked_processes += result.leaked
            self._console.warn(
                f"{active.batch.name} left {plural(len(result.leaked), 'process')} running, now "
                f"ended: {first_few(result.leaked)}"
            )

    def add_batch(self, active: ActiveBatch) -> None:
        self._add_warnings(active, rerun_alone_warnings(active))

        secrets = active.process.shell.secrets
        # No process has reported the tests that the batch gave up on, so they are not excused yet.
        tests = [self._quarantine.apply(test) for test in active.results.tests.values()]
        tests = [_masked(test, secrets) for test in tests]
        for test in tests:
            # Several batches may each meet the same folder or file that fails to collect.
            if (test.id, test.outcome) not in self._recorded:
                self._progress.tests.append(test)
        self._recorded.update((test.id, test.outcome) for test in tests)
        self._progress.ended_batches.append(ended_batch(active, tests))

        tests_by_file = _by_file(tests)
        self._display.show_files(active, tests_by_file)
        self._display.show_quarantined(tests)
        if active.results.first_collected is not None:
            for piece in active.batch.pieces:
                if piece.file not in tests_by_file:
                    self._progress.empty_pieces.append(piece)

        # Only a whole, clean run tells how long the next one will take.
        if not all(_is_clean(test) for test in tests):
            return
        if self._progress.job.shares_process and active.batch.pieces:
            for piece in active.batch.pieces:
                self._progress.durations[piece.name] = _seconds(tests_by_file.get(piece.file, []))
        elif tests:
            self._progress.durations[active.batch.key] = round(active.seconds, 3)

    def add_lost_rerun(self, earlier: ActiveBatch, why: str) -> None:
        """The job has stopped while a batch waited for its next process."""
        self._progress.warnings.append(f"The retry of {earlier.batch.name} did not run: {why}.")
        self.add_batch(earlier)

    def add_unstarted(self, batch: Batch, why: str) -> None:
        test_ids = [piece.test_id(test) for piece in batch.pieces for test in piece.tests]
        self._progress.tests += [not_run(test_id, why) for test_id in test_ids or [batch.name]]

    def finish(self) -> None:
        self._progress.warnings += self._cards.warnings()
        if self._progress.suggested_memory:
            self._console.say(describe_suggestions(self._progress.suggested_memory))

    def _add_warnings(self, active: ActiveBatch, warnings: Iterable[str]) -> None:
        for warning in map(active.process.shell.secrets.masked, warnings):
            if warning not in self._progress.warnings:
                self._progress.warnings.append(warning)

    def _add_memory_advice(self, active: ActiveBatch, span: Span) -> None:
        batch = active.batch
        if len(active.cards) != 1 or batch.command is not None:
            return

        (card,) = self._cards.at(active.cards)
        if marked_gib := batch.demand.memory_gib:
            self._add_warnings(active, marker_warnings(batch.name, marked_gib, card, span.peak_mib))
            return

        # Only a process that has run all of the file's tests tells what they need.
        outcomes = {test.outcome for test in active.record.results.values()}
        is_whole = not self._progress.partial and not active.record.unfinished
        if not (span.peak_mib and span.passed and is_whole and Outcome.PASSED in outcomes):
            return

        gib = suggest_gib(card, span.peak_mib[0])
        if gib and self._progress.job.backend.vendor.shares_cards:
            self._progress.suggested_memory[batch.name] = gib


def _masked(test: TestResult, secrets: Secrets) -> TestResult:
    test_id = secrets.masked(test.id)
    if test_id == test.id and not (test.message or test.detail or test.properties):
        return test

    return replace(
        test,
        id=test_id,
        message=secrets.masked(test.message),
        detail=secrets.masked(test.detail),
        properties={name: secrets.masked(value) for name, value in test.properties.items()},
    )


def _by_file(tests: Iterable[TestResult]) -> dict[str, list[TestResult]]:
    tests_by_file = defaultdict(list)
    for test in tests:
        tests_by_file[test.file].append(test)
    return dict(tests_by_file)


def _is_clean(test: TestResult) -> bool:
    if test.outcome is Outcome.SKIPPED:
        return test.reason is not Reason.NOT_RUN
    return test.outcome is Outcome.PASSED


def _seconds(tests: Sequence[TestResult]) -> float:
    return round(sum(test.seconds for test in tests), 3)
