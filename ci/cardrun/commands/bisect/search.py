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
        goods, skipped = [good], set()
        while True:
            # git lists first the commit that best halves the rest.
            lines = self._git.text("rev-list", "--bisect-all", bad, "--not", *goods).splitlines()
            suspects = [line.split()[0] for line in lines]
            untried = [commit for commit in suspects if commit != bad and commit not in skipped]
            if not untried:
                return [*(commit for commit in suspects if commit != bad), bad]

            commit = untried[0]
            left = (
                f"{plural(len(untried), 'commit')} left, about {len(untried).bit_length()} to try"
            )
            self._say(f"Trying {self.describe(commit)} ({left})")
            verdict = self._verdict(commit, judge)
            if isinstance(verdict, str):
                skipped.add(commit)
            elif verdict:
                bad = commit
            else:
                goods.append(commit)

    def describe(self, commit: str) -> str:
        return self._git.text("show", "--no-patch", "--no-show-signature", "--format=%h %s", commit)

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
        """For the metric that differs most between the ends, a run is bad if nearer the bad one."""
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
                drops.append((gap / size, statistics.mean([*goods, *bads]), metric))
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
        verdict = judge(self._trial(commit, 0))
        remark = ""
        if verdict is True and (verdict := judge(self._trial(commit, 1))) is False:
            remark = ", since its failure did not repeat"

        if isinstance(verdict, str):
            self._say(f"  skipped: {verdict}")
        else:
            self._say(f"  {'bad' if verdict else 'good'}{remark}")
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
        return trial.untested or bool(trial.failure)

    return judge


def _scores(trials: Sequence[Trial], metric: JudgedMetric) -> list[float]:
    """That metric's values, signed so that higher is better."""
    found = [each for trial in trials for each in trial.metrics]
    same = [each for each in found if (each.test, each.name) == (metric.test, metric.name)]
    return [_sign(metric) * each.value for each in same]


def _sign(metric: JudgedMetric) -> int:
    return 1 if metric.better == "higher" else -1
