"""What `cardrun history` concludes from generated records."""

import gzip
import json

import pytest

from cardrun.history.tests import Streak
from cardrun.model.history import CardUse
from cardrun.model.results import JobReason, Shard, Span, Status
from cardrun.suite.outcome.retries import not_run
from histories import ran

A = "tests/test_a.py::test_a"
B = "tests/test_b.py::test_b"


def test_a_tests_runs_are_those_of_the_jobs_that_ran_it(past):
    past.job(ran(A), ran(B))
    past.job(ran(A, "flaky"))
    past.job(ran(A, "skipped"), ran(B))
    past.job(ran(A, "failed"), ran(B))

    (test,) = past.overview().tests

    assert (test.id, test.runs, test.failed, test.flaky) == (A, 3, 1, 1)


def test_the_manuals_example_of_a_failures_cost(past):
    past.job(ran(A, "failed", 10), ran(B, "failed", 10), cards=range(4), seconds=60)

    assert [test.card_hours * 3600 for test in past.overview().tests] == pytest.approx([120, 120])


def test_one_failure_on_eight_cards_ranks_above_three_on_one(past):
    for _ in range(3):
        past.job(ran(A, "failed"))
    past.job(ran(B, "flaky"), cards=range(8), job="cuda_8cards")

    assert [test.id for test in past.overview().tests] == [B, A]


def test_a_quarantined_failure_costs_only_its_own_time(past):
    past.job(ran(A, "failed", 2, quarantine="why"), seconds=100)

    assert past.overview().tests[0].card_hours * 3600 == pytest.approx(2)


def test_simulated_cards_count_apart(past):
    past.job(ran(A, "failed"), simulated=True, seconds=3600)
    past.job(ran(A), seconds=7200)

    overview = past.overview()

    assert [(test.simulated, test.runs) for test in overview.tests] == [(True, 1)]
    assert (overview.card_hours, overview.simulated_card_hours) == (3, 1)


def test_a_test_fails_since_the_first_commit_after_its_last_pass(past):
    for outcome in ("failed", "passed", "failed", "skipped", "failed"):
        past.job(ran(A, outcome))

    assert past.overview().tests[0].failing_since == Streak("main", "c3", 2, last_passed="c2")


@pytest.mark.parametrize(
    "origin",
    [{"commit": 1}, {"edited": True}, {"pull_request": "7"}, {"branch": "fix"}],
    ids=["an old commit again", "uncommitted edits", "a pull request", "another branch"],
)
def test_a_pass_elsewhere_does_not_end_a_failure_on_main(past, origin):
    past.job(ran(A))
    past.job(ran(A, "failed"))
    past.job(ran(A), origin=origin)

    assert past.overview(pull_requests=True).tests[0].failing_since.commit == "c2"


@pytest.mark.parametrize(
    ("tests", "fields", "still_fails"),
    [
        ([ran(B)], {}, False),
        ([ran(B, "failed")], {}, False),
        ([ran(A)], {"partial": True}, True),
        ([ran(B)], {"job": "cuda_8cards"}, True),
        ([ran(B)], {"shard": Shard(1, 2)}, True),
        ([ran(B), not_run(A, "fail-fast")], {}, True),
        ([ran("tests/test_a.py", "failed")], {}, True),
        ([], {"reason": JobReason.BUILD_FAILED}, True),
    ],
)
def test_a_test_stops_failing_once_its_whole_job_runs_without_it(past, tests, fields, still_fails):
    past.job(ran(A, "failed"))
    past.job(*tests, **fields)

    (test,) = [test for test in past.overview().tests if test.id == A]

    assert bool(test.failing_since) == still_fails


def test_all_shards_together_show_that_a_test_is_gone(past):
    past.job(ran(A, "failed"), shard=Shard(1, 2))
    for index in (1, 2):
        past.job(ran(B), shard=Shard(index, 2), origin={"commit": 9})

    assert past.overview().tests[0].failing_since is None


def test_a_cancel_counts_against_no_host_and_a_stopped_process_against_no_card(past):
    stopped = [Span("tests/test_b.py", [0], 0, 1, False, "logs/2.log")]
    past.job(ran(A), spans=stopped)
    past.job(ran(A), spans=stopped, status=Status.ERROR, reason=JobReason.CANCELLED)

    (host,) = past.overview().hosts

    assert (host.jobs, host.not_passed, host.cards) == (1, 0, [])


def test_a_narrowed_run_brings_no_test_out_of_quarantine(past):
    past.job(ran(A, quarantine="why"), partial=True)

    assert past.overview().quarantine[0].passes_in_a_row == 0


def test_a_file_that_imports_again_no_longer_fails(past):
    past.job(ran("tests/test_a.py", "failed"))
    past.job(ran(A))

    (test,) = past.overview().tests

    assert (test.runs, test.failing_since) == (2, None)


