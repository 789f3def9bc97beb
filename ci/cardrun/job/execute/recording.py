"""Turning what a batch's processes have done into its outcome."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.masking import Secrets
from cardrun.base.text import first_few, plural
from cardrun.hardware.cards import describe_cards
from cardrun.hardware.peaks import MemoryWatcher
from cardrun.job.execute.active import ActiveBatch, EndedProcess
from cardrun.job.execute.display import Display
from cardrun.job.execute.held_cards import HeldCards
from cardrun.job.execute.memory import (
    marker_warnings,
    rerun_alone_warnings,
    suggest_gib,
)
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.logs.server_logs import with_server_logs
from cardrun.model.jobs import Job
from cardrun.model.results import Outcome, Reason, Span, TestResult
from cardrun.process.run import ProcessResult
from cardrun.suite.outcome.process_record import SUCCESS_CODES
from cardrun.suite.outcome.quarantine import Quarantine
from cardrun.suite.outcome.retries import not_run
from cardrun.suite.schedule.batches import Batch


@dataclass(frozen=True)
class Recorder:
    job: Job
    # The job's folder, which has the logs.
    folder: Path
    findings: Findings
    display: Display
    console: Console
    cards: HeldCards
    memory: MemoryWatcher | None
    # Whether arguments may keep some of a file's tests from running.
    is_narrowed: bool
    started: float = field(default_factory=time.monotonic)

    def start_process(self, active: ActiveBatch) -> None:
        if self.memory and active.cards:
            active.peaks = self.memory.start(self.cards.at(active.cards))

    def add_process(self, active: ActiveBatch, result: ProcessResult) -> None:
        peak_mib = self.memory.finish(active.peaks) if self.memory and active.peaks else []
        span = Span(
            name=active.batch.name,
            cards=list(active.cards),
            start=round(active.started - self.started, 3),
            end=round(time.monotonic() - self.started, 3),
            passed=result.code in SUCCESS_CODES and not active.results.failures,
            log=active.log,
            shared=active.has_shared,
            counts=not active.must_run_alone,
            peak_mib=[] if active.has_shared else peak_mib,
        )
        active.ended.append(
            EndedProcess(active.record, span, result.leaked, active.was_in_debugger)
        )

        if result.leaked:
            self.console.warn(
                f"{active.batch.name} left {plural(len(result.leaked), 'process')} running, now "
                f"ended: {first_few(result.leaked)}"
            )

    def add_batch(self, active: ActiveBatch) -> None:
        secrets = active.process.shell.secrets
        # No process has reported the tests that the batch gave up on, so they are not excused yet.
        quarantine = Quarantine(self.job.settings.quarantine)
        tests = [_masked(quarantine.apply(test), secrets) for test in active.results.tests.values()]
        tests = with_server_logs(tests, self.folder)

        # A file that is only searched may skip itself or fail to import. What is known still holds.
        batch = active.batch
        searched = {
            piece.file for piece in batch.pieces if piece.is_search and piece.decided_results()
        }
        tests = [test for test in tests if not (test.id in searched and test.has_skipped_itself)]
        collected = batch.pieces if active.results.first_collected is not None else []
        files = {test.file for test in tests}
        empty_pieces = [piece for piece in collected if piece.file not in files]
        tests += [
            test for piece in empty_pieces if piece.is_search for test in piece.decided_results()
        ]
        tests_by_file = _by_file(tests)

        records = [process.record for process in active.ended]
        has_gaps = active.record.collected is None or bool(active.record.unfinished)
        outcome = BatchOutcome(
            tests=tests,
            batch=batch,
            spans=[process.span for process in active.ended],
            has_run_all=not has_gaps and all(test.reason is not Reason.NOT_RUN for test in tests),
            was_in_debugger=any(process.was_in_debugger for process in active.ended),
            empty_pieces=empty_pieces,
            deselected={secrets.masked(test) for record in records for test in record.deselected},
            matched_exclusions={key for record in records for key in record.matched_exclusions},
            matched_selectors={key for record in records for key in record.matched_selectors},
            source_imports={file for record in records for file in record.source_imports},
            leaked_processes=[name for process in active.ended for name in process.leaked],
            output_files=[file for record in records for file in record.output_files],
            durations=self._durations(active, tests_by_file) if all(map(_is_clean, tests)) else {},
            suggested_memory=self._suggested_memory(active),
            warnings=[secrets.masked(text) for record in records for text in record.warnings],
        )
        self.findings.add(outcome)
        self.findings.note(*rerun_alone_warnings(active), *self._card_warnings(active))

        self.display.show_files(active, tests_by_file)
        self.display.show_quarantined(tests)
        self.display.show_server_logs(tests, self.folder)

    def add_lost_rerun(self, earlier: ActiveBatch, why: str) -> None:
        """The job has stopped while a batch waited for its next process."""
        self.findings.note(f"The retry of {earlier.batch.name} did not run: {why}.")
        self.add_batch(earlier)

    def add_unstarted(self, batch: Batch, why: str) -> None:
        test_ids = [piece.test_id(test) for piece in batch.pieces for test in piece.tests]
        tests = [not_run(test_id, why) for test_id in test_ids or [batch.name]]
        self.findings.add(BatchOutcome(tests))

    def _durations(
        self, active: ActiveBatch, tests_by_file: Mapping[str, list[TestResult]]
    ) -> dict[str, float]:
        """Only a whole, clean run tells how long the next one will take."""
        pieces = active.batch.pieces
        if self.job.shares_process and pieces:
            return {piece.name: _seconds(tests_by_file.get(piece.file, [])) for piece in pieces}
        return {active.batch.key: round(active.seconds, 3)} if tests_by_file else {}

    def _card_warnings(self, active: ActiveBatch) -> list[str]:
        batch = active.batch
        *earlier, last = [process.span for process in active.ended]
        warnings = []
        if batch.demand.memory_gib and len(last.cards) == 1:
            (card,) = self.cards.at(last.cards)
            warnings += marker_warnings(batch.name, batch.demand.memory_gib, card, last.peak_mib)

        failed_on = {card for span in earlier if span.counts for card in span.cards}
        suspects = sorted(failed_on.difference(last.cards))
        if suspects and last.passed and self.job.backend.vendor.has_cards:
            warnings.append(
                f"{batch.name} failed on {describe_cards(self.cards.at(suspects))} and passed on "
                "other cards. Check the hardware, unless a test is flaky."
            )
        return warnings

    def _suggested_memory(self, active: ActiveBatch) -> dict[str, int]:
        batch = active.batch
        is_unmarked_case = batch.command is None and not batch.demand.memory_gib
        if not is_unmarked_case or not self.job.shares_cards:
            return {}

        # Only a process that has run all of the file's tests tells what they need.
        span = active.ended[-1].span
        outcomes = {test.outcome for test in active.record.results.values()}
        is_whole = not self.is_narrowed and not active.record.unfinished
        if not (
            len(span.peak_mib) == 1 and span.passed and is_whole and Outcome.PASSED in outcomes
        ):
            return {}

        (card,) = self.cards.at(active.cards)
        gib = suggest_gib(card, span.peak_mib[0])
        return {batch.name: gib} if gib else {}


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
