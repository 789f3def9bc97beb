import json
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.bench.gate import RegressionGate
from cardrun.bench.records import Winner, find_winners
from cardrun.bench.table import row
from cardrun.model.benchmarks import Figures
from cardrun.model.results import Outcome, TestResult

# tinyserve's benchmarks, run 24 times in a row on a shared 2-core machine: the median, the least
# time and the interquartile range in microseconds. During the first, the host was half as fast.
RECORDED = json.loads(Path(__file__).with_name("recorded_timings.json").read_text())
DISTURBED = 0


def measured(figures, implementation="a", **more):
    names = {"benchmark": "b", "shape": "n=1", "implementation": implementation}
    facts = dict(zip(("median", "least", "spread"), map(str, figures), strict=False))
    return TestResult(
        implementation, **{"outcome": Outcome.PASSED, **more}, properties=names | facts
    )


def is_refused(gate, figures):
    return gate.check(measured(figures)).outcome is Outcome.FAILED


def fails(baseline, runs, start, factor):
    """As a job judges: a slow benchmark is measured up to three times."""
    gate = RegressionGate({"a": Figures(*baseline)}, 15)
    tries = [runs[(start + n) % len(runs)] for n in range(3)]
    return all(is_refused(gate, [factor * figure for figure in run]) for run in tries)


@pytest.mark.parametrize("runs", RECORDED.values(), ids=RECORDED)
def test_half_as_long_again_fails_and_reruns_pass(runs):
    for number, baseline in enumerate(runs):
        for start in range(len(runs)):
            assert not fails(baseline, runs, start, 1)
            assert fails(baseline, runs, start, 1.5) or number == DISTURBED


@pytest.mark.parametrize(
    ("least", "spread", "refused"), [(1.2, 0, True), (1.2, 0.08, False), (1.3, 5, True)]
)
def test_spread_widens_the_gate_but_not_without_bound(least, spread, refused):
    gate = RegressionGate({"a": Figures(1, 1, 0)}, 15)
    assert is_refused(gate, [1, least, spread]) == refused


def test_a_slow_median_fails_though_one_round_was_fast():
    gate = RegressionGate({"a": Figures(1, 1, 0)}, 15)
    assert row(gate.timing(measured([1.5, 1, 0])), [])[-2:] == [
        "1.50x slower",
        "REGRESSED, by its median",
    ]


def test_a_wrong_answer_cannot_win_and_namesakes_are_told_apart():
    tests = [measured([1, 1, 0], "wrong", outcome=Outcome.FAILED, message="assert 1 == 2")]
    tests += [replace(measured([n, n, 0], "run"), id=f"t.py::Test{n}::test_run") for n in (2, 3)]
    table = find_winners(RegressionGate({}, 15).timings(tests))
    assert table["b"]["n=1"].implementation == "t.py::Test2::run"


def test_the_fastest_rival_is_tuned_for_and_the_unsupported_is_marked():
    tests = [
        measured([], "fp8", outcome=Outcome.SKIPPED, message="no fp8"),
        measured([3e-6, 1e-6, 0], "plain"),
        measured([2e-6, 2e-6, 0], "vector"),
        TestResult("no benchmark", Outcome.PASSED),
    ]
    timings = RegressionGate({}, 15).timings(tests)
    assert [row(timing, timings)[1:] for timing in timings] == [
        ["vector (fastest)", "2.00", "", "none", ""],
        ["plain", "3.00", "", "none", ""],
        ["fp8", "", "", "", "unsupported: no fp8"],
    ]
    assert find_winners(timings) == {"b": {"n=1": Winner("vector", 2)}}
