"""A job that could not test anything says why."""

import pytest

from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

UNIT = 'unit = ["tests"]'
TWO_JOBS = 'cases = ["tests"]\nsimulate = 8\nbackends.cpu.cards = [1, 2]'


@pytest.mark.parametrize(
    ("settings", "job", "code", "message"),
    [
        (UNIT, "cpu_unit", FAILED, "collected no tests under tests"),
        ("", "cpu_unit", FAILED, "set 'unit'"),
        ('unit = ["test"]', "cpu_unit", USAGE, "Did you mean 'tests'"),
        (TWO_JOBS, "cpu_2cards", FAILED, "no case under tests belongs to it"),
    ],
)
def test_a_job_that_collects_nothing_fails(project, settings, job, code, message):
    project.package(settings, {"tests/test_a.py": ""})

    assert message in project.nox(job, code=code).text


def test_a_job_whose_tests_all_skip_passes_with_a_warning(project):
    project.package(UNIT, {"tests/test_a.py": "import pytest\ndef test(): pytest.skip('no')"})

    assert "has tested nothing" in project.nox("cpu_unit").text


def test_an_unknown_pytest_option_points_to_a_missing_plugin(project):
    project.package(UNIT, {"tests/test_a.py": "def test(): pass"})

    assert "add the plugin" in project.nox("cpu_unit", "--of-a-plugin", code=FAILED).text


@pytest.fixture(scope="module")
def first_run(new_project):
    """What a first run with --last-failed prints, when its only test file imports cardrun."""
    project = new_project().package(UNIT, {"tests/test_a.py": "import cardrun"})
    return project.nox("cpu_unit", "--last-failed", PYTHONPATH="", code=FAILED).text


def test_last_failed_without_an_earlier_run_runs_everything(first_run):
    assert "all of them run" in first_run


def test_a_test_that_imports_cardrun_gets_a_hint(first_run):
    assert "cannot import cardrun" in first_run
