"""Running a job's batches side by side on its cards."""

import select
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few, plural
from cardrun.hardware.cards import Card
from cardrun.job.launch import Launch, Rig
from cardrun.model.results import Outcome, Reason, Span, TestResult, count_outcomes, describe_counts
from cardrun.process.cancel import deferred
from cardrun.suite.batches import Batch
from cardrun.suite.retries import Ending, Objection, Progress
from cardrun.suite.schedule import startable

_TICK = 0.25


@dataclass
class Account:
    """What has happened so far. It stays whole when the job is cut short."""

    cards: list[int] = field(default_factory=list)
    tests: list[TestResult] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    leaked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    strays: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)


@dataclass
class _Running:
    launch: Launch
    progress: Progress
    start: float
    shown: set[str]


class Execution:
    def __init__(
        self,
        rig: Rig,
        cards: Sequence[Card],
        account: Account,
        console: Console,
        objection: Objection | None,
    ) -> None:
        self._objection = objection
        self._rig, self._account, self._console = rig, account, console
        self._cards = {card.index: card for card in cards}
        self._waiting = list(rig.plan.batches)
        self._running: list[_Running] = []
        self._stop_at_first = rig.job.settings.fail_fast or rig.arguments.stop_at_first
        self._launched, self._zero = 0, time.monotonic()

    def run(self) -> None:
        why = "the job was cut short"
        with deferred() as signals, self._console.live() as show:
            try:
                while (self._waiting or self._running) and not signals:
                    if self._stop_at_first and count_outcomes(self._account.tests)["failed"]:
                        why = "the job stops at its first failure"
                        break
                    self._start_what_fits()
                    show(self._view())
                    ready = select.select([each.launch for each in self._running], [], [], _TICK)[0]
                    for each in list(self._running):
                        if each.launch in ready:
                            self._finish(each)
                        else:
                            self._follow(each)
            finally:
                self._abandon("the job was cancelled" if signals else why)

    def _start_what_fits(self) -> None:
        taken = {card.index for each in self._running for card in each.launch.cards}
        pick = self._rig.pool.vendor.groups.pick
        for batch, group in startable(self._waiting, self._cards.keys() - taken, pick):
            progress = Progress(
                batch.name, self._rig.job.settings.retries, self._stop_at_first, self._objection
            )
            self._launch(batch, [self._cards[index] for index in group], progress, set())
            self._waiting.remove(batch)
        if not self._running:
            names = first_few([each.name for each in self._waiting])
            raise Unavailable(f"The job's cards hold no allowed group for {names}. Check 'groups'.")

    def _launch(
        self, batch: Batch, cards: Sequence[Card], progress: Progress, shown: set[str]
    ) -> None:
        self._launched += 1
        launch = Launch(self._rig, batch, cards, self._launched, progress.done)
        progress.begin(f"logs/{launch.shell.log.name}")
        self._running.append(_Running(launch, progress, time.monotonic(), shown))

    def _follow(self, running: _Running) -> None:
        events = list(running.launch.events())
        for event in events:
            running.progress.feed(event)
        if events and self._rig.job.shares_process:
            self._show_files(running, running.progress.clean_files())

    def _finish(self, running: _Running) -> None:
        launch, progress = running.launch, running.progress
        shell = launch.shell
        ended = shell.judged(launch.process.wait(), launch.batch.name)
        self._follow(running)
        tail = shell.tail(40 + ended.stacks.count("\n"))
        ending = Ending(ended.code, ended.timed_out, ended.cause(shell.timeout), tail)
        if launch.batch.command is None:
            again = progress.end(ending)
        else:
            again = progress.end_command(launch.command_results(ended.ok), ending)
        self._release(running)
        if progress.log_explains or self._rig.arguments.wants_output:
            self._console.show_log(
                f"{launch.batch.name}: {shell.log}", shell.log.read_text(errors="replace")
            )
        if again and not ended.stuck:
            self._console.say(f"{launch.batch.name}: going on in a fresh process.")
            self._launch(launch.batch, launch.cards, progress, running.shown)
            return
        self._close(running)
        if ended.stuck:
            raise Unavailable(
                f"Even SIGKILL did not end {first_few(ended.stuck)}. The cards stay leased until then; "
                "their driver may be stuck."
            )

    def _release(self, running: _Running) -> None:
        launch, account = running.launch, self._account
        ended = launch.process.wait()
        launch.close()
        self._running.remove(running)
        start, end = (round(each - self._zero, 3) for each in (running.start, time.monotonic()))
        cards = [card.index for card in launch.cards]
        passed = ended.code in (0, 5) and not running.progress.failed
        account.spans.append(Span(launch.batch.name, cards, start, end, passed))
        if ended.leaked:
            account.leaked += ended.leaked
            left = plural(len(ended.leaked), "process")
            self._console.warn(
                f"{launch.batch.name} left {left} running, now ended: {first_few(ended.leaked)}"
            )

    def _close(self, running: _Running) -> None:
        batch, progress, account = running.launch.batch, running.progress, self._account
        results = list(map(running.launch.masked, progress.results.values()))
        # Several processes may each meet the same folder or file that fails to collect.
        known = {(each.id, each.outcome) for each in account.tests}
        account.tests += [each for each in results if (each.id, each.outcome) not in known]
        account.strays |= progress.strays
        account.excluded |= progress.excluded
        self._show_files(running, {each.id.partition("::")[0] for each in results})
        # Only a whole, clean run says how long the next will take.
        if all(
            each.outcome in ("passed", "skipped") and not (each.reason is Reason.NOT_RUN)
            for each in results
        ):
            if self._rig.job.shares_process and batch.pieces:
                account.seconds |= {
                    p.name: _seconds(_of_file(progress, p.file)) for p in batch.pieces
                }
            elif results:
                account.seconds[batch.key] = round(time.monotonic() - running.start, 3)

    def _abandon(self, why: str) -> None:
        for each in self._running:
            each.launch.process.stop()
        for each in list(self._running):
            each.launch.process.wait()
            self._follow(each)
            each.progress.interrupt(why)
            if not each.progress.results:
                self._waiting.append(each.launch.batch)
            self._release(each)
            self._close(each)
        for batch in self._waiting:
            names = [piece.test_id(test) for piece in batch.pieces for test in piece.tests]
            not_run = TestResult(
                batch.name, Outcome.SKIPPED, message=f"not run: {why}", reason=Reason.NOT_RUN
            )
            self._account.tests += [replace(not_run, id=name) for name in names] or [not_run]

    def _show_files(self, running: _Running, files: set[str]) -> None:
        cards = ",".join(str(card.index) for card in running.launch.cards)
        for file in sorted(files - running.shown):
            results = _of_file(running.progress, file)
            counts = count_outcomes(results)
            word = next((each for each in ("failed", "flaky", "passed") if counts[each]), "skipped")
            shared = self._rig.job.shares_process and running.launch.batch.command is None
            seconds = _seconds(results) if shared else time.monotonic() - running.start
            self._console.say(
                f"{word.upper() if word in ('failed', 'flaky') else word:7} {file}  "
                f"({describe_counts(counts)}; {seconds:.1f} s on {self._card_word()} {cards})"
            )
        running.shown |= files

    def _card_word(self) -> str:
        return "simulated cards" if self._rig.pool.simulated else "cards"

    def _view(self) -> str:
        now = time.monotonic()
        doing = {
            card.index: f"{now - each.start:5.0f} s  {each.progress.current}"
            for each in self._running
            for card in each.launch.cards
        }
        head = f"{self._card_word()} of {self._rig.job.name}, {len(self._waiting)} waiting"
        return "\n".join(
            [head, *(f"{index:3} {doing.get(index, '  idle')}" for index in self._cards)]
        )


def _of_file(progress: Progress, file: str) -> list[TestResult]:
    return [each for each in progress.results.values() if each.id.partition("::")[0] == file]


def _seconds(results: Sequence[TestResult]) -> float:
    return round(sum(each.seconds for each in results), 3)
