"""One test's values of one metric on a branch, and the rule by which the next one is judged."""

import math
import statistics
from dataclasses import dataclass, field, replace

from cardrun.config.schema import MetricSettings

LEAST_VALUES = 10
_KEPT_VALUES = 20
_KEPT_FAILURES = 5
# After so many far better values in a row, the gain is taken to last.
_RUNS_OF_A_GAIN = 5
_DEVIATIONS = 2.5


@dataclass(frozen=True)
class Regression:
    # The value that was expected, and whether that is the level because the median has drifted.
    expected: float
    is_drift: bool = False


@dataclass(frozen=True)
class Series:
    test: str
    name: str
    # The latest values that passed. A failing one is never among them.
    values: list[float] = field(default_factory=list)
    # The median of the first values, or what a person has accepted since.
    level: float | None = None
    accepted: float | None = None
    # The latest values, while they fail.
    failing: list[float] = field(default_factory=list)
    is_not_finite: bool = False
    # The latest values, while they are far better than usual.
    gains: list[float] = field(default_factory=list)
    last_good: str | None = None
    first_bad: str | None = None
    # The job that reported the latest value, when it did, and its commit's Unix time.
    job: str = ""
    updated: float = 0.0
    committed: int = 0

    @property
    def is_gated(self) -> bool:
        return len(self.values) >= LEAST_VALUES

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def range_around(self, center: float, metric: MetricSettings) -> tuple[float, float]:
        noise = _DEVIATIONS * statistics.stdev(self.values)
        margin = max(noise, abs(center) * metric.min_change / 100)
        return center - margin, center + margin

    def judge(self, value: float, metric: MetricSettings, *, is_on_base: bool) -> Regression | None:
        if not self.is_gated:
            return None

        def is_worse(candidate: float, center: float) -> bool:
            low, high = self.range_around(center, metric)
            return candidate < low if metric.better == "higher" else candidate > high

        if not is_on_base:
            # A change is not blamed for what its base already has.
            expected = statistics.median(self.failing or self.values)
            is_new = is_worse(value, self.median) and is_worse(value, expected)
            return Regression(expected) if is_new else None

        if is_worse(value, self.median):
            return Regression(self.median)
        # A moving median would follow a slow drift.
        level = self.median if self.level is None else self.level
        if is_worse(self.median, level) and is_worse(value, level):
            return Regression(level, is_drift=True)
        return None

    def with_pass(self, value: float, metric: MetricSettings, commit: str | None) -> "Series":
        """`value` is the run's first, even if it took a second one to pass.

        Without such values, the known noise would shrink with each run. But neither a wild value
        nor a real gain is noise, and they must not open the gate.
        """
        passed = replace(self, failing=[], is_not_finite=False, last_good=commit, first_bad=None)
        if not self.is_gated:
            return passed._with_first_value(value, metric)

        capped = self._capped(value, metric)
        is_gain = value > capped if metric.better == "higher" else value < capped
        if not is_gain:
            return replace(passed, values=[*self.values, capped][-_KEPT_VALUES:], gains=[])

        gains = [*self.gains, value]
        if len(gains) < _RUNS_OF_A_GAIN:
            return replace(passed, gains=gains)
        return passed._moved_to(statistics.median(gains))

    def with_failure(self, value: float, commit: str | None) -> "Series":
        failed = replace(self, first_bad=self.first_bad or commit, gains=[])
        if not math.isfinite(value):
            return replace(failed, is_not_finite=True)
        return replace(
            failed, failing=[*self.failing, value][-_KEPT_FAILURES:], is_not_finite=False
        )

    def with_accepted(self, level: float | None) -> "Series":
        if level is None or level == self.accepted:
            return self
        return replace(self._moved_to(level), accepted=level, failing=[], first_bad=None)

    def _with_first_value(self, value: float, metric: MetricSettings) -> "Series":
        values = [*self.values, value]
        if len(values) < LEAST_VALUES:
            return replace(self, values=values)

        median = statistics.median(values)
        oddest = max(range(len(values)), key=lambda position: abs(values[position] - median))
        others = replace(self, values=values[:oddest] + values[oddest + 1 :])
        values[oddest] = others._capped(values[oddest], metric)
        return replace(self, values=values, level=median if self.level is None else self.level)

    def _capped(self, value: float, metric: MetricSettings) -> float:
        """The nearest value within twice the usual range."""
        low, high = self.range_around(self.median, metric)
        return min(max(value, 2 * low - self.median), 2 * high - self.median)

    def _moved_to(self, level: float) -> "Series":
        """The values move along, so that their noise is still known. It may grow with the level."""
        median = self.median if self.values else level
        scale = max(1.0, abs(level / median)) if median else 1.0
        values = [level + (value - median) * scale for value in self.values]
        return replace(self, values=values, level=level, gains=[])
