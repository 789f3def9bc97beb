"""Benchmarks' figures: reading them from tests' results, the regression gate, the tuning table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cardrun.model.benchmarks import Figures, Timing
from cardrun.model.results import Reason, TestResult

# A noisy run widens the gate by this much at most, or noise would hide a real slowdown.
_MOST_SPREAD = 0.10
_OBJECTION = "It is slower than its baseline"


@dataclass(frozen=True)
class TimingGate:
    """Goes first by the fastest round, which a busy host moves far less than the median."""

    baseline: Mapping[str, Figures]
    threshold: float

    def timing(self, test: TestResult) -> Timing | None:
        """None for a test that is no benchmark."""
        facts = test.properties
        if not {"benchmark", "shape", "implementation"} <= facts.keys():
            return None
        timing = Timing(test.id, facts["benchmark"], facts["shape"], facts["implementation"])
        # A test may still fail after it was timed, as when its teardown checks the answer.
        wrong = test.outcome == "failed" and not test.message.startswith(_OBJECTION)
        if wrong or "least" not in facts:
            unsupported = test.outcome == "skipped" and not (test.reason is Reason.NOT_RUN)
            word = "unsupported" if unsupported else "not measured"
            return replace(timing, remark=": ".join([word, *test.message.splitlines()[:1]]))
        now = Figures(*(float(facts[name]) for name in ("median", "least", "spread")))
        timing = replace(timing, figures=now, bytes=_amount(declared := facts.get("bytes", "")))
        if declared and not timing.bytes:
            timing = replace(timing, remark=f"'{declared}' is no number of bytes")
        if not (before := self.baseline.get(test.id)) or not before.least > 0:
            return timing
        # Not the baseline's spread: noise there has only made it slower, and so more lenient.
        spread = now.spread / now.median if now.median > 0 else 0
        limit = 1 + self.threshold / 100 + min(spread, _MOST_SPREAD)
        timing = replace(timing, ratio=now.least / before.least, limit=limit)
        by_median = replace(timing, ratio=now.median / before.median, limit=limit**2)
        if by_median.regressed and not timing.regressed:
            return replace(by_median, remark="by its median")
        return timing

    def objection(self, test: TestResult) -> str | None:
        if (timing := self.timing(test)) and timing.regressed:
            return (
                f"{_OBJECTION}: it takes {timing.ratio:.2f} times as long, and "
                f"{timing.limit:.2f} is allowed."
            )
        return None

    def timings(self, tests: Sequence[TestResult]) -> list[Timing]:
        """With rivals side by side, the fastest first and marked."""
        rivals: dict[tuple[str, str], list[Timing]] = {}
        for timing in filter(None, map(self.timing, tests)):
            rivals.setdefault((timing.benchmark, timing.shape), []).append(timing)
        ranked = []
        for each in rivals.values():
            if len({timing.implementation for timing in each}) < len(each):
                each = [replace(t, implementation=_full_name(t)) for t in each]
            first, *rest = sorted(each, key=lambda t: t.figures.median if t.figures else math.inf)
            ranked += [replace(first, fastest=bool(first.figures)), *rest]
        return sorted(ranked, key=lambda timing: timing.benchmark)


def tuning_table(timings: Sequence[Timing]) -> dict[str, dict[str, Any]]:
    table: dict[str, dict[str, Any]] = {}
    for each in timings:
        if each.fastest and each.figures:
            table.setdefault(each.benchmark, {})[each.shape] = {
                "implementation": each.implementation,
                "microseconds": each.figures.median * 1e6,
            }
    return table


def _full_name(timing: Timing) -> str:
    """For functions of one name in different classes or files."""
    return f"{timing.id.partition('[')[0].rpartition('::')[0]}::{timing.implementation}"


def _amount(text: str) -> float | None:
    try:
        return number if 0 < (number := float(text)) < math.inf else None
    except ValueError:
        return None
