"""A benchmark job's figures, and the table in which the log and the report show them."""

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class Figures:
    """Seconds for one call, over a benchmark's rounds. `spread` is the interquartile range."""

    median: float
    least: float
    spread: float


@dataclass(frozen=True)
class Timing:
    id: str
    benchmark: str
    shape: str
    implementation: str
    figures: Figures | None = None
    remark: str = ""
    bytes: float | None = None
    fastest: bool = False
    # Its time over the baseline's, and the most that the gate allows.
    ratio: float | None = None
    limit: float | None = None

    @property
    def regressed(self) -> bool:
        return self.ratio is not None and self.limit is not None and self.ratio > self.limit

    @property
    def cells(self) -> list[str]:
        names = [self.shape, self.implementation]
        if not self.figures:
            return [*names, "", "", "", self.remark]
        seconds = self.figures.median
        rate = self.bytes / seconds / 1e9 if self.bytes and seconds > 0 else None
        return [
            *(*names, f"{seconds * 1e6:.2f}"),
            "" if rate is None else f"{rate:.3g}" if rate < 100 else f"{rate:.0f}",
            "none" if self.ratio is None else f"{self.ratio:.2f}x",
            ", ".join(
                filter(None, ["fastest" * self.fastest, "REGRESSED" * self.regressed, self.remark])
            ),
        ]


@dataclass(frozen=True)
class Benchmarks:
    HEAD: ClassVar = ("shape", "implementation", "microseconds", "GB/s", "baseline", "")

    model: str = ""
    # The branch whose baseline was compared with.
    base: str | None = None
    timings: list[Timing] = field(default_factory=list)

    @property
    def tables(self) -> dict[str, list[list[str]]]:
        names = dict.fromkeys(each.benchmark for each in self.timings)
        return {name: [t.cells for t in self.timings if t.benchmark == name] for name in names}

    def caption(self, simulated: bool) -> str:
        where = f"simulated cards ({self.model})" if simulated else self.model
        if not self.base:
            return f"Medians on {where}. There is no baseline."
        return f"Medians on {where}. 'baseline' compares the fastest round with {self.base}'s."
