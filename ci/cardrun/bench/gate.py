"""The regression gate: reading a benchmark's figures from its test, and judging them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import first_line
from cardrun.guest.protocol import (
    BENCHMARK_BYTES_PROPERTY,
    BENCHMARK_FIGURE_PROPERTIES,
    BENCHMARK_NAME_PROPERTIES,
)
from cardrun.model.benchmarks import Figures, Timing
from cardrun.model.results import Outcome, Reason, TestResult

# A noisy run widens the gate by at most this much, or noise would hide a real slowdown.
_MAX_RELATIVE_SPREAD = 0.10


@dataclass(frozen=True)
class RegressionGate:
    # By test id.
    baseline: Mapping[str, Figures]
    threshold_percent: float

    def check(self, test: TestResult) -> TestResult:
        """Fail a benchmark that is slower than its baseline allows."""
        timing = self.timing(test)
        if timing is None or not timing.regressed:
            return test

        message = (
            f"It is slower than its baseline: it takes {timing.ratio:.2f} times as long, and "
            f"{timing.limit:.2f} is allowed."
        )
        return replace(
            test, outcome=Outcome.FAILED, message=message, reason=Reason.SLOWER_THAN_BASELINE
        )

    def timing(self, test: TestResult) -> Timing | None:
        """A test's figures beside its baseline. None for a test that is no benchmark."""
        timing = _read_timing(test)
        if timing is None or timing.figures is None:
            return timing

        now = timing.figures
        before = self.baseline.get(test.id)
        if before is None or not before.least > 0:
            return timing

        # The baseline's own spread is left out: noise there has already made it more lenient.
        relative_spread = now.spread / now.median if now.median > 0 else 0
        limit = 1 + self.threshold_percent / 100 + min(relative_spread, _MAX_RELATIVE_SPREAD)

        # A busy host moves the median far more than the fastest round, so it gets a wider limit.
        by_fastest_round = replace(timing, ratio=now.least / before.least, limit=limit)
        by_median = replace(timing, ratio=now.median / before.median, limit=limit**2)
        if by_median.regressed and not by_fastest_round.regressed:
            return replace(by_median, remark="by its median")
        return by_fastest_round

    def timings(self, tests: Sequence[TestResult]) -> list[Timing]:
        """All timings, with the rivals for each shape side by side and the fastest one first."""
        rivals: dict[tuple[str, str], list[Timing]] = {}
        for test in tests:
            if timing := self.timing(test):
                rivals.setdefault((timing.benchmark, timing.shape), []).append(timing)

        ranked = []
        for timings in rivals.values():
            ranked += _rank(timings)
        return sorted(ranked, key=lambda timing: timing.benchmark)


def _read_timing(test: TestResult) -> Timing | None:
    properties = test.properties
    if any(name not in properties for name in BENCHMARK_NAME_PROPERTIES):
        return None
    benchmark, shape, implementation = (properties[name] for name in BENCHMARK_NAME_PROPERTIES)
    timing = Timing(test.id, benchmark, shape, implementation)

    # A test may still fail after it was timed, for example when its teardown checks the answer.
    is_wrong = test.outcome is Outcome.FAILED and test.reason is not Reason.SLOWER_THAN_BASELINE
    was_timed = all(name in properties for name in BENCHMARK_FIGURE_PROPERTIES)
    if is_wrong or not was_timed:
        return replace(timing, remark=_why_not_measured(test))

    median, least, spread = (float(properties[name]) for name in BENCHMARK_FIGURE_PROPERTIES)
    timing = replace(timing, figures=Figures(median, least, spread))

    declared_bytes = properties.get(BENCHMARK_BYTES_PROPERTY)
    if not declared_bytes:
        return timing
    size = _positive_number(declared_bytes)
    if size is None:
        return replace(timing, remark=f"'{declared_bytes}' is no number of bytes")
    return replace(timing, bytes=size)


def _why_not_measured(test: TestResult) -> str:
    is_unsupported = test.outcome is Outcome.SKIPPED and test.reason is not Reason.NOT_RUN
    remark = "unsupported" if is_unsupported else "not measured"
    if test.message:
        remark += f": {first_line(test.message)}"
    return remark


def _rank(rivals: list[Timing]) -> list[Timing]:
    implementations = {timing.implementation for timing in rivals}
    if len(implementations) < len(rivals):
        rivals = [replace(timing, implementation=_qualified_name(timing)) for timing in rivals]

    first, *others = sorted(rivals, key=_median_or_infinity)
    return [replace(first, fastest=first.figures is not None), *others]


def _median_or_infinity(timing: Timing) -> float:
    return timing.figures.median if timing.figures else math.inf


def _qualified_name(timing: Timing) -> str:
    """This tells apart functions of one name in different classes or files."""
    without_parameters = timing.id.partition("[")[0]
    file_and_class = without_parameters.rpartition("::")[0]
    return f"{file_and_class}::{timing.implementation}"


def _positive_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
