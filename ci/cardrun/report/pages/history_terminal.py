"""The history in the terminal: the first rows of each table."""

from cardrun.base.console import Console
from cardrun.base.text import redact
from cardrun.history.overview import Overview
from cardrun.report.pages.history_tables import TableRow, describe_card_hours, headline, make_tables

_MAX_ROWS = 10


def print_history(overview: Overview, store_url: str, console: Console) -> None:
    if not overview.runs:
        console.say(f"{headline(overview)}. Each test job adds a record to {redact(store_url)}.")
        return

    console.say(f"{headline(overview)}: {describe_card_hours(overview)}.")
    if not overview.tests:
        console.say("No test has failed or been flaky.")

    for table in make_tables(overview):
        if table.is_detail:
            continue

        console.say(f"\n{table.title}")
        rows = [_one_line_cells(row) for row in table.rows[:_MAX_ROWS]]
        console.table(table.header, rows)
        if len(table.rows) > _MAX_ROWS:
            console.say(f"and {len(table.rows) - _MAX_ROWS} more")


def _one_line_cells(row: TableRow) -> list[str]:
    return [" ".join(str(cell).split()) for cell in row.cells]
