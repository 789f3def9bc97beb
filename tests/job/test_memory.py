from types import SimpleNamespace

import pytest

from cardrun.hardware.cards import Card
from cardrun.job.execute.memory import marker_warnings, rerun_alone_warnings, suggest_gib
from cardrun.job.execute.variables import memory_variables
from cardrun.model.results import Attempt, Outcome, Reason, TestResult
from cardrun.suite.schedule.demand import Demand

GIB = 1024
CARD = Card(0, "a", "0", used_mib=3 * GIB, total_mib=80 * GIB)
UNKNOWN = Card(0, "a", "0")


@pytest.mark.parametrize(("peak_gib", "expected"), [(3.1, 1), (11, 10), (31, 35), (40, None)])
def test_a_suggestion_leaves_out_the_idle_memory_and_lets_two_cases_fit(peak_gib, expected):
    assert suggest_gib(CARD, peak_gib * GIB) == expected


@pytest.mark.parametrize(
    ("marked", "peaks", "words"),
    [(10, [20 * GIB], "used 17.0 GiB"), (100, [], "has only 80 GiB")],
)
def test_a_marker_that_does_not_fit_gets_a_warning(marked, peaks, words):
    (warning,) = marker_warnings("a.py", marked, CARD, peaks)

    assert words in warning


def test_the_runtimes_own_memory_gets_no_warning():
    assert marker_warnings("a.py", 10, CARD, [13.5 * GIB]) == []


@pytest.mark.parametrize(
    ("gib", "card", "values"),
    [(8, CARD, ["8192", "0.1"]), (200, CARD, ["81920", "1"]), (0.5, UNKNOWN, ["512"])],
)
def test_a_case_is_never_told_more_than_its_card_has(gib, card, values):
    assert list(memory_variables(Demand(1, gib), [card]).values()) == values


def test_nothing_is_suggested_if_the_probe_saw_only_the_idle_card():
    assert suggest_gib(CARD, CARD.used_mib) is None


@pytest.mark.parametrize(("outcome", "notes"), [(Outcome.FLAKY, 1), (Outcome.FAILED, 0)])
def test_a_note_names_a_shared_failure_that_passed_alone(outcome, notes):
    attempt = Attempt(Outcome.FAILED, 1, [1], "log", Reason.FAILED_WHILE_SHARING)
    tests = {"a.py::t": TestResult("a.py::t", outcome, attempts=[attempt])}
    active = SimpleNamespace(results=SimpleNamespace(tests=tests), cards=(2,))

    warnings = rerun_alone_warnings(active)

    assert ["card 1, and passed alone on card 2" in text for text in warnings] == [True] * notes
