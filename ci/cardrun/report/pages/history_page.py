"""The history as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.history.overview import Overview
from cardrun.history.tests import SECONDS_PER_HOUR
from cardrun.history.trends import Point
from cardrun.history.usage import day_of
from cardrun.report.pages.history_tables import Number, describe_card_hours, headline, make_tables
from cardrun.report.pages.templating import make_environment, write_page

# A page that has this is ours to replace.
_MARK = "cardrun-history-page"
_MAX_ROWS = 500
_CHART_WIDTH = 200
_CHART_HEIGHT = 30
# A chart is at least this tall, relative to its values, so that noise does not fill it.
_LEAST_CHART_RANGE = 0.02


def write_history_page(overview: Overview, project: str, page: Path) -> None:
    environment = make_environment()
    environment.filters |= {"chart_line": _chart_line, "day": day_of}
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)

    text = environment.get_template("history.html.jinja").render(
        overview=overview,
        project=project,
        headline=headline(overview),
        card_hours=describe_card_hours(overview),
        waited=overview.wait_hours * SECONDS_PER_HOUR,
        tables=make_tables(overview),
        MARK=_MARK,
        MAX_ROWS=_MAX_ROWS,
        CHART_WIDTH=_CHART_WIDTH,
        CHART_HEIGHT=_CHART_HEIGHT,
    )
    with atomic_write(page) as draft:
        write_page(draft, text)


def is_history_page(page: Path) -> bool:
    return page.is_file() and f'id="{_MARK}"'.encode() in page.read_bytes()


def _chart_line(points: Sequence[Point]) -> str:
    """The corners of an SVG line, one step for each run. A longer series is thinned out."""
    step = len(points) // _CHART_WIDTH + 1
    values = [point.value for point in points[::-step]][::-1]

    middle = (min(values) + max(values)) / 2
    spread = max(max(values) - min(values), middle * _LEAST_CHART_RANGE) or 1.0

    corners = []
    for position, value in enumerate(values):
        x = _CHART_WIDTH * position / max(len(values) - 1, 1)
        y = _CHART_HEIGHT * (0.5 - (value - middle) / spread)
        corners.append(f"{x:.0f},{y:.1f}")
    return " ".join(corners)
