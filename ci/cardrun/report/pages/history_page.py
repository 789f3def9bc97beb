"""The history as one HTML page."""

from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.history.overview import Overview
from cardrun.history.tests import SECONDS_PER_HOUR
from cardrun.report.pages.history_tables import (
    Number,
    describe_card_hours,
    headline,
    make_tables,
    tests_table,
)
from cardrun.report.pages.templating import make_environment, write_page

# A page that has this is ours to replace.
_MARK = "cardrun-history-page"
_MAX_ROWS = 500


def write_history_page(overview: Overview, project: str, page: Path) -> None:
    environment = make_environment()
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)

    text = environment.get_template("history.html.jinja").render(
        overview=overview,
        project=project,
        headline=headline(overview),
        card_hours=describe_card_hours(overview),
        waited=overview.wait_hours * SECONDS_PER_HOUR,
        failing=sum(row.stands_out for row in tests_table(overview).rows),
        tables=make_tables(overview),
        MARK=_MARK,
        MAX_ROWS=_MAX_ROWS,
    )
    with atomic_write(page) as draft:
        write_page(draft, text)


def is_history_page(page: Path) -> bool:
    return page.is_file() and f'id="{_MARK}"'.encode() in page.read_bytes()
