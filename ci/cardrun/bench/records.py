"""What a benchmark job stores beside its result: the tuning table, and a branch's baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from cardrun.model.benchmarks import Figures, Timing


@dataclass(frozen=True)
class Winner:
    implementation: str
    microseconds: float


@dataclass(frozen=True)
class TuningTable:
    FORMAT: ClassVar[int] = 1

    backend: str
    model: str
    simulated: bool
    partial: bool
    # By benchmark, and then by shape.
    fastest: dict[str, dict[str, Winner]]


@dataclass(frozen=True)
class Baseline:
    FORMAT: ClassVar[int] = 1

    commit: str
    # The commit's Unix time.
    committed: int
    # By test id.
    figures: dict[str, Figures]
    # The figures of the commit before. With them, a regression does not pass by being run again.
    previous: dict[str, Figures] = field(default_factory=dict)


def find_winners(timings: Sequence[Timing]) -> dict[str, dict[str, Winner]]:
    winners: dict[str, dict[str, Winner]] = {}
    for timing in timings:
        if timing.fastest and timing.figures:
            winner = Winner(timing.implementation, microseconds=timing.figures.median * 1e6)
            winners.setdefault(timing.benchmark, {})[timing.shape] = winner
    return winners
