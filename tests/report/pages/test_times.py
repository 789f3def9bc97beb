import pytest

from cardrun.model.results import Span
from cardrun.report.pages.timeline import make_timelines
from cardrun.report.pages.times import card_hours, slowest_files
from made_up_runs import passed, result


@pytest.mark.parametrize(("card_seconds", "hours"), [(7200, 2), (0, 0)])
def test_card_hours_are_the_card_time_that_the_job_recorded(card_seconds, hours):
    assert card_hours(result("j", passed(), cards=[0, 1], card_seconds=card_seconds)) == hours


def test_a_file_with_its_own_process_costs_that_processs_time():
    job = result("j", passed("a.py::t", seconds=1), spans=[Span("a.py", [0, 1], 5, 35, True)])

    assert [(file.seconds, file.card_seconds) for file in slowest_files([job])] == [(30, 60)]


def test_processes_that_share_a_card_stand_side_by_side_and_count_once():
    spans = [Span("a.py", [0], 0, 10, True), Span("b.py", [0], 5, 20, True)]

    (timeline,) = make_timelines([result("j", cards=[0], spans=spans)])

    assert [(bar.left, bar.width) for bar in timeline.lanes[0].bars] == [(0, 50), (50, 50)]
    assert timeline.busy_percent == 100


def test_a_card_that_was_given_back_is_not_idle():
    spans = [Span("a/test_x.py", [0], 0, 100, True), Span("b/test_x.py", [1], 0, 10, True)]

    (timeline,) = make_timelines([result("j", cards=[0, 1], spans=spans, card_seconds=112)])

    assert timeline.busy_percent == 98
    assert [lane.bars[0].short_name for lane in timeline.lanes] == ["a/test_x", "b/test_x"]


def test_the_file_with_the_most_card_time_is_among_the_slowest():
    spans = [Span(f"{number}.py", [0], 0, 10, True) for number in range(60)]
    job = result("j", spans=[*spans, Span("wide.py", list(range(8)), 0, 5, True)])

    assert "wide.py" in [file.file for file in slowest_files([job])]


@pytest.mark.parametrize("seconds", [0.4, 4.6, 59, 500, 90_000])
def test_a_time_axis_has_a_tick_beside_its_zero(seconds):
    job = result("j", cards=[0], spans=[Span("a.py", [0], 0, seconds, True)])

    (timeline,) = make_timelines([job])

    assert 2 <= len(timeline.ticks) <= 4
