"""What changes from commit to commit on a branch: files' times, coverage and metrics.

A gate compares one commit with the last, so it lets many small slowdowns through. A trend compares
the period's first runs with its last.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from cardrun.history.reading import History
from cardrun.model.history import JobRecord
from cardrun.model.metrics import BENCHMARK_METRIC, JudgedMetric, is_of_one_job

# Each end of a trend is the median of this many runs, or of half the runs if there are fewer.
_RUNS_AT_EACH_END = 5
# A file's time varies much more than a benchmark's, so one run at each end would not do.
_LEAST_RUNS_OF_A_FILE = 4
_RUNS_OF_THE_USUAL = 20
_SLOWER_FILE_RATIO = 1.25
_SLOWER_FILE_SECONDS = 1.0


# The first fields of a MetricTrend.
_Key = tuple[str, str, str, str, str | None, bool]


@dataclass(frozen=True)
class SlowerFile:
    file: str
    job: str
    branch: str | None
    simulated: bool
    seconds_before: float
    seconds: float


@dataclass(frozen=True)
class Point:
    commit: str | None
    # The Unix time of the run.
    time: float
    value: float
    regressed: bool = False


@dataclass(frozen=True)
class CoverageTrend:
    # The backends and suites of the reports' jobs.
    scope: str
    branch: str | None
    simulated: bool
    # Each value is a total in percent.
    points: list[Point]


@dataclass(frozen=True)
class MetricTrend:
    test: str
    name: str
    backend: str
    model: str
    branch: str | None
    simulated: bool
    unit: str
    better: str
    # The range in which the last value was expected, if that is known.
    usual: tuple[float, float] | None
    # The value at the period's end divided by that at its start, and the last value divided by
    # the median of those before it.
    ratio: float
    last_ratio: float
    points: list[Point]


@dataclass(frozen=True)
class BenchmarkTrend(MetricTrend):
    """Each value is the median seconds for one call."""

    id: str
    slower: bool


def slower_files(history: History) -> list[SlowerFile]:
    """Those that have gained the most seconds come first."""
    by_job: defaultdict[tuple[str, str | None, bool], list[JobRecord]] = defaultdict(list)
    for record in history.jobs:
        if record.origin.is_of_a_branch and not record.partial and not record.benchmarks:
            by_job[record.job, record.origin.branch, record.simulated].append(record)

    slower = []
    for key, records in by_job.items():
        for file, times in _times_by_file(records, history).items():
            if len(times) < _LEAST_RUNS_OF_A_FILE:
                continue
            before, now = _ends(times)
            if now >= max(before * _SLOWER_FILE_RATIO, before + _SLOWER_FILE_SECONDS):
                slower.append(SlowerFile(file, *key, seconds_before=before, seconds=now))

    return sorted(slower, key=lambda row: (row.seconds_before - row.seconds, row.file))


def coverage_trends(history: History) -> list[CoverageTrend]:
    # A report that is made again replaces its earlier point.
    series: defaultdict[tuple[str, str | None, bool], dict[str, Point]] = defaultdict(dict)
    for record in history.coverage:
        origin = record.origin
        if origin.is_of_a_branch:
            points = series[record.scope, origin.branch, record.simulated]
            points[origin.content_id] = Point(origin.commit, record.started, record.percent)

    trends = [CoverageTrend(*key, list(points.values())) for key, points in series.items()]
    return sorted(trends, key=lambda trend: (-len(trend.points), trend.scope))


def metric_trends(history: History, thresholds: Mapping[str, float]) -> list[MetricTrend]:
    """`thresholds` has each job's `bench-threshold`. The largest changes come first."""
    series: defaultdict[_Key, list[Point]] = defaultdict(list)
    latest = {}
    for record in history.jobs:
        origin = record.origin
        if not origin.is_of_a_branch:
            continue
        for metric in record.all_metrics:
            # The gate keeps no value of a partial run.
            if record.partial and metric.name != BENCHMARK_METRIC:
                continue
            is_of_command = is_of_one_job(metric.test) and metric.name != BENCHMARK_METRIC
            place = (
                record.job if is_of_command else record.backend,
                record.model,
                origin.branch,
                record.simulated,
            )
            key = (metric.test, metric.name, *place)
            series[key].append(Point(origin.commit, record.started, metric.value, metric.regressed))
            latest[key] = (metric, thresholds[record.job])

    trends = [_trend(key, points, *latest[key]) for key, points in series.items()]
    return sorted(trends, key=lambda trend: (-_worsening(trend), trend.test, trend.name))


def _trend(key: _Key, points: list[Point], last: JudgedMetric, threshold: float) -> MetricTrend:
    first, end = _ends([point.value for point in points])
    earlier = [point.value for point in points[:-1] if not point.regressed][-_RUNS_OF_THE_USUAL:]
    expected = statistics.median(earlier or [last.value])
    ratios = (end / first if first else 1.0, last.value / expected if expected else 1.0)
    if last.name != BENCHMARK_METRIC:
        return MetricTrend(*key, last.unit, last.better, last.usual, *ratios, points)

    limit = 1 + threshold / 100
    usual = (expected / limit, expected * limit) if earlier else None
    is_slower = max(ratios) > limit
    return BenchmarkTrend(
        *key, last.unit, last.better, usual, *ratios, points, last.test, is_slower
    )


def _worsening(trend: MetricTrend) -> float:
    if trend.points[-1].regressed:
        return math.inf
    sign = 1 if trend.better == "lower" else -1
    return max(sign * (ratio - 1) for ratio in (trend.ratio, trend.last_ratio))


def _times_by_file(records: Sequence[JobRecord], history: History) -> dict[str, list[float]]:
    # A month has millions of times, so runs with the same files are taken together.
    times: defaultdict[str, list[float]] = defaultdict(list)
    for test_list, runs in groupby(records, key=lambda record: record.test_list):
        columns = zip_longest(*[run.file_seconds for run in runs])
        for file, column in zip(history.files[test_list], columns, strict=False):
            if any(column):
                times[file].extend(filter(None, column))
    return times


def _ends(values: Sequence[float]) -> tuple[float, float]:
    count = max(1, min(_RUNS_AT_EACH_END, len(values) // 2))
    return statistics.median(values[:count]), statistics.median(values[-count:])
