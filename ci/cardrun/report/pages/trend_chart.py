"""The chart of a value over a branch's runs. Its positions are in percent, from the top left."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.history.trends import Point
from cardrun.history.usage import day_of
from cardrun.model.metrics import describe_range, describe_value

_MAX_DOTS = 60
# A chart is at least this tall, relative to its values, so that noise does not fill it.
_LEAST_RANGE = 0.02


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    # Its day and its commit.
    when: str
    value: str
    regressed: bool


@dataclass(frozen=True)
class Chart:
    dots: list[Dot]
    highest: str
    lowest: str
    # The top and the height of the usual range.
    band: tuple[float, float] | None
    caption: str


def make_chart(
    points: Sequence[Point],
    unit: str,
    usual: tuple[float, float] | None = None,
    *,
    better: str = "",
) -> Chart | None:
    """There is one step for each run. Of a long series, each group shows its oddest value."""
    if len(points) < 2:
        return None

    values = [*(point.value for point in points), *(usual or ())]
    middle = (min(values) + max(values)) / 2
    spread = max(max(values) - min(values), abs(middle) * _LEAST_RANGE) or 1.0
    highest = middle + spread / 2

    def height_of(value: float) -> float:
        return round(100 * (highest - value) / spread, 1)

    shown = _thinned(points)
    dots = []
    for position, point in enumerate(shown):
        when = f"{day_of(point.time)} {(point.commit or '')[:7]}".strip()
        x = round(100 * position / (len(shown) - 1), 1)
        value = describe_value(point.value, unit)
        dots.append(Dot(x, height_of(point.value), when, value, point.regressed))

    band = (height_of(usual[1]), height_of(usual[0]) - height_of(usual[1])) if usual else None
    remarks = [f"{len(points)} runs"]
    if usual:
        remarks.append(f"shaded: the usual range, {describe_range(usual, unit)}")
    if better:
        remarks.append(f"{better} is better")
    scale = [describe_value(value, unit) for value in (highest, highest - spread)]
    return Chart(dots, scale[0], scale[1], band, "; ".join(remarks))


def _thinned(points: Sequence[Point]) -> list[Point]:
    first, *inner, last = points
    mean = sum(point.value for point in points) / len(points)
    size = len(inner) // _MAX_DOTS + 1
    groups = [inner[start : start + size] for start in range(0, len(inner), size)]
    oddest = [max(group, key=lambda point: abs(point.value - mean)) for group in groups]
    return [first, *oddest, last]
