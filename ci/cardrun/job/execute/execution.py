"""Running a job's batches side by side on its cards."""

import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few
from cardrun.hardware.peaks import MemoryWatcher
from cardrun.job.execute.active import ActiveBatch
from cardrun.job.execute.display import Display
from cardrun.job.execute.frameworks import check_frameworks_see
from cardrun.job.execute.held_cards import HeldCards
from cardrun.job.execute.launch import Starter
from cardrun.job.execute.memory import describe_suggestions
from cardrun.job.execute.recording import Recorder
from cardrun.job.execute.reruns import Reruns, next_run
from cardrun.job.findings import Findings
from cardrun.job.prepare.cards import why_no_group
from cardrun.job.source_copy import CopyWatcher
from cardrun.model.jobs import JobKind
from cardrun.model.results import TestResult
from cardrun.process.cancel import deferred
from cardrun.process.run import ProcessResult
from cardrun.process.terminal import Selectable, TerminalServer
from cardrun.suite.outcome.details import DetailBudget
from cardrun.suite.outcome.process_record import INTERRUPTED, Check, ProcessRecord
from cardrun.suite.outcome.quarantine import Quarantine
from cardrun.suite.outcome.ranks import RanksRecord
from cardrun.suite.outcome.retries import STOPPED_AT_FIRST_FAILURE, BatchResults
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Allocation
from cardrun.suite.schedule.order import allocate_next

_POLL_SECONDS = 0.25
# A container's output takes this long to reach the log.
_SECONDS_FOR_OUTPUT = 0.2


