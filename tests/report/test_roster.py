"""Which jobs should have reported, and what became of each."""

from dataclasses import replace

import pytest

from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.model.results import JobReason, Shard, Status
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.roster import Expectation, roster
from cardrun.report.verdict import judge_run
from made_up_runs import FINISHED, passed, reported, result

SETTINGS = 'unit = ["tests/unit"]\ncases = ["tests/cases"]\nbackends.cuda.cards = [4, 8]'
PLAIN = Input("docs.coverage", InputStatus.OK)
EMPTY_URL = Input("--url number 3", InputStatus.ABSENT)


@pytest.fixture
def roster_of(tmp_path):
    (tmp_path / "cardrun.toml").write_text(SETTINGS)
    pipelines = list(job_graph(load_settings(tmp_path, {})).values())
    return lambda *inputs, builds=(): roster(Expectation(pipelines, True, [], []), inputs, builds)


def absent(rows):
    return [item.name for item in rows if item.status is InputStatus.ABSENT]


def test_an_unreadable_bundle_stands_only_for_the_job_that_its_path_names(roster_of):
    unreadable = [
        Input(f"in/{name}.tar.gz", InputStatus.UNREADABLE)
        for name in ("cuda_8cards", "xcuda_4cards")
    ]

    assert absent(roster_of(reported("cuda_unit"), *unreadable)) == ["cuda_4cards"]


def test_plain_data_stands_for_no_job_beside_the_bundles_of_others(roster_of):
    assert absent(roster_of(PLAIN)) == []
    assert absent(roster_of(reported("cuda_unit"), PLAIN)) == ["cuda_4cards", "cuda_8cards"]


def test_a_shard_that_never_reported_is_absent(roster_of):
    shards = [reported("cuda_unit", shard=Shard(index, 3)) for index in (1, 3)]

    assert absent(roster_of(*shards)) == ["cuda_unit.2of3", "cuda_4cards", "cuda_8cards"]


@pytest.mark.parametrize(("seconds_later", "is_listed"), [(60, False), (-60, True)])
def test_a_failed_build_counts_until_one_of_its_jobs_reports_again(
    roster_of, seconds_later, is_listed
):
    failure = replace(result("cuda_build"), status=Status.FAILED, reason=JobReason.BUILD_FAILED)
    unit = reported("cuda_unit", passed(), finished=FINISHED + seconds_later)

    rows = {item.name: item for item in roster_of(unit, builds=[failure])}

    assert ("cuda_build" in rows, rows["cuda_8cards"].held_back) == (is_listed, is_listed)


def test_a_url_that_gave_nothing_is_not_counted_as_a_job(roster_of):
    damaged = Input("https://ci.example/4711", InputStatus.UNREADABLE)

    rows = roster_of(reported("cuda_unit", passed()), damaged, EMPTY_URL)

    verdict = judge_run(rows, Status.PASSED, "")
    assert verdict.headline == "Run incomplete: 2 of 3 jobs did not pass (2 absent)"


def test_such_a_url_keeps_a_run_of_passed_jobs_from_passing(roster_of):
    jobs = [reported(f"cuda_{name}", passed()) for name in ("unit", "4cards", "8cards")]

    verdict = judge_run(roster_of(*jobs, EMPTY_URL), Status.PASSED, "")

    assert verdict.headline == "Run incomplete: 1 of 4 inputs did not pass (1 absent)"
