"""The gate's rule on generated noise. Each run is judged as a job does: twice, if once is bad."""

import random

import pytest

from cardrun.config.schema import MetricSettings
from cardrun.metrics.series import Series

HIGHER = MetricSettings(better="higher", min_change=0.0)
LOWER = MetricSettings(better="lower")


def night(series, draw, metric):
    """Return the series after one run on its branch, and whether that run failed."""
    values = [draw(), draw()]
    if all(series.judge(value, metric, is_on_base=True) for value in values):
        return series.with_failure(values[1], "bad"), True
    return series.with_pass(values[0], metric, "good"), False


def warmed_up(draw, metric, runs=20):
    series = Series("test", "metric")
    for _ in range(runs):
        series, _ = night(series, draw, metric)
    return series


def false_alarms(draw, metric, histories=40, runs=300):
    failures = 0
    for _ in range(histories):
        series = warmed_up(draw, metric, runs=10)
        for _ in range(runs):
            series, has_failed = night(series, draw, metric)
            failures += has_failed
    return failures / (histories * runs)


def test_steady_noise_rarely_fails():
    generator = random.Random(1)

    assert false_alarms(lambda: generator.gauss(100, 1), HIGHER) <= 0.003


@pytest.mark.parametrize("skew", [0, 0.1, 0.5])
def test_a_constant_and_skewed_timings_rarely_fail(skew):
    generator = random.Random(2)

    assert false_alarms(lambda: 0.1 * generator.lognormvariate(0, skew), LOWER, histories=15) < 0.01


def test_a_drop_of_four_and_a_half_deviations_is_caught():
    generator = random.Random(3)
    caught = 0
    for _ in range(1000):
        series = warmed_up(lambda: generator.gauss(100, 1), HIGHER)
        caught += night(series, lambda: generator.gauss(95.5, 1), HIGHER)[1]

    assert caught >= 900


def test_a_slow_drift_fails_within_sixty_runs():
    generator = random.Random(4)
    for _ in range(100):
        series = warmed_up(lambda: generator.gauss(100, 1), HIGHER)
        failures = []
        for run in range(1, 61):
            series, failed = night(series, lambda at=run: generator.gauss(100 - at / 10, 1), HIGHER)
            failures.append(failed)

        assert any(failures)


def test_failing_values_never_become_usual_until_they_are_accepted():
    generator = random.Random(5)
    series = warmed_up(lambda: generator.gauss(100, 1), HIGHER)
    for _ in range(100):
        series, failed = night(series, lambda: generator.gauss(90, 1), HIGHER)
        assert failed

    accepted = series.with_accepted(90)

    assert not accepted.judge(89, HIGHER, is_on_base=True)
    assert accepted.judge(85, HIGHER, is_on_base=True)


@pytest.mark.parametrize(
    ("values", "drop"),
    [
        ([100] * 11 + [1000], 90),
        ([100] * 3 + [0] + [100] * 6, 90),
        ([100] * 10 + [200] * 8, 180),
    ],
    ids=["a wild gain", "a wild start", "a lasting gain"],
)
def test_what_is_no_noise_does_not_open_the_gate(values, drop):
    generator = random.Random(6)
    series = Series("test", "metric")
    for value in values:
        series, failed = night(series, lambda at=value: generator.gauss(at, 0.5), HIGHER)
        assert not failed

    assert series.judge(drop, HIGHER, is_on_base=True)
    assert not series.judge(series.median, HIGHER, is_on_base=True)