class Execution:
    def __init__(
        self,
        starter: Starter,
        cards: HeldCards,
        findings: Findings,
        console: Console,
        *,
        checks: Sequence[Check],
        memory: MemoryWatcher | None,
        watcher: CopyWatcher | None,
    ) -> None:
        job = starter.job
        self._job = job
        self._starter = starter
        self._findings = findings
        self._console = console
        self._checks = checks
        self._memory = memory
        self._quarantine = Quarantine(job.settings.quarantine)
        self._details = DetailBudget()
        self._stop_at_first_failure = (
            job.settings.fail_fast or starter.arguments.stop_at_first_failure
        )

        batches = starter.plan.batches
        sharing = [batch for batch in batches if cards.allocator.may_share(batch.demand)]
        may_share = len(sharing) > 1
        has_cardless = any(batch.demand.cards == 0 for batch in batches)
        has_room = len(cards.all) > 1 or may_share or has_cardless

        self._cards = cards
        self._display = Display(
            job,
            cards.allocator.held,
            starter.arguments,
            console,
            runs_several=len(batches) > 1 and has_room and job.nodes == 1,
            streams=starter.streams_output,
        )
        self._recorder = Recorder(
            job=job,
            folder=starter.shell.log.parents[1],
            findings=findings,
            display=self._display,
            console=console,
            cards=cards,
            memory=memory,
            is_narrowed=starter.arguments.may_narrow,
        )
        self._waiting = list(batches)
        self._active: list[ActiveBatch] = []
        # The batches whose process has ended, and whose cards may still have memory in use.
        self._ended: list[ActiveBatch] = []
        self._reruns = Reruns(watcher, console)
        self._has_quit_debugger = False

    def run(self) -> None:
        why_stopped = "the job was cut short"

        # A signal must not interrupt the book-keeping, so the loop looks for one itself.
        with deferred() as signals, self._console.live() as show:
            try:
                while self._has_work and not signals:
                    if self._stop_at_first_failure and self._findings.failures:
                        why_stopped = STOPPED_AT_FIRST_FAILURE
                        break

                    if self._has_quit_debugger:
                        why_stopped = "the debugger was quit"
                        break

                    self._hand_on_cards()
                    if not self._waiting and not self._active and not self._ended and self._reruns:
                        self._waiting = self._reruns.restore_copy()
                    self._start_what_fits()
                    self._give_back_unneeded_cards()
                    show(self._display.cards_view(self._active, len(self._waiting)))
                    if terminal := self._poll():
                        show("")
                        self._lend_terminal(terminal, is_cancelled=lambda: bool(signals))
            finally:
                self._stop_all("the job was cancelled" if signals else why_stopped)
                if suggested := self._findings.suggested_memory:
                    self._console.say(describe_suggestions(suggested))
                # A cancelled job must not wait for the ledger, and its lease is about to end.
                if not signals:
                    self._cards.give_back_unneeded([], quietly=True)

    @property
    def _has_work(self) -> bool:
        return bool(self._waiting or self._active or self._ended or self._reruns)

    def _hand_on_cards(self) -> None:
        """A driver may free a card's memory some seconds after its process has ended."""
        for ended in list(self._ended):
            goes_on = ended.results.needs_another_process
            is_wanted = goes_on or self._waiting or self._active or self._reruns
            is_shared = any(other.cards == ended.cards for other in self._active)
            if is_wanted and not is_shared and not self._cards.are_idle(ended.cards):
                continue

            self._ended.remove(ended)
            if goes_on:
                self._go_on(ended)
            else:
                self._cards.allocator.release(ended.cards, ended.batch.demand)

    def _start_what_fits(self) -> None:
        is_one_by_one = self._starter.arguments.debugger_option or self._job.nodes > 1
        at_most = 1 - len(self._active) - len(self._ended) if is_one_by_one else None
        has_postponed = False

        for batch, cards in allocate_next(self._waiting, self._cards.allocator, at_most):
            rerun = self._reruns.of(batch)
            if rerun is None:
                self._start_process(batch, cards, earlier=None)
            elif self._reruns.must_postpone(rerun):
                self._cards.allocator.release(cards, batch.demand)
                rerun.is_postponed = has_postponed = True
            else:
                self._start_process(batch, cards, rerun.earlier)
                self._reruns.remove(rerun)
            self._waiting.remove(batch)

        if has_postponed:
            self._start_what_fits()
        elif self._waiting and not self._active and not self._ended:
            names = first_few([batch.key for batch in self._waiting])
            raise Unavailable(why_no_group(self._cards.all, names))

    def _give_back_unneeded_cards(self) -> None:
        postponed = [rerun.batch for rerun in self._reruns if rerun.is_postponed]
        self._cards.give_back_unneeded(batch.demand for batch in (*self._waiting, *postponed))

    def _start_process(self, batch: Batch, cards: Allocation, earlier: ActiveBatch | None) -> None:
        """`earlier` is the batch as its last process has left it."""
        results = (
            earlier.results
            if earlier
            else BatchResults(
                batch.name,
                cards,
                retries=self._job.settings.retries,
                stop_at_first_failure=self._stop_at_first_failure,
            )
        )
        results.cards = list(cards)
        files_before = self._reruns.snapshot()
        process = self._starter.start(batch, self._cards.at(cards), results)
        record_type = RanksRecord if batch.demand.launcher else ProcessRecord
        active = ActiveBatch(
            batch=batch,
            cards=cards,
            results=results,
            process=process,
            record=record_type(batch.name, partial(self._judge, batch), self._details),
            started=time.monotonic(),
            files_before=files_before,
            shown_files=earlier.shown_files if earlier else set(),
            ended=earlier.ended if earlier else [],
        )

        for other in self._active:
            if cards and other.cards == cards:
                other.has_shared = active.has_shared = True
        self._active.append(active)
        self._recorder.start_process(active)

    def _judge(self, batch: Batch, test: TestResult) -> TestResult:
        for check in self._checks:
            test = check(test)
        return self._quarantine.apply(test, from_command=batch.command is not None)

    def _poll(self) -> TerminalServer | None:
        """Wait a moment, and handle what has happened. Return the terminal if it is asked for."""
        terminal = self._starter.terminal
        watched: list[Selectable] = [active.process for active in self._active]
        if terminal:
            watched.append(terminal)
        ready, _, _ = select.select(watched, [], [], _POLL_SECONDS if self._has_work else 0)

        for active in list(self._active):
            self._display.stream(active, to_the_end=active.process in ready)
            self._read_events(active)
            if active.process in ready:
                self._handle_exit(active)
            else:
                active.end_stuck_ranks()
        return terminal if terminal in ready else None

    def _lend_terminal(self, terminal: TerminalServer, is_cancelled: Callable[[], bool]) -> None:
        """Nothing else is started or shown until the terminal comes back."""
        request = terminal.accept()
        owners = [active for active in self._active if active.process.folder.name == request.owner]
        if not owners:
            request.connection.close()  # Its process has ended meanwhile.
            return

        active = owners[0]
        active.was_in_debugger = True

        time.sleep(_SECONDS_FOR_OUTPUT)
        self._display.show_before_prompt(active)
        request.lend_terminal(active.process, is_cancelled)

    def _read_events(self, active: ActiveBatch) -> None:
        active.read_events()

        # A process with many files shows each as it passes. What an earlier process has touched
        # waits for the end of the batch, when its results are merged.
        if self._job.shares_process and not active.results.tests:
            self._display.show_files(active, active.record.take_clean_files())

    def _handle_exit(self, active: ActiveBatch) -> None:
        result = active.process.shell.check(active.process.wait(), active.batch.name)
        active.add_end(result, self._job)
        self._close_process(active, result)
        self._display.show_rest_of_log(active)

        if active.was_in_debugger and result.code == INTERRUPTED:
            self._has_quit_debugger = True
            active.results.needs_another_process = False

        if result.stuck:
            self._recorder.add_batch(active)
            raise Unavailable(
                f"Even SIGKILL did not end {first_few(result.stuck)}. The cards stay leased until "
                "then; their driver may be stuck."
            )

        self._ended.append(active)
        if not active.results.needs_another_process:
            self._recorder.add_batch(active)
            if self._has_passed_without_cards(active):
                check_frameworks_see(self._starter, self._cards.at(active.cards))

    def _has_passed_without_cards(self, ended: ActiveBatch) -> bool:
        """Whether that was the last batch on real cards, and all have passed without using any."""
        job = self._job
        has_real_cards = job.backend.vendor.has_cards and not job.is_simulated
        if job.kind is not JobKind.CASES or not has_real_cards or not ended.cards:
            return False

        left = [*self._waiting, *[other.batch for other in (*self._active, *self._reruns)]]
        left += [other.batch for other in self._ended if other.results.needs_another_process]
        if any(batch.demand.cards for batch in left) or self._findings.failures:
            return False
        has_run = any(test.has_run for test in self._findings.tests)
        return has_run and not (self._memory and self._memory.has_seen_use)

    def _go_on(self, active: ActiveBatch) -> None:
        """Start a batch's next process, or let it wait for other cards."""
        batch = active.batch
        if active.must_run_alone:
            self._console.say(f"{batch.name}: not all passed on a shared card, so it runs alone.")
        else:
            self._console.say(f"{batch.name}: going on in a fresh process.")

        if not active.results.stands_in and not active.results.is_retry:
            try:
                self._start_process(batch, active.cards, active)
            except BaseException:
                self._recorder.add_lost_rerun(active, "its process could not be started")
                raise
            return

        rerun = next_run(active, avoid_cards=self._job.backend.vendor.has_cards)
        self._cards.allocator.release(active.cards, batch.demand)
        self._reruns.add(rerun)
        self._waiting.append(rerun.batch)
        if not active.results.stands_in:
            self._cards.find_other_cards(rerun.batch.demand)

    def _stop_all(self, why: str) -> None:
        """End the running processes, and record all that has not run."""
        for active in self._active:
            active.process.stop()

        for active in list(self._active):
            result = active.process.wait()
            # If the events are damaged, the results before the damage are still to be kept.
            with suppress(Unavailable):
                self._read_events(active)
            if result.node_lost:
                active.excuse_failures_after(result.whole_until)
            active.results.add_stopped_process(active.record, active.log, why)
            if not active.results.tests:
                self._waiting.append(active.batch)
            self._close_process(active, result)
            self._recorder.add_batch(active)
            if not result.stuck and not result.keeper_lost:
                self._cards.allocator.release(active.cards, active.batch.demand)

        for ended in self._ended:
            self._cards.allocator.release(ended.cards, ended.batch.demand)
            if ended.results.needs_another_process:
                ended.results.mark_not_run(ended.record.unfinished, why)
                self._recorder.add_lost_rerun(ended, why)
        for rerun in self._reruns:
            self._recorder.add_lost_rerun(rerun.earlier, why)

        for batch in self._waiting:
            if not self._reruns.of(batch):
                self._recorder.add_unstarted(batch, why)

    def _close_process(self, active: ActiveBatch, result: ProcessResult) -> None:
        has_failed = any(test.detail for test in active.record.results.values()) or not result.ok
        self._findings.note(*active.process.close(has_failed=has_failed))
        self._active.remove(active)
        self._recorder.add_process(active, result)
