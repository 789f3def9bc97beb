"""What a job shows while its tests run."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.text import first_few, first_line
from cardrun.guest.testing.shorten import read_ends
from cardrun.job.execute.active import ActiveBatch
from cardrun.job.logs.server_logs import excerpt, has_error
from cardrun.job.logs.streaming import LogReader
from cardrun.model.jobs import Job
from cardrun.model.results import Outcome, Reason, TestResult, count_outcomes, describe_counts
from cardrun.suite.arguments import PytestArguments

# CI services cut off or drop a log of many megabytes, and its end has the verdict.
_MAX_LOG_BYTES = 1_000_000
_MAX_TOTAL_LOG_BYTES = 10_000_000
_MAX_LATER_LOG_BYTES = 10_000
_MAX_BYTES_BEFORE_PROMPT = 20_000
_MAX_SERVER_LOGS = 4
_RANK_LOG = re.compile(r"/rank-\d+\.log$")
# At a desk, a file that passes sooner gets no line.
_LONG_SECONDS = 10
# What pytest prints before this line says nothing about a failure.
_FIRST_FAILURE = re.compile(r"(?m)^=+ (ERRORS|FAILURES) =+$")

# A file gets the label of the first of these outcomes that one of its tests has.
_FILE_LABELS = {
    Outcome.FAILED: "FAILED",
    Outcome.FLAKY: "FLAKY",
    Outcome.PASSED: "passed",
    Outcome.SKIPPED: "skipped",
}


class Display:
    def __init__(
        self,
        job: Job,
        cards: Collection[int],
        arguments: PytestArguments,
        console: Console,
        *,
        runs_several: bool,
        streams: bool,
    ) -> None:
        """`cards` changes as the job gives some back. With `runs_several`, processes overlap."""
        self._job = job
        self._cards = cards
        self._cards_word = "simulated cards" if job.is_simulated else "cards"
        self._arguments = arguments
        self._console = console
        self._runs_several = runs_several
        self._streams = streams
        self._shown_bytes = 0

    def show_files(
        self, active: ActiveBatch, tests_by_file: Mapping[str, list[TestResult]]
    ) -> None:
        """Show a line for each of these files that has had none."""
        has_several_files = self._job.shares_process and active.batch.command is None
        where = f"{self._cards_word} {','.join(str(card) for card in active.cards)}"
        if not active.cards:
            where = "no card"
        elif active.has_shared:
            where += ", shared"

        for file in sorted(tests_by_file.keys() - active.shown_files):
            tests = tests_by_file[file]
            seconds = sum(test.seconds for test in tests) if has_several_files else active.seconds
            counts = count_outcomes(tests)
            label = next(label for outcome, label in _FILE_LABELS.items() if counts[outcome])

            is_news = counts[Outcome.FAILED] or counts[Outcome.FLAKY] or seconds >= _LONG_SECONDS
            say = self._console.say if is_news or self._streams else self._console.detail
            say(f"{label:7} {file}  ({describe_counts(counts)}; {seconds:.1f} s on {where})")
            active.shown_files.add(file)

    def show_quarantined(self, tests: Sequence[TestResult]) -> None:
        """pytest prints nothing about a failure that is excused."""
        for test in tests:
            if test.reason is Reason.QUARANTINED and self._shown_bytes < _MAX_TOTAL_LOG_BYTES:
                title = f"{test.id} failed in quarantine ({test.quarantine})"
                self._console.show_log(title, test.detail or test.message)
                self._shown_bytes += len(test.detail)

    def show_server_logs(self, tests: Sequence[TestResult], job_folder: Path) -> None:
        """The cause of a failure is often in the log of a server or a worker."""
        failures = [test for test in tests if test.outcome is Outcome.FAILED]
        names = dict.fromkeys(name for test in failures for name in test.server_logs)
        # A rank's own traceback has been shown with its test.
        logs = [job_folder / name for name in names if not _RANK_LOG.search(name)]
        excerpts = {log: excerpt(log) for log in logs}
        logs.sort(key=lambda log: not has_error(excerpts[log]))

        shown = logs[:_MAX_SERVER_LOGS] if self._shown_bytes < _MAX_TOTAL_LOG_BYTES else []
        for log in shown:
            self._console.show_log(str(log), excerpts[log])
            self._shown_bytes += len(excerpts[log])
        if others := [name for name in names if job_folder / name not in shown]:
            self._console.say(f"Further logs, in {job_folder}: {first_few(others)}")

    def stream(self, active: ActiveBatch, *, to_the_end: bool) -> None:
        """Show a process's new lines, if the user has asked for that."""
        batch_label = f"[{active.batch.name}] " if self._runs_several else ""
        for label, reader in active.log_readers().items() if self._is_streaming else ():
            self._stream_log(reader, batch_label + label, to_the_end=to_the_end)

    def _stream_log(self, reader: LogReader, prefix: str, *, to_the_end: bool) -> None:
        while self._is_streaming:
            lines = reader.new_lines(to_the_end=to_the_end)
            if lines:
                text = "\n".join(prefix + line for line in lines)
                self._console.say(text)
                self._shown_bytes += len(text)

            if self._shown_bytes >= _MAX_TOTAL_LOG_BYTES:
                self._console.say("[The output is cut here. The job's logs have all of it.]")
            if not to_the_end or not reader.has_more:
                return

    def show_rest_of_log(self, active: ActiveBatch) -> None:
        """Call this when a process has ended."""
        self.stream(active, to_the_end=True)
        if active.batch.demand.launcher:
            self._show_ranks(active)
            return
        if self._is_streaming:
            return

        # The log has nothing to say about a test that has only missed a gate.
        reasons = {test.reason for test in active.results.failures}
        if (
            reasons <= {Reason.SLOWER_THAN_BASELINE, Reason.METRIC_REGRESSED}
            and not self._arguments.wants_output
        ):
            return

        log = active.process.shell.log
        is_within_total = self._shown_bytes < _MAX_TOTAL_LOG_BYTES
        content = read_ends(log, _MAX_LOG_BYTES if is_within_total else _MAX_LATER_LOG_BYTES)
        self._shown_bytes += len(content)

        text = content.decode(errors="replace")
        heading = _FIRST_FAILURE.search(text)
        if heading and not self._arguments.wants_output:
            text = f"[The log is shown from its first failure on.]\n{text[heading.start() :]}"
        self._console.show_log(f"{active.batch.name}: {log}", text)

    def _show_ranks(self, active: ActiveBatch) -> None:
        """Each rank would repeat the others, and one that was ended has printed no traceback."""
        if self._arguments.wants_output and not self._streams:
            for label, reader in active.log_readers().items():
                reader.skip_to_last(_MAX_LOG_BYTES)
                lines = reader.new_lines(to_the_end=True)
                self._console.show_log(f"{label}{active.batch.name}", "\n".join(lines))

        for test in active.record.failures:
            if self._shown_bytes < _MAX_TOTAL_LOG_BYTES:
                self._console.show_log(f"{test.id}: {first_line(test.message)}", test.detail)
                self._shown_bytes += len(test.detail)

    def show_before_prompt(self, active: ActiveBatch) -> None:
        """The debugger has printed the traceback and its place into the log."""
        lines = [f"----- {active.batch.name} is in the debugger. Ctrl-C cancels the job. -----"]
        for label, reader in active.log_readers().items():
            reader.skip_to_last(_MAX_BYTES_BEFORE_PROMPT)
            lines += [label + line for line in reader.new_lines(to_the_end=True)]
        self._console.say("\n".join(lines))

    def cards_view(self, batches: Sequence[ActiveBatch], waiting: int) -> str:
        """A line for each card, with the test that it runs, or for each test that shares it."""
        lines = [f"{self._cards_word} of {self._job.name}, {waiting} waiting"]
        for card in sorted(self._cards):
            on_card = [active for active in batches if card in active.cards]
            lines += [f"{card:3} {_doing(active)}" for active in on_card] or [f"{card:3}   idle"]
        lines += [f"  - {_doing(active)}" for active in batches if not active.cards]
        return "\n".join(lines)

    @property
    def _is_streaming(self) -> bool:
        return self._streams and self._shown_bytes < _MAX_TOTAL_LOG_BYTES


def _doing(active: ActiveBatch) -> str:
    return f"{active.seconds:5.0f} s  {active.record.current_test or active.batch.name}"