@pytest.mark.parametrize(("partial", "count"), [(False, 1), (True, 0)])
def test_a_pass_in_a_whole_rerun_of_the_same_source_is_counted(past, partial, count):
    past.job(ran(A, "failed"))
    past.job(ran(A), origin={"commit": 1}, partial=partial)

    assert past.overview().tests[0].passed_on_rerun == count


def test_jobs_of_one_run_count_once_and_a_rerun_counts_again(past):
    origin = {"run": "9", "commit": 1}
    for job in ("cuda_unit", "cuda_8cards", "cuda_8cards"):
        past.job(ran(A), origin=origin, job=job)

    assert past.overview().runs == 2


def test_pull_requests_count_only_on_request(past):
    past.job(ran(A))
    past.job(ran(A, "failed"), origin={"pull_request": "7"})

    assert (past.overview().runs, past.overview().tests) == (1, [])
    assert past.overview(pull_requests=True).tests[0].failed == 1


@pytest.mark.parametrize(("days", "runs"), [(0.5, 0), (30, 1), (70, 2), (10_000, 3)])
def test_the_period_reaches_into_earlier_months(past, days, runs):
    for days_ago in (1, 65, 500):
        past.job(ran(A), days_ago=days_ago)

    assert past.overview(days).runs == runs


def test_card_hours_and_waiting_are_by_job_and_day(past):
    past.job(ran(A), days_ago=5, seconds=3600)
    past.job(ran(A), days_ago=2, seconds=1800, cards=range(8), job="cuda_8cards")

    usage = past.overview().usage

    assert [(row.job, row.card_hours, row.wait_hours) for row in usage] == [
        ("cuda_unit", 1, 0.01),
        ("cuda_8cards", 4, 0.01),
    ]
    assert usage[0].day < usage[1].day


def test_failures_are_counted_by_host_and_card(past):
    past.job(ran(A, "failed"), cards=[3])
    past.job(ran(A), cards=[2, 3])
    past.job(ran(A), host="runner2")

    first, second = past.overview().hosts

    assert (first.jobs, first.not_passed, second.not_passed) == (2, 1, 0)
    assert first.cards == [CardUse(2, 1, 0), CardUse(3, 2, 1)]


def test_a_file_is_slower_if_it_stays_so(past):
    for a, b in zip((10, 10, 10, 14, 14, 14), (10, 10, 10, 10, 10, 90), strict=True):
        past.job(ran(A, seconds=a), ran(B, seconds=b))

    (file,) = past.overview().slower_files

    assert (file.file, file.seconds_before, file.seconds) == ("tests/test_a.py", 10, 14)


def test_small_slowdowns_add_up(past):
    for step in range(12):
        past.job(ran(A), benchmarks={"creeps": 1.04**step, "steady": 1 + step % 2 / 10})

    assert [(trend.id, trend.slower) for trend in past.overview().benchmarks] == [
        ("creeps", True),
        ("steady", False),
    ]


def test_coverage_has_one_point_for_each_source(past):
    past.coverage(80, commit=1)
    past.coverage(70, commit=2)
    past.coverage(81, commit=1)

    (trend,) = past.overview().coverage

    assert [(point.commit, point.value) for point in trend.points] == [("c1", 81), ("c2", 70)]


@pytest.mark.parametrize(("passes", "may_leave"), [(9, False), (10, True)])
def test_a_test_may_leave_quarantine_after_ten_passes(past, passes, may_leave):
    for outcome in ["passed", "failed"] + ["passed"] * passes:
        past.job(ran(A, outcome, quarantine="why"))

    (test,) = past.overview().quarantine

    assert (test.passes_in_a_row, test.may_leave) == (passes, may_leave)


def test_a_test_that_has_left_quarantine_is_not_listed(past):
    past.job(ran(A, quarantine="why"))
    past.job(ran(A))

    assert past.overview().quarantine == []


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"junk",
        gzip.compress(b"{}")[:-3],
        gzip.compress(b"[]"),
        gzip.compress(b'{"format": 2}'),
    ],
    ids=["empty", "no gzip", "cut", "no record", "a later format"],
)
@pytest.mark.parametrize("folder", ["jobs/main", "tests"])
def test_a_damaged_record_costs_only_itself(past, folder, content):
    past.job(ran(B))
    (file,) = past.store.folder.glob(f"history/*/{folder}/[!.]*")
    file.write_bytes(content)
    past.job(ran(A, "failed"))

    overview = past.overview()

    assert overview.runs == 1
    assert file.name in overview.problems[0]


def test_keys_of_a_later_version_are_ignored(past):
    past.job(ran(A))
    (file,) = past.store.folder.glob("history/*/jobs/main/[!.]*")
    record = json.loads(gzip.decompress(file.read_bytes())) | {"later": 1}
    file.write_bytes(gzip.compress(json.dumps(record).encode()))

    assert past.overview().runs == 1
