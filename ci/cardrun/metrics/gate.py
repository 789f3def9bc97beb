"""Judging the metrics of one job's tests, and adding them to their branch's series."""

import json
import math
import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few
from cardrun.config.schema import MetricSettings
from cardrun.guest.shared.selection import Selectors
from cardrun.metrics.series import Regression, Series
from cardrun.metrics.stored import AllSeries, SeriesStore
from cardrun.model.jobs import Job
from cardrun.model.metrics import JudgedMetric, describe_range, describe_value, is_of_one_job
from cardrun.model.results import Outcome, Reason, TestResult

# A test that is gone is named for this long.
_SECONDS_MISSED = 30 * 24 * 3600


@dataclass(frozen=True)
class Source:
    """What a job is testing."""

    commit: str | None
    # The commit's Unix time.
    committed: int
    # None for a pull request or for edited source, whose values are not a branch's.
    branch: str | None


class MetricGate:
    def __init__(
        self, job: Job, store: SeriesStore, source: Source, bases: Sequence[str], *, backends: int
    ) -> None:
        """The base is the first of `bases` that has values. The project has so many `backends`."""
        self._job = job
        self._store = store
        self._source = source
        self._key_prefix = f"{job.backend.name}:" if backends > 1 else ""
        self._selectors = {
            name: Selectors(each.tests or ["."]) for name, each in job.metrics.items()
        }
        # One good value in this job means that no regression is confirmed.
        self._has_passed: set[tuple[str, str]] = set()
        self._first_values: dict[tuple[str, str], float] = {}

        self._base = source.branch if source.branch in bases else None
        self._stored: AllSeries = {}
        for branch in bases:
            if stored := store.read(branch, job.name):
                self._base, self._stored = branch, stored
                break
        self._is_on_base = self._base is not None and self._base == source.branch

    def check(self, test: TestResult) -> TestResult:
        """Fail a test that has passed with a bad value."""
        if test.outcome not in (Outcome.PASSED, Outcome.FLAKY):
            return test

        messages = []
        for name, value in self._values(test):
            series = self._series(test.id, name, self._stored)
            if not math.isfinite(value):
                if series.is_gated and (self._is_on_base or not series.is_not_finite):
                    messages.append(f"{name} is '{test.properties[name]}', not a finite number.")
                continue

            self._first_values.setdefault((test.id, name), value)
            if regression := self._regression(series, value):
                messages.append(self._explain(series, value, regression))
            else:
                self._has_passed.add((test.id, name))

        if not messages:
            return test
        message = "\n".join(messages)
        reason = Reason.METRIC_REGRESSED
        return replace(test, outcome=Outcome.FAILED, message=message, detail=message, reason=reason)

    def results(self, tests: Sequence[TestResult]) -> list[JudgedMetric]:
        results = []
        for test in tests:
            for name, value in self._values(test):
                if not math.isfinite(value):
                    continue
                metric = self._job.metrics[name]
                series = self._series(test.id, name, self._stored)
                regression = self._regression(series, value)
                center = regression.expected if regression and regression.is_drift else None
                usual = None
                if series.is_gated:
                    usual = series.range_around(series.median if center is None else center, metric)
                results.append(
                    JudgedMetric(
                        test.id, name, value, metric.unit, metric.better, usual, bool(regression)
                    )
                )
        return results

    def warnings(self, tests: Sequence[TestResult], *, has_all_tests: bool) -> list[str]:
        """What the gate has not judged, or has excused."""
        warnings = []
        reported = set()
        for test in tests:
            for name, value in self._values(test):
                reported.add((test.id, name))
                series = self._series(test.id, name, self._stored)
                if not math.isfinite(value):
                    text = test.properties[name]
                    warnings.append(f"{name} of {test.id} is '{text}', not a finite number.")
                elif self._is_excused(series, value):
                    warnings.append(
                        f"{name} of {test.id} is {describe_value(value)}. It has regressed on "
                        f"{self._base} too, since {_short(series.first_bad)}."
                    )

        results = self.results(tests)
        for name in self._job.metrics:
            bad = {
                each.test: each.value for each in results if each.name == name and each.regressed
            }
            if len(bad) > 1:
                warnings.append(self._how_to_accept(name, bad))

        by_id = {test.id: test for test in tests}
        missing = []
        for (test_id, name), series in sorted(self._stored.items()):
            if (test_id, name) in reported or not self._counts(test_id, name):
                continue
            is_own = has_all_tests and series.job == self._job.name
            if test_id in by_id:
                if by_id[test_id].outcome is not Outcome.FAILED:
                    missing.append(f"{name} of {test_id}")
            elif is_own and time.time() - series.updated < _SECONDS_MISSED:
                missing.append(f"{name} of {test_id}")
        if missing:
            warnings.append(f"Reported on {self._base}, and not in this run: {first_few(missing)}.")

        passed = [test.id for test in tests if test.outcome is Outcome.PASSED]
        known = {name for _, name in (*reported, *self._stored)}
        for name, metric in self._job.metrics.items():
            if metric.tests and name not in known and any(self._counts(id, name) for id in passed):
                warnings.append(f"No test under metrics.{name}.tests has reported {name}.")
        return warnings

    def record(self, tests: Sequence[TestResult], name: str) -> list[str]:
        """Keep a whole run's values, if it is a run of its base. Return any warnings."""
        if not self._is_on_base:
            return []

        assert self._base is not None
        try:
            # Another run may have ended since this one began.
            stored = self._store.read(self._base, self._job.name)
            if changed := dict(self._updated(tests, stored)):
                own = {key: each for key, each in stored.items() if each.job == self._job.name}
                self._store.write(self._base, name, own | changed)
        except Unavailable as error:
            return [f"The metrics are not recorded. {error}"]
        return []

    def _updated(
        self, tests: Sequence[TestResult], stored: AllSeries
    ) -> Iterator[tuple[tuple[str, str], Series]]:
        source = self._source
        for test in tests:
            # A reused pass has no attempts, and its value is already there.
            is_sound = bool(test.attempts) and test.outcome in (Outcome.PASSED, Outcome.FLAKY)
            is_confirmed = test.reason is Reason.METRIC_REGRESSED and test.regressions > 1
            for name, value in self._values(test):
                series = self._series(test.id, name, stored)
                # A run of an older commit says nothing about today.
                if source.committed < series.committed:
                    continue
                if (test.id, name) in self._has_passed and (is_sound or is_confirmed):
                    first = self._first_values[test.id, name]
                    series = series.with_pass(first, self._job.metrics[name], source.commit)
                elif is_confirmed:
                    series = series.with_failure(value, source.commit)
                else:
                    continue
                job, now = self._job.name, time.time()
                yield (
                    (test.id, name),
                    replace(
                        series, job=job, updated=now, committed=min(source.committed, int(now))
                    ),
                )

    def _counts(self, test_id: str, name: str) -> bool:
        return name in self._selectors and bool(self._selectors[name].matching(test_id))

    def _values(self, test: TestResult) -> Iterator[tuple[str, float]]:
        for name, text in test.properties.items():
            if self._counts(test.id, name):
                yield name, _number(text)

    def _series(self, test_id: str, name: str, stored: AllSeries) -> Series:
        series = stored.get((test_id, name)) or Series(test_id, name)
        return series.with_accepted(_accepted(self._job.metrics[name], self._job, test_id))

    def _regression(self, series: Series, value: float) -> Regression | None:
        if (series.test, series.name) in self._has_passed:
            return None
        return series.judge(value, self._job.metrics[series.name], is_on_base=self._is_on_base)

    def _is_excused(self, series: Series, value: float) -> bool:
        if self._is_on_base or not series.failing or self._regression(series, value):
            return False
        return bool(series.judge(value, self._job.metrics[series.name], is_on_base=True))

    def _explain(self, series: Series, value: float, regression: Regression) -> str:
        metric = self._job.metrics[series.name]
        usual = describe_range(series.range_around(regression.expected, metric), metric.unit)
        text = f"{series.name} is {describe_value(value, metric.unit)}, and its usual range "
        if regression.is_drift:
            text += f"was {usual} before it drifted."
        elif series.failing and not self._is_on_base:
            text += f"on {self._base}, which has regressed too, is now {usual}."
        else:
            text += f"on {self._base} is {usual}."

        first_bad = (series.first_bad if self._is_on_base else None) or self._source.commit
        if first_bad:
            text += f" First bad commit: {_short(first_bad)}."
        if self._is_on_base and not regression.is_drift and not is_of_one_job(series.test):
            command = shlex.join(["cardrun", "bisect", self._job.name, series.test])
            text += f"\nThe last good run had {_short(series.last_good)}. "
            text += f"To try the commits between: {command}"
        return f"{text}\n{self._how_to_accept(series.name, {series.test: value})}"

    def _how_to_accept(self, name: str, values: Mapping[str, float]) -> str:
        accepted = dict(self._job.metrics[name].accepted)
        for test_id, value in values.items():
            # Only a new number is taken for a new decision.
            is_old = value == _accepted(self._job.metrics[name], self._job, test_id)
            accepted[self._key_prefix + test_id] = math.nextafter(value, 0) if is_old else value

        entries = [f"{_quoted(key)} = {level!r}" for key, level in accepted.items()]
        table = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _quoted(name)
        what = "this level" if len(values) == 1 else f"all {len(values)} new levels"
        line = f"accepted = {{ {', '.join(entries)} }}"
        return f"To accept {what}, write under [metrics.{table}]:\n{line}"


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _accepted(metric: MetricSettings, job: Job, test_id: str) -> float | None:
    """A key may start with a backend's name and a colon. The longest key that matches wins."""
    levels = {}
    for key in sorted(metric.accepted, key=len):
        levels[key.removeprefix(f"{job.backend.name}:")] = metric.accepted[key]
    matches = Selectors(levels).matching(test_id)
    return levels[max(matches, key=len)] if matches else None


def _number(text: str) -> float:
    try:
        # A pattern such as ([0-9.]+) takes the full stop of a sentence along.
        return float(text.removesuffix("."))
    except ValueError:
        return math.nan


def _short(commit: str | None) -> str:
    return commit[:12] if commit else "an unknown commit"
