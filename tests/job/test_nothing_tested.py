"""A job that could not test anything says why."""

import pytest

from throwaway import FAILED, UNAVAILABLE, USAGE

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


SKIPS_ITSELF = "import pytest\ndef test(): pytest.importorskip('framework')"
SKIPS_AT_IMPORT = "import pytest\npytest.importorskip('framework')\ndef test(): pass"


@pytest.mark.parametrize("test", [SKIPS_ITSELF, SKIPS_AT_IMPORT], ids=["in the test", "at import"])
def test_a_job_whose_tests_all_skip_themselves_fails(project, test):
    project.package(UNIT, {"tests/test_a.py": test})

    ran = project.nox("cpu_unit", code=FAILED)

    assert "could not import 'framework'" in ran.text
    assert project.result("cpu_unit")["reason"] == "all_skipped"


def test_a_job_whose_tests_are_all_excluded_passes(project):
    settings = f'{UNIT}\nexclude."tests/test_a.py" = "not ported yet"'

    ran = project.package(settings, {"tests/test_a.py": SKIPS_ITSELF}).nox("cpu_unit")

    assert "has tested nothing" in ran.text


@pytest.mark.parametrize(
    ("second", "code"), [(SKIPS_ITSELF, UNAVAILABLE), ("import pkg\ndef test(): pass", 0)]
)
def test_skips_are_judged_over_all_shards(project, second, code):
    files = {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": SKIPS_ITSELF}
    project.package(UNIT, files | {"tests/test_b.py": second})
    for shard in ("1/2", "2/2"):
        project.nox("cpu_unit", "--shard", shard)

    ran = project.report("--formats=none", code=code)

    assert ("No shard of cpu_unit tested anything" in ran.text) == bool(code)


@pytest.mark.parametrize(
    "variables",
    [
        {"PYTEST_ADDOPTS": "-p no:cacheprovider --maxfail=5"},
        {"PYTEST_ADDOPTS": "-k test", "GITHUB_ACTIONS": "true"},
    ],
)
def test_inherited_options_do_not_excuse_a_job_that_tested_nothing(project, variables):
    project.package(UNIT, {"tests/test_a.py": SKIPS_ITSELF})

    project.nox("cpu_unit", code=FAILED, **variables)

    assert project.result("cpu_unit")["reason"] == "all_skipped"
