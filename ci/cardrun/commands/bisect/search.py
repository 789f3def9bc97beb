"""The search for the first bad commit, which keeps its results so that it can go on."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from cardrun.base.errors import Damaged, Unavailable
from cardrun.base.files import atomic_write
from cardrun.base.text import plural
from cardrun.commands.bisect.trials import Trial, Trials
from cardrun.model.codec import dumps, loads
from cardrun.model.metrics import JudgedMetric, describe_value

# A commit is bad only if this many runs say so.
_RUNS = 2


@dataclass(frozen=True)
class _Progress:
    FORMAT: ClassVar[int] = 1

    trials: dict[str, list[Trial]] = field(default_factory=dict)


# Says whether a run has the fault that is sought. A text says why it cannot tell.
_Judge = Callable[[Trial], bool | str]


class Search:
    def __init__(self, trials: Trials, progress_file: Path) -> None:
        self._trials = trials
        self._git = trials.git
        self._say = trials.context.console.say
        self._file = progress_file
        self._progress = _Progress()
        with suppress(FileNotFoundError, Damaged):
            self._progress = loads(_Progress, progress_file.read_bytes(), str(progress_file))
            self._say(
                f"Going on, with the results of {plural(len(self._progress.trials), 'commit')}."
            )

    def run(self, good: str, bad: str) -> list[str]:
        """The first bad commit, and before it any untested ones that may be so in its place."""
        judge = self._check_ends(good, bad)
        while True:
            good, *suspects = self._narrow(self._line_between(good, bad), judge)
            if len(suspects) > 1:
                return suspects

            if not (side := self._broken_side(good, suspects[0], judge)):
                return suspects
            good, bad = side

    def _broken_side(self, good: str, merge: str, judge: _Judge) -> tuple[str, str] | None:
        """The ends of a merged branch that has broken the test since it forked, if there is one."""
        for side in self._git.text("rev-parse", f"{merge}^@").split():
            fork = self._git.ask("merge-base", good, side)
            if not fork or fork == side:
                continue
            if self._try(side, judge) is True and self._try(fork, judge) is False:
                return fork, side
        return None

    def _line_between(self, good: str, bad: str) -> list[str]:
        """One line of commits from the good to the bad one, along first parents where it can."""
        lines = self._git.text("rev-list", "--parents", "--ancestry-path", f"{good}..{bad}")
        parents = {commit: others for commit, *others in map(str.split, lines.splitlines())}
        line = [bad]
        while line[-1] != good:
            line.append(next(each for each in parents[line[-1]] if each == good or each in parents))
        return line[::-1]

    def _narrow(self, line: Sequence[str], judge: _Judge) -> Sequence[str]:
        """The part of a line from its last good commit to its first bad one."""
        verdicts: dict[int, bool | str] = {0: False, len(line) - 1: True}
        while True:
            bad = min(place for place, verdict in verdicts.items() if verdict is True)
            good = max(place for place in verdicts if place < bad and verdicts[place] is False)
            untried = [place for place in range(good, bad) if place not in verdicts]
            if untried:
                place = untried[len(untried) // 2]
                steps = len(untried).bit_length()
                left = f" ({plural(len(untried), 'commit')} left, about {steps} to try)"
                verdicts[place] = self._try(line[place], judge, left)
            elif good and self._has_passed_by_luck(line[good], judge):
                verdicts[good] = True
            else:
                return line[good : bad + 1]

    def _has_passed_by_luck(self, commit: str, judge: _Judge) -> bool:
        """The answer rests on the last good commit. It is bad if its next two runs fail."""
        self._say(f"Confirming {self.describe(commit)}")
        return all(judge(self._trial(commit, number)) is True for number in (1, 2))

    def _try(self, commit: str, judge: _Judge, remark: str = "") -> bool | str:
        self._say(f"Trying {self.describe(commit)}{remark}")
        return self._verdict(commit, judge)

    def describe(self, commit: str, *, short: bool = True) -> str:
        layout = "--format=%h %s" if short else "--format=%H %s"
        return self._git.text("show", "--no-patch", "--no-show-signature", layout, commit)

    def _check_ends(self, good: str, bad: str) -> _Judge:
        self._say(f"Checking the bad end, {self.describe(bad)}")
        first = self._trial(bad, 0)
        judge = _same_failure(first)
        if first.metrics:
            judge = self._metric_judge(good, bad) or judge
        if (verdict := self._verdict(bad, judge)) is not True:
            why = f"cannot be tested: {verdict}" if verdict else "passes the test, run by itself"
            raise self._wrong_end(f"The bad end, {bad[:12]}, {why}. Name another in --bad.")

        self._say(f"Checking the good end, {self.describe(good)}")
        if verdict := self._verdict(good, judge):
            why = "fails the test too" if verdict is True else f"cannot be tested: {verdict}"
            raise self._wrong_end(f"The good end, {good[:12]}, {why}. Name another in --good.")
        return judge

    def _metric_judge(self, good: str, bad: str) -> _Judge | None:
        """A bad run is nearer to the bad end: in a failing metric, or else in the worst one."""
        before, after = (
            [self._trial(commit, number) for number in range(_RUNS)] for commit in (good, bad)
        )
        settings = self._trials.context.settings.metrics
        drops = []
        for metric in after[0].metrics:
            goods, bads = _scores(before, metric), _scores(after, metric)
            if len(goods) < _RUNS or len(bads) < _RUNS:
                continue
            gap = min(goods) - max(bads)
            noise = max(max(goods) - min(goods), max(bads) - min(bads))
            if metric.usual:
                noise = (metric.usual[1] - metric.usual[0]) / 4
            size = abs(statistics.mean(goods)) or 1.0
            if gap > noise and 100 * gap / size >= settings[metric.name].min_change:
                drops.append(
                    (
                        (metric.is_worse_than_usual, gap / size),
                        statistics.mean([*goods, *bads]),
                        metric,
                    )
                )
        if not drops:
            return None

        _, middle, metric = max(drops, key=lambda drop: drop[0])
        limit = describe_value(_sign(metric) * middle, metric.unit)
        self._say(f"A commit is bad if {metric.name} of {metric.test} is worse than {limit}.")

        def judge(trial: Trial) -> bool | str:
            if scores := _scores([trial], metric):
                return scores[0] < middle
            return trial.untested or trial.failure or f"it reports no {metric.name}"

        return judge

    def _verdict(self, commit: str, judge: _Judge) -> bool | str:
        trial = self._trial(commit, 0)
        verdict = judge(trial)
        remark = ""
        if verdict is True or (verdict and trial.failure):
            trial = self._trial(commit, 1)
            verdict = judge(trial)
            remark = ", since its failure did not repeat"

        if isinstance(verdict, str):
            self._say(f"  skipped: {verdict}")
        else:
            self._say(f"  bad. {trial.failure}".rstrip() if verdict else f"  good{remark}")
        return verdict

    def _trial(self, commit: str, number: int) -> Trial:
        trials = self._progress.trials.setdefault(commit, [])
        while len(trials) <= number:
            trials.append(self._trials.run(commit))
            with atomic_write(self._file) as draft:
                draft.write_text(dumps(self._progress))
        return trials[number]

    def _wrong_end(self, message: str) -> Unavailable:
        self._file.unlink()
        return Unavailable(f"{message}\nLogs: {self._trials.logs}")


def _same_failure(at_bad_end: Trial) -> _Judge:
    def judge(trial: Trial) -> bool | str:
        # A commit that cannot even be imported says nothing about a failure in the test's body.
        if trial.failed_to_load and not at_bad_end.failed_to_load:
            return f"the test cannot be loaded ({trial.failure})"
        if trial.failure and at_bad_end.failure and trial.exception != at_bad_end.exception:
            return f"the test fails in another way ({trial.failure})"
        return trial.untested or bool(trial.failure)

    return judge


def _scores(trials: Sequence[Trial], metric: JudgedMetric) -> list[float]:
    """That metric's values, signed so that higher is better."""
    found = [each for trial in trials for each in trial.metrics]
    same = [each for each in found if (each.test, each.name) == (metric.test, metric.name)]
    return [_sign(metric) * each.value for each in same]


def _sign(metric: JudgedMetric) -> int:
    return 1 if metric.better == "higher" else -1
