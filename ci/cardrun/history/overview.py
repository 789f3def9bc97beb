"""All that `cardrun history` shows. Its fields are the keys of the JSON form."""

from dataclasses import dataclass
from typing import ClassVar

from cardrun.config.schema import Settings
from cardrun.history.reading import History
from cardrun.history.tests import QuarantinedTest, TestHistory, quarantined_tests, troubled_tests
from cardrun.history.trends import (
    BenchmarkTrend,
    CoverageTrend,
    MetricTrend,
    SlowerFile,
    coverage_trends,
    metric_trends,
    slower_files,
)
from cardrun.history.usage import (
    CardUsage,
    HostHistory,
    count_runs,
    failures_by_host,
    usage_by_job_and_day,
)
from cardrun.model.jobs import job_graph


@dataclass(frozen=True)
class Overview:
    FORMAT: ClassVar[int] = 1

    days: float
    runs: int
    card_hours: float
    # The part of `card_hours` that was on simulated cards.
    simulated_card_hours: float
    wait_hours: float
    # Whether any pull request's runs are counted.
    pull_requests: bool
    tests: list[TestHistory]
    quarantine: list[QuarantinedTest]
    usage: list[CardUsage]
    slower_files: list[SlowerFile]
    hosts: list[HostHistory]
    coverage: list[CoverageTrend]
    metrics: list[MetricTrend]
    benchmarks: list[BenchmarkTrend]
    # Why records were left out.
    problems: list[str]


def make_overview(history: History, days: float, settings: Settings) -> Overview:
    usage = usage_by_job_and_day(history.jobs)

    # The history may have jobs that the settings have lost.
    thresholds = {record.job: settings.of().bench_threshold for record in history.jobs}
    for pipeline in job_graph(settings).values():
        thresholds |= {job.name: job.settings.bench_threshold for job in pipeline.jobs}

    trends = metric_trends(history, thresholds)
    return Overview(
        days=days,
        runs=count_runs(history.jobs),
        card_hours=sum(row.card_hours for row in usage),
        simulated_card_hours=sum(row.card_hours for row in usage if row.simulated),
        wait_hours=sum(row.wait_hours for row in usage),
        pull_requests=any(record.origin.pull_request for record in history.jobs),
        tests=troubled_tests(history, settings.workflow.branches),
        quarantine=quarantined_tests(history),
        usage=usage,
        slower_files=slower_files(history),
        hosts=failures_by_host(history.jobs),
        coverage=coverage_trends(history),
        metrics=[trend for trend in trends if not isinstance(trend, BenchmarkTrend)],
        benchmarks=[trend for trend in trends if isinstance(trend, BenchmarkTrend)],
        problems=history.problems,
    )
