"""The history's tables as rows of text, which the terminal and the page both show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cardrun.base.text import plural
from cardrun.history.overview import Overview
from cardrun.history.remarks import describe_streak
from cardrun.history.tests import SECONDS_PER_HOUR, TestHistory
from cardrun.history.trends import Point
from cardrun.history.usage import CardUsage, HostHistory, day_of
from cardrun.report.pages.templating import describe_duration

_MICROSECONDS = 1e6


@dataclass(frozen=True)
class Number:
    text: str
    # What a column is sorted by.
    value: float

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[str | Number]
    # Whether the reader should act on it.
    stands_out: bool = False
    # Only the page shows these: a second line, a chart, and the length of a bar.
    detail: str = ""
    points: Sequence[Point] = ()
    bar: float = 0.0


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[TableRow] = field(default_factory=list)
    # The terminal leaves such a table out, and the page folds it.
    is_detail: bool = False


def headline(overview: Overview) -> str:
    days = "day" if overview.days == 1 else f"{overview.days:g} days"
    text = f"{plural(overview.runs, 'run')} in the last {days}"
    if overview.pull_requests:
        text += ", with pull requests"
    return text


def describe_card_hours(overview: Overview) -> str:
    text = f"{_hours(overview.card_hours)} card-hours"
    if overview.simulated_card_hours == overview.card_hours > 0:
        return f"{text} on simulated cards"
    if overview.simulated_card_hours:
        return f"{text}, {_hours(overview.simulated_card_hours)} of them on simulated cards"
    return text


def make_tables(overview: Overview) -> list[Table]:
    """Those that have no rows are left out."""
    by_job = _usage_rows(overview.usage, lambda row: _named(row.job, row.simulated))
    by_job.sort(key=lambda row: -row.bar)
    by_day = _usage_rows(overview.usage[::-1], lambda row: row.day)
    by_both = _usage_rows(
        overview.usage[::-1], lambda row: f"{row.day} {_named(row.job, row.simulated)}"
    )
    usage_header = ("jobs run", "card-hours", "waited")

    tables = [
        _tests(overview),
        _quarantine(overview),
        _slower_files(overview),
        _hosts(overview),
        _coverage(overview),
        _benchmarks(overview),
        Table("Card-hours by job", ("job", *usage_header), by_job),
        Table("Card-hours by day (UTC)", ("day", *usage_header), by_day),
        Table("Card-hours by day and job", ("day and job", *usage_header), by_both, is_detail=True),
    ]
    return [table for table in tables if table.rows]


def _tests(overview: Overview) -> Table:
    rows = []
    for test in overview.tests:
        cells: list[str | Number] = [
            test.id,
            _named(test.backend, test.simulated),
            _hours(test.card_hours),
            _count(test.runs),
            _count(test.failed),
            _count(test.flaky),
            _state_of(test),
        ]
        rows.append(TableRow(cells, stands_out=test.failing_since is not None, detail=test.message))

    header = ("test", "backend", "card-hours", "runs", "failed", "flaky", "state")
    return Table("Failing and flaky tests, by the card time that they cost", header, rows)


def _state_of(test: TestHistory) -> str:
    if streak := test.failing_since:
        where = f" on {streak.branch}" if streak.branch else ""
        return f"fails{where} {describe_streak(streak)}"

    state = f"last failed {day_of(test.last_failure)}"
    if test.passed_on_rerun:
        state += f"; passed on {plural(test.passed_on_rerun, 'rerun')}"
    return state


def _quarantine(overview: Overview) -> Table:
    rows = []
    for test in overview.quarantine:
        advice = "take it out of 'quarantine'" if test.may_leave else ""
        backend = _named(test.backend, test.simulated)
        cells = (test.id, backend, _count(test.passes_in_a_row), advice)
        rows.append(TableRow(cells, stands_out=test.may_leave, detail=test.reason))
    return Table("Tests in quarantine", ("test", "backend", "passes in a row", "advice"), rows)


def _usage_rows(usage: Sequence[CardUsage], name_of: Callable[[CardUsage], str]) -> list[TableRow]:
    groups: dict[str, list[CardUsage]] = {}
    for row in usage:
        groups.setdefault(name_of(row), []).append(row)

    rows = []
    for name, group in groups.items():
        card_hours = sum(row.card_hours for row in group)
        waited = _duration(sum(row.wait_hours for row in group) * SECONDS_PER_HOUR)
        cells = (name, _count(sum(row.runs for row in group)), _hours(card_hours), waited)
        rows.append(TableRow(cells, bar=card_hours))
    return rows


def _slower_files(overview: Overview) -> Table:
    rows = []
    for file in overview.slower_files:
        job = _named(file.job, file.simulated)
        times = (_duration(file.seconds_before), _duration(file.seconds))
        rows.append(TableRow((file.file, job, file.branch or "", *times)))
    return Table("Files that got slower", ("file", "job", "branch", "before", "now"), rows)


def _hosts(overview: Overview) -> Table:
    rows = []
    for host in sorted(overview.hosts, key=lambda host: -host.not_passed / host.jobs):
        backend = _named(host.backend, host.simulated)
        counts = (_count(host.jobs), _count(host.not_passed))
        rows.append(TableRow((host.host, backend, *counts, _failures_by_card(host))))

    header = ("host", "backend", "jobs run", "not passed", "failed processes")
    return Table("Failures by host and card", header, rows)


def _failures_by_card(host: HostHistory) -> str:
    """For example "9 of 20 on card 3; 1 of 22 on cards 0,1". The worst card comes first."""
    cards_by_counts: dict[str, list[str]] = {}
    for card in sorted(host.cards, key=lambda card: -card.failed / card.processes):
        if card.failed:
            counts = f"{card.failed} of {card.processes}"
            cards_by_counts.setdefault(counts, []).append(str(card.index))

    parts = []
    for counts, cards in cards_by_counts.items():
        noun = "card" if len(cards) == 1 else "cards"
        parts.append(f"{counts} on {noun} {','.join(cards)}")
    return "; ".join(parts)


def _coverage(overview: Overview) -> Table:
    rows = []
    for trend in overview.coverage:
        first = trend.points[0].value
        last = trend.points[-1].value
        cells = (
            _named(trend.scope, trend.simulated),
            trend.branch or "",
            _count(len(trend.points)),
            Number(f"{first:.2f}%", first),
            Number(f"{last:.2f}%", last),
            Number(f"{last - first:+.2f}", last - first),
        )
        rows.append(TableRow(cells, points=trend.points))
    return Table("Coverage", ("jobs", "branch", "reports", "first", "last", "change"), rows)


def _benchmarks(overview: Overview) -> Table:
    rows = []
    for trend in overview.benchmarks:
        last = trend.points[-1].value
        cells = (
            trend.id,
            _named(f"{trend.backend} {trend.model}", trend.simulated),
            trend.branch or "",
            Number(f"{last * _MICROSECONDS:,.2f} us", last),
            Number(f"{trend.ratio - 1:+.0%}", trend.ratio),
            "slower" if trend.slower else "",
        )
        rows.append(TableRow(cells, stands_out=trend.slower, points=trend.points))
    return Table("Benchmarks", ("benchmark", "on", "branch", "last", "change", "verdict"), rows)


def _named(name: str, is_simulated: bool) -> str:
    return f"{name} (simulated)" if is_simulated else name


def _count(number: int) -> Number:
    return Number(str(number), number)


def _hours(hours: float) -> Number:
    if 0 < hours < 0.01:
        return Number("<0.01", hours)
    return Number(f"{hours:,.2f}", hours)


def _duration(seconds: float) -> Number:
    return Number(describe_duration(seconds), seconds)
