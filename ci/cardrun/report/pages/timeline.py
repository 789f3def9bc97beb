"""The chart of what ran on each of a job's cards over time.

Time runs downwards, and each card has a column. So even a short bar is wide enough for its name.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.model.results import JobResult, Span, Status

# These are pixels. The chart is as tall as its short bars need for their names, within limits.
_NAME_HEIGHT = 14
_MIN_HEIGHT = 90
_MAX_HEIGHT_PER_BAR = 120
_MAX_HEIGHT = 20_000
_TICK_DISTANCE = 50
# The share of the bars that may be too short for a name.
_SHORTEST_SHARE = 0.05
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)


@dataclass(frozen=True)
class Bar:
    """One test process on one card."""

    name: str
    passed: bool
    start: float
    seconds: float
    # Its place in the lane, in percent of the job's time.
    top: float
    height: float

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2].removesuffix(".py")


@dataclass(frozen=True)
class Lane:
    # None for processes that held no card.
    card: int | None
    # Bars that overlap in time are in different columns.
    columns: list[list[Bar]]
    # The fraction of the job's time in which the card was in use.
    busy: float

    @property
    def busy_percent(self) -> int:
        return round(100 * self.busy)


@dataclass(frozen=True)
class Tick:
    seconds: float
    # In percent of the job's time.
    top: float


@dataclass(frozen=True)
class Timeline:
    job: str
    passed: bool
    seconds: float
    lanes: list[Lane]
    # In pixels.
    height: int
    ticks: list[Tick]

    @property
    def busy_percent(self) -> int | None:
        busy = [lane.busy for lane in self.lanes if lane.card is not None]
        return round(100 * sum(busy) / len(busy)) if busy else None


def make_timelines(results: Sequence[JobResult]) -> list[Timeline]:
    """A single process that held no card would make a chart that says nothing."""
    charted = [result for result in results if result.spans]
    return [_timeline(result) for result in charted if result.cards or len(result.spans) > 1]


def _timeline(result: JobResult) -> Timeline:
    spans = sorted(result.spans, key=lambda span: span.start)
    seconds = max(span.end for span in spans) or 1

    lanes = []
    for card in result.cards:
        lanes.append(_lane(card, [span for span in spans if card in span.cards], seconds))
    without_cards = [span for span in spans if not span.cards]
    if without_cards:
        lanes.append(_lane(None, without_cards, seconds))

    height = _height(spans, lanes, seconds)
    passed = result.status is Status.PASSED
    return Timeline(result.name, passed, seconds, lanes, height, _ticks(seconds, height))


def _lane(card: int | None, spans: Sequence[Span], job_seconds: float) -> Lane:
    """`spans` are sorted by their starts."""
    columns: list[list[Span]] = [[]]
    busy_seconds = 0.0
    busy_until = 0.0
    for span in spans:
        free = [column for column in columns if not column or column[-1].end <= span.start]
        if free:
            free[0].append(span)
        else:
            columns.append([span])

        busy_seconds += max(0.0, span.end - max(span.start, busy_until))
        busy_until = max(busy_until, span.end)

    bars = [[_bar(span, job_seconds) for span in column] for column in columns]
    return Lane(card, bars, busy=busy_seconds / job_seconds)


def _bar(span: Span, job_seconds: float) -> Bar:
    seconds = span.end - span.start
    return Bar(
        name=span.name,
        passed=span.passed,
        start=span.start,
        seconds=seconds,
        top=round(100 * span.start / job_seconds, 3),
        height=round(100 * seconds / job_seconds, 3),
    )


def _height(spans: Sequence[Span], lanes: Sequence[Lane], job_seconds: float) -> int:
    lengths = sorted(span.end - span.start for span in spans)
    short = lengths[int(_SHORTEST_SHARE * len(lengths))]
    wanted = _NAME_HEIGHT * job_seconds / short if short > 0 else _MAX_HEIGHT

    most_bars = max((len(column) for lane in lanes for column in lane.columns), default=0)
    return round(max(_MIN_HEIGHT, min(wanted, _MAX_HEIGHT_PER_BAR * most_bars, _MAX_HEIGHT)))


def _ticks(job_seconds: float, height: int) -> list[Tick]:
    least = job_seconds * _TICK_DISTANCE / max(height, 3 * _TICK_DISTANCE)
    step = next((step for step in _TICK_SECONDS if step >= least), least)

    count = int(job_seconds / step) + 1
    return [Tick(n * step, round(100 * n * step / job_seconds, 3)) for n in range(count)]
