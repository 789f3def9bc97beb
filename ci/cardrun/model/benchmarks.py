"""The part of result.json that a benchmark job adds. The code for benchmarks is in `bench/`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figures:
    """The seconds for one call, over a benchmark's rounds."""

    median: float
    least: float
    # The interquartile range.
    spread: float


@dataclass(frozen=True)
class Timing:
    """One implementation of a benchmark, for one shape."""

    # The id of its test.
    id: str
    benchmark: str
    shape: str
    implementation: str
    # None if it was not measured. The remark then says why.
    figures: Figures | None = None
    remark: str = ""
    # How many bytes one call moves.
    bytes: float | None = None
    fastest: bool = False
    # Its time divided by the baseline's, and the highest such ratio that the gate allows.
    ratio: float | None = None
    limit: float | None = None

    @property
    def regressed(self) -> bool:
        if self.ratio is None or self.limit is None:
            return False
        return self.ratio > self.limit


@dataclass(frozen=True)
class Benchmarks:
    # The model of the cards, or of the processor where there are none.
    model: str = ""
    # The branch whose baseline the timings were compared with.
    base: str | None = None
    timings: list[Timing] = field(default_factory=list)
