"""What a job shows while its tests run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.guest.shorten import read_ends
from cardrun.model.jobs import Job
from cardrun.model.results import Outcome, TestResult, count_outcomes, describe_counts

# CI services cut off or drop a log of many megabytes, and its end has the verdict.
_MAX_LOG_BYTES = 1_000_000
_MAX_TOTAL_LOG_BYTES = 10_000_000
_MAX_LATER_LOG_BYTES = 10_000

# A file gets the label of the first of these outcomes that one of its tests has.
_FILE_LABELS = {
    Outcome.FAILED: "FAILED",
    Outcome.FLAKY: "FLAKY",
    Outcome.PASSED: "passed",
    Outcome.SKIPPED: "skipped",
}


class Display:
    def __init__(self, job: Job, cards: Sequence[int], console: Console) -> None:
        self._job_name = job.name
        self._cards = cards
        self._cards_word = "simulated cards" if job.is_simulated else "cards"
        self._console = console
        self._shown_bytes = 0

    def show_file(
        self, file: str, tests: Sequence[TestResult], seconds: float, cards: Sequence[int]
    ) -> None:
        counts = count_outcomes(tests)
        label = next(label for outcome, label in _FILE_LABELS.items() if counts[outcome])
        where = f"{self._cards_word} {','.join(str(card) for card in cards)}"
        self._console.say(
            f"{label:7} {file}  ({describe_counts(counts)}; {seconds:.1f} s on {where})"
        )

    def show_log(self, batch_name: str, log: Path) -> None:
        is_within_total = self._shown_bytes < _MAX_TOTAL_LOG_BYTES
        text = read_ends(log, _MAX_LOG_BYTES if is_within_total else _MAX_LATER_LOG_BYTES)
        self._shown_bytes += len(text)
        self._console.show_log(f"{batch_name}: {log}", text.decode(errors="replace"))

    def cards_view(self, activities: Mapping[int, tuple[float, str]], waiting: int) -> str:
        """A line for each card. `activities` has the seconds and the test of each busy one."""
        lines = [f"{self._cards_word} of {self._job_name}, {waiting} waiting"]
        for card in self._cards:
            if card in activities:
                seconds, test = activities[card]
                lines.append(f"{card:3} {seconds:5.0f} s  {test}")
            else:
                lines.append(f"{card:3}   idle")
        return "\n".join(lines)
