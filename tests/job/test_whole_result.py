"""result.json has every test and attempt, the reasons, the commit, and each step's time."""

import pytest

from throwaway import FAILED, Project

pytestmark = pytest.mark.slow

STEPS = ["source", "build", "install", "compile", "wait for cards", "tests", "publish"]
TESTS = """
    import os, pytest
    def test_passes():
        assert os.environ["CARDRUN_VENDOR"] == "cuda"
    def test_crashes():
        os.abort()
    @pytest.mark.skip_backend("cuda")
    def test_elsewhere(): pass
    @pytest.mark.cards(2)
    def test_too_wide(): pass
    def test_excluded(): pass
"""
SETTINGS = """
    unit = ["tests"]
    simulate = 8
    retries = 1
    exclude."tests/test_a.py::test_excluded" = "why"
    [backends.cuda]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole"))
    project.package(SETTINGS, {"tests/test_a.py": TESTS}).commit()
    return project


@pytest.fixture(scope="module")
def log(project):
    return project.nox("cuda_unit", code=FAILED, GITHUB_ACTIONS="true", CUDA_VISIBLE_DEVICES=3).text


@pytest.fixture(scope="module")
def result(project, log):
    return project.result("cuda_unit")


def test_the_job_has_a_reason_and_a_vendor(result):
    assert (result["reason"], result["vendor"]) == ("tests_failed", "cuda")


def test_the_commit_and_the_branch_are_named(project, result):
    assert (result["commit"], result["branch"]) == (project.git("rev-parse", "HEAD"), "main")


def test_each_test_that_cardrun_decided_has_its_reason(result):
    assert {test["id"].partition("::")[2]: test["reason"] for test in result["remarkable"]} == {
        "test_crashes": "crashed",
        "test_elsewhere": "other_backend",
        "test_too_wide": "wrong_marker",
        "test_excluded": "excluded",
    }


def test_a_passed_test_is_there_with_its_cards(result):
    (test,) = result["passed"]
    assert test["id"] == "tests/test_a.py::test_passes"
    assert [attempt["cards"] for attempt in test["attempts"]] == [
        [3],
        [3],
    ]  # Once more in the retry.


def test_each_attempt_has_its_own_log(result):
    (crashed,) = [test for test in result["remarkable"] if test["reason"] == "crashed"]
    assert [attempt["log"] for attempt in crashed["attempts"]] == [
        "logs/001-unit-tests.log",
        "logs/002-unit-tests.log",
    ]


def test_each_step_is_timed(result, log):
    assert [step["name"] for step in result["steps"]] == STEPS
    assert all(f"[{step['name']}: " in log for step in result["steps"])


def test_steps_are_folded_and_groups_never_nest(log):
    marks = [line for line in log.splitlines() if line.startswith(("::group::", "::endgroup::"))]

    assert {"::group::build", "::group::install", "::group::tests"} <= set(marks)
    assert marks[1::2] == ["::endgroup::"] * (len(marks) // 2)
