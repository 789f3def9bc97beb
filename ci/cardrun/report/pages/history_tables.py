"""The history's tables as rows of text, which the terminal and the page both show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from cardrun.base.text import plural
from cardrun.history.overview import Overview
from cardrun.history.remarks import describe_streak
from cardrun.history.tests import SECONDS_PER_HOUR, TestHistory
from cardrun.history.trends import BenchmarkTrend, MetricTrend
from cardrun.history.usage import CardUsage, HostHistory, day_of
from cardrun.model.metrics import describe_value
from cardrun.report.pages import times
from cardrun.report.pages.templating import describe_duration
from cardrun.report.pages.trend_chart import Chart, make_chart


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
    chart: Chart | None = None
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
    by_day = _usage_rows(overview.usage[::-1], lambda row: _named(row.day, row.simulated))
    by_both = _usage_rows(
        overview.usage[::-1], lambda row: f"{row.day} {_named(row.job, row.simulated)}"
    )
    usage_header = ("jobs run", "card-hours", "waited")

    tables = [
        tests_table(overview),
        _quarantine(overview),
        _slower_files(overview),
        _hosts(overview),
        _metrics("Metrics", overview.metrics),
        _metrics("Benchmarks", overview.benchmarks),
        _coverage(overview),
        Table("Card-hours by job", ("job", *usage_header), by_job),
        Table("Card-hours by day (UTC)", ("day", *usage_header), by_day),
        Table("Card-hours by day and job", ("day and job", *usage_header), by_both, is_detail=True),
    ]
    return [table for table in tables if table.rows]


def tests_table(overview: Overview) -> Table:
    quarantined = {(test.id, test.backend, test.simulated) for test in overview.quarantine}
    rows = []
    for test in overview.tests:
        is_excused = (test.id, test.backend, test.simulated) in quarantined
        cells: list[str | Number] = [
            test.id,
            _named(test.backend, test.simulated),
            _hours(test.card_hours),
            _count(test.runs),
            _count(test.failed - test.passed_on_rerun),
            _count(test.flaky + test.passed_on_rerun),
            f"in quarantine; {_state_of(test)}" if is_excused else _state_of(test),
        ]
        stands_out = test.failing_since is not None and not is_excused
        rows.append(TableRow(cells, stands_out=stands_out, detail=test.message))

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
        ends = (_duration(file.seconds_before), _duration(file.seconds))
        rows.append(TableRow((file.file, job, file.branch or "", *ends)))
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
        rows.append(TableRow(cells, chart=make_chart(trend.points, "%")))
    return Table("Coverage", ("jobs", "branch", "reports", "first", "last", "change"), rows)


def _metrics(title: str, trends: Sequence[MetricTrend]) -> Table:
    rows = []
    for trend in trends:
        last = trend.points[-1]
        verdict = _verdict(trend)
        name = trend.test if isinstance(trend, BenchmarkTrend) else f"{trend.name} of {trend.test}"
        cells = (
            name,
            _named(f"{trend.backend} {trend.model}", trend.simulated),
            trend.branch or "",
            Number(describe_value(last.value, trend.unit), last.value),
            Number(f"{trend.last_ratio - 1:+.1%}", trend.last_ratio),
            Number(f"{trend.ratio - 1:+.1%}", trend.ratio),
            verdict,
        )
        chart = make_chart(trend.points, trend.unit, trend.usual, better=trend.better)
        rows.append(TableRow(cells, stands_out=bool(verdict), chart=chart))
    header = ("name", "on", "branch", "last", "against usual", "over the period", "verdict")
    return Table(title, header, rows)


def _verdict(trend: MetricTrend) -> str:
    if isinstance(trend, BenchmarkTrend):
        return "slower" if trend.slower else ""

    failing = list(takewhile(lambda point: point.regressed, reversed(trend.points)))
    return f"regressed since {(failing[-1].commit or '?')[:7]}" if failing else ""


def _named(name: str, is_simulated: bool) -> str:
    return f"{name} (simulated)" if is_simulated else name


def _count(number: int) -> Number:
    return Number(str(number), number)


def _hours(hours: float) -> Number:
    return Number(times.describe_card_hours(hours), hours)


def _duration(seconds: float) -> Number:
    return Number(describe_duration(seconds), seconds)
