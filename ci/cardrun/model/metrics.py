"""The numbers that tests report. The code for them is in `metrics/`."""

from dataclasses import dataclass

# A benchmark's median seconds are in the history as a metric of this name.
BENCHMARK_METRIC = "median time"


@dataclass(frozen=True)
class Metric:
    test: str
    name: str
    value: float


def is_of_one_job(test: str) -> bool:
    """Two jobs may have commands of one name. A pytest test runs in one job of each backend."""
    return not test.partition("::")[0].endswith(".py")


@dataclass(frozen=True)
class JudgedMetric(Metric):
    unit: str = ""
    better: str = "lower"
    # The lowest and the highest usual value. None while there are too few to tell.
    usual: tuple[float, float] | None = None
    regressed: bool = False

    @property
    def is_worse_than_usual(self) -> bool:
        """That holds also where it is excused, because its base is as bad."""
        if self.usual is None:
            return False
        return self.value < self.usual[0] if self.better == "higher" else self.value > self.usual[1]

    @property
    def verdict(self) -> str:
        if self.regressed:
            return "REGRESSED"
        return "ok" if self.usual else "not gated"


def describe_value(value: float, unit: str = "") -> str:
    if unit == "s" and 0 < abs(value) < 0.1:
        value, unit = (value * 1e6, "us") if abs(value) < 1e-3 else (value * 1e3, "ms")
    number = f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{number}{unit}" if unit == "%" else f"{number} {unit}".strip()


def describe_range(usual: tuple[float, float], unit: str = "") -> str:
    return f"{describe_value(usual[0], unit)} to {describe_value(usual[1], unit)}"
