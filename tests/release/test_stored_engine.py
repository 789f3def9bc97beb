"""The current code opens what the release 9f0e12e stored."""

import json
import shutil
import time
import zipfile

import pytest

from release.engine import RUN
from release.released import Released
from throwaway import FAILED

CASES = {"test_a": None, "test_b": None}
SECONDS_PER_DAY = 86_400


@pytest.fixture(scope="module")
def shared_engine(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("engine"), "9f0e12e", archive=f"{RUN} archive")


@pytest.fixture
def engine(shared_engine):
    return shared_engine.restore()


def history(engine, *options):
    recorded = engine.document("summary.json")["finished"]
    days = (time.time() - recorded) / SECONDS_PER_DAY + 2
    return json.loads(engine.run("cardrun", "history", "--json", "--days", days, *options).text)


def run_cases(engine, run, wheel=None):
    """Run the case job on the archive and the wheel of one of the release's runs."""
    wheel = wheel or engine.urls[f"{run} wheel"]
    engine.nox("cuda_2cards", "--archive-url", engine.urls[f"{run} archive"], "--wheel-url", wheel)
    return engine.result("cuda_2cards")


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [without_new_keys(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_the_history_tells_what_it_told_the_release(engine):
    then, now = engine.document("history.json"), history(engine)

    for key in ("runs", "problems", "tests", "quarantine", "hosts", "coverage", "benchmarks"):
        assert without_new_keys(now[key], then[key]) == then[key], key
    assert now["card_hours"] == pytest.approx(then["card_hours"])


def test_the_history_of_a_pull_request_is_counted_on_request(engine):
    assert history(engine, "--pull-requests")["runs"] == history(engine)["runs"] + 1


def test_the_report_is_the_releases(engine):
    engine.report("--formats", "none", "--fail-under", "1", CARDRUN_RUN=RUN)
    then, now = engine.document("summary.json"), engine.summary

    for key in ("run", "job_counts", "total", "files", "complete", "commit"):
        assert now[key] == then[key], key
    assert now["jobs"]["cuda_2cards"]["reused"] == then["jobs"]["cuda_2cards"]["reused"] != []
    assert [test["id"] for test in now["failures"]] == [test["id"] for test in then["failures"]]
    assert [test["id"] for test in now["quarantined"]] == [then["quarantined"][0]["id"]]


@pytest.mark.parametrize("run, verdict", [("first", "passed"), ("second", "failed")])
def test_an_earlier_runs_bundles_keep_their_verdict(engine, run, verdict):
    archive = engine.urls[f"{run} archive"]
    engine.report("--formats", "none", "--archive-url", archive, CARDRUN_RUN=run)

    assert engine.summary["run"] == verdict


def test_a_pull_requests_bundle_is_read(engine):
    engine.report("--formats", "none", CARDRUN_RUN="proposed", CARDRUN_PULL_REQUEST=7)

    assert engine.summary["jobs"]["cuda_2cards"]["tests"]["passed"] == 2


def test_a_built_wheel_leads_to_its_further_wheel(engine):
    assert run_cases(engine, "first")["overlay"] is None
    assert engine.junit("cuda_2cards") == CASES


def test_a_build_jobs_folder_leads_to_its_further_wheel(engine):
    run_cases(engine, RUN, wheel=engine.state / "build-folder/wheel")

    assert engine.junit("cuda_2cards") == CASES


@pytest.mark.parametrize("run", ["second", RUN], ids=["made again from its record", "whole"])
def test_an_overlaid_wheel_has_its_edit(engine, run):
    archive, wheel = engine.urls[f"{run} archive"], engine.urls[f"{run} wheel"]
    assert wheel.exists() == (run == RUN)
    options = ["--archive-url", archive, "--wheel-url", wheel, "--set", "retries=0"]
    engine.nox("cuda_unit", *options, "-k", "test_sign or test_double", code=FAILED)

    assert engine.result("cuda_unit")["overlay"]["edited_files"] == 1
    assert engine.junit("cuda_unit")["test_double"] is None
    assert "assert 1 == -1" in engine.junit("cuda_unit")["test_sign"][1]


def test_a_build_beside_the_releases_records_ships_the_edited_source(engine):
    ran = engine.nox("cuda_build", "--archive-url", engine.urls[f"{RUN} archive"])

    with zipfile.ZipFile(ran.value("wheel_url").removeprefix("file://")) as wheel:
        assert wheel.read("pkg/__init__.py").decode() == engine.read("src/pkg/__init__.py")
    assert "warning" not in ran.text


def test_the_passes_are_never_misread(engine):
    """They are put where the current code looks, since another Python has other conditions."""
    passes = engine.store / "passes/cuda_2cards"
    theirs = [folder for folder in passes.iterdir() if folder.name != "last"]
    whole = run_cases(engine, RUN)
    lines = engine.lines("jobs/cuda_2cards/.coverage.cardrun")
    (ours,) = set(passes.iterdir()) - {*theirs, passes / "last"}
    shutil.rmtree(ours)
    for folder in theirs:
        shutil.copytree(folder, ours, dirs_exist_ok=True)

    again = run_cases(engine, RUN)

    assert (again["tests"], again["notes"]) == (whole["tests"], [])
    assert engine.lines("jobs/cuda_2cards/.coverage.cardrun") == lines


def test_why_reads_a_result_with_reused_files(engine):
    engine.write(
        {".cardrun/jobs/cuda_2cards/result.json": (engine.state / "reused-result.json").read_text()}
    )
    text = engine.run("cardrun", "why", "cuda_2cards").text

    assert "Reused from run second" in text
    assert "tests/cases/test_a.py" in text


def test_apply_updates_reads_its_record(engine):
    work = ".cardrun/work/cuda_unit"
    updates = (engine.state / "updates.json").read_text()
    engine.write({f"{work}/updates.json": updates, f"{work}/source/tests/unit/snapshot.md": "new"})
    engine.run("cardrun", "apply-updates", "cuda_unit")

    snapshot = engine.root / "tests/unit/snapshot.md"
    assert snapshot.read_text() == "new"
    snapshot.unlink()
