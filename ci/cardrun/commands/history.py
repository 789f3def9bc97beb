"""`cardrun history`: what the store's records say about the last days."""

import json
import math
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import make_ignored
from cardrun.history.overview import make_overview
from cardrun.history.reading import HistoryReader, describe_problems
from cardrun.report.pages.folder import INDEX_PAGE
from cardrun.report.pages.history_page import is_history_page, write_history_page
from cardrun.report.pages.history_terminal import print_history
from cardrun.report.subject import project_name
from cardrun.stage.context import Context
from cardrun.state.cache import cache_area


def history(
    context: Context, days: str, out: str | None, *, as_json: bool, pull_requests: bool
) -> None:
    console = context.console
    period = _parse_days(days)
    page = (Path(out).resolve() if out else context.state.history) / INDEX_PAGE
    _check_page(page)

    stores = context.stores
    cache_dir = context.host.cache_dir
    reader = HistoryReader(
        stores.main, context.access, cache_dir and cache_area(cache_dir, "history")
    )
    own = stores.own if context.ci.pull_request else None
    records = reader.read_days(period, pull_requests=pull_requests, also=own)
    overview = make_overview(records, period, context.settings)

    # A page inside the project must not change its source.
    if not page.parent.exists():
        make_ignored(page.parent)
    checkout = context.settings.project
    name = project_name(checkout / context.settings.of().build_dir) or checkout.name
    write_history_page(overview, name, page)

    if overview.problems:
        console.warn(describe_problems(overview.problems))

    if as_json:
        console.say(json.dumps({"format": overview.FORMAT, **vars(overview)}, default=vars))
    else:
        print_history(overview, stores.main.url(""), console)
        console.say(f"\nPage: {page}")


def _parse_days(text: str) -> float:
    try:
        days = float(text)
    except ValueError:
        days = math.nan

    if not 0 < days < math.inf:
        raise UsageError(f"--days must be a number above 0, not '{text}'.")
    return int(days) if days.is_integer() else days


def _check_page(page: Path) -> None:
    if page.parent.exists() and not page.parent.is_dir():
        raise UsageError(f"--out names {page.parent}, which is not a folder.")
    if (page.exists() or page.is_symlink()) and not is_history_page(page):
        raise UsageError(f"{page} is no earlier history page. Move it, or choose another --out.")
