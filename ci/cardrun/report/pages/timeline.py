"""The chart of what ran on each of a job's cards over time.

Time runs downwards, and each card has a column. So even a short bar is wide enough for its name.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cardrun.model.results import JobResult, Span, Status

# These are pixels. The chart is as tall as its short bars need for their names, within limits.
_NAME_HEIGHT = 14
_MIN_HEIGHT = 90
# The name of a narrow bar runs downwards.
_MIN_SHARED_HEIGHT = 320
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
    short_name: str
    # Its place in the lane, in percent. Bars that overlap in time share the lane's width.
    top: float
    height: float
    left: float
    width: float


@dataclass(frozen=True)
class Lane:
    # None for processes that held no card.
    card: int | None
    bars: list[Bar]
    busy_seconds: float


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
    # For how much of the time that the job held them its cards were in use. None without cards.
    busy_percent: int | None


def make_timelines(results: Sequence[JobResult]) -> list[Timeline]:
    """A single process that held no card would make a chart that says nothing."""
    charted = [result for result in results if result.spans]
    return [_timeline(result) for result in charted if result.cards or len(result.spans) > 1]


def _timeline(result: JobResult) -> Timeline:
    spans = sorted(result.spans, key=lambda span: span.start)
    seconds = max(span.end for span in spans) or 1
    names = _short_names({span.name for span in spans})

    lanes = []
    for card in result.cards:
        lanes.append(_lane(card, [span for span in spans if card in span.cards], seconds, names))
    # A card that was given back is not idle.
    held = result.card_seconds or seconds * len(lanes)
    busy = sum(lane.busy_seconds for lane in lanes)
    busy_percent = min(100, round(100 * busy / held)) if lanes else None

    without_cards = [span for span in spans if not span.cards]
    if without_cards:
        lanes.append(_lane(None, without_cards, seconds, names))

    height = _height(spans, lanes, seconds)
    passed = result.status is Status.PASSED
    ticks = _ticks(seconds, height)
    return Timeline(result.name, passed, seconds, lanes, height, ticks, busy_percent)


def _short_names(names: Collection[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as set it apart."""
    ends = {}
    for name in names:
        parts = name.removesuffix(".py").split("/")
        ends[name] = ["/".join(parts[start:]) for start in reversed(range(len(parts)))]

    counts = Counter(end for each in ends.values() for end in each)
    return {name: next((end for end in ends[name] if counts[end] == 1), name) for name in names}


def _lane(
    card: int | None, spans: Sequence[Span], job_seconds: float, names: Mapping[str, str]
) -> Lane:
    """`spans` are sorted by their starts."""
    # In each period, the card is in use without a break.
    periods: list[list[Span]] = []
    busy_seconds = busy_until = 0.0
    for span in spans:
        if not periods or span.start >= busy_until:
            periods.append([])
        periods[-1].append(span)
        busy_seconds += max(0.0, span.end - max(span.start, busy_until))
        busy_until = max(busy_until, span.end)

    bars = []
    for period in periods:
        columns = _columns(period)
        for position, column in enumerate(columns):
            for span in column:
                seconds = span.end - span.start
                top, height = (round(100 * each / job_seconds, 3) for each in (span.start, seconds))
                left, width = (round(100 * each / len(columns), 2) for each in (position, 1))
                place = (top, height, left, width)
                bars.append(
                    Bar(span.name, span.passed, span.start, seconds, names[span.name], *place)
                )
    return Lane(card, bars, busy_seconds)


def _columns(spans: Sequence[Span]) -> list[list[Span]]:
    columns: list[list[Span]] = []
    for span in spans:
        if free := [column for column in columns if column[-1].end <= span.start]:
            free[0].append(span)
        else:
            columns.append([span])
    return columns


def _height(spans: Sequence[Span], lanes: Sequence[Lane], job_seconds: float) -> int:
    lengths = sorted(span.end - span.start for span in spans)
    short = lengths[int(_SHORTEST_SHARE * len(lengths))]
    wanted = _NAME_HEIGHT * job_seconds / short if short > 0 else _MAX_HEIGHT

    most_bars = max((len(lane.bars) for lane in lanes), default=0)
    is_shared = any(bar.width < 100 for lane in lanes for bar in lane.bars)
    least = _MIN_SHARED_HEIGHT if is_shared else _MIN_HEIGHT
    return round(max(least, min(wanted, _MAX_HEIGHT_PER_BAR * most_bars, _MAX_HEIGHT)))


def _ticks(job_seconds: float, height: int) -> list[Tick]:
    least = job_seconds * _TICK_DISTANCE / max(height, 3 * _TICK_DISTANCE)
    step = next((step for step in _TICK_SECONDS if step >= least), least)

    count = int(job_seconds / step) + 1
    return [Tick(n * step, round(100 * n * step / job_seconds, 3)) for n in range(count)]
