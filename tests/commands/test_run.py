"""`cardrun run`, and what a person at a desk sees."""

import pytest

from throwaway import FAILED, UNAVAILABLE, USAGE

pytestmark = pytest.mark.slow

PASSING = {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": "import pkg\ndef test(): pass\n"}


@pytest.fixture
def run(project):
    project.package('unit = ["tests"]\n[backends.cpu]\n[backends.xpu]\ncards = [4]', PASSING)
    (project.root / "noxfile.py").unlink()
    return lambda *words, **options: project.run("cardrun", "run", *words, **options).text


def test_a_green_tag_is_a_few_lines_and_its_verdict(run):
    lines = run("cpu").splitlines()

    assert len(lines) <= 10 and "file://" not in "".join(lines)
    assert lines[-1].startswith("Run passed")


def test_a_red_job_shows_its_cause_and_its_command_and_ends_with_the_verdict(run, project):
    project.write({"tests/test_a.py": "def test(): assert 'the cause' == ''"})

    printed = run("cpu_unit", code=FAILED)

    assert "the cause" in printed and "Rerun: cardrun run cpu_unit\n" in printed
    assert printed.endswith("cpu_unit failed: 1 failed\n")


def test_a_red_tag_writes_its_report_and_calls_no_failed_job_ok(run, project):
    project.write({"tests/test_a.py": "def test(): assert 0"})

    printed = run("cpu", code=FAILED)

    assert "\nfailed     cpu_unit" in printed
    assert printed.splitlines()[-1].startswith("Run failed")


def test_the_exit_code_is_that_of_the_first_failure_and_later_jobs_still_run(run, project):
    printed = run("xpu_unit", "cpu_unit", code=UNAVAILABLE, PATH="/usr/bin:/bin")

    assert project.result("cpu_unit")["status"] == "passed"
    assert printed.endswith("Run failed: xpu_unit did not pass.\n")


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["xpu_4card"], "Did you mean 'xpu_4cards'?"),
        (["cpu", "--", "--frsh"], "Did you mean --fresh?"),
        (["cpu", "--shard", "0"], "must be I/N"),
        ([], "Tags, which run from archive to report: cpu, xpu"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(run, project, words, hint):
    assert hint in run(*words, code=USAGE)
    assert not (project.root / ".cardrun").exists()


def test_an_option_of_the_projects_own_may_look_like_cardruns(run, project):
    conftest = "def pytest_addoption(parser): parser.addoption('--shards')"

    project.write({"conftest.py": conftest})

    assert "1 passed" in run("cpu_unit", "--", "--shards=2")


def test_nox_and_the_tasks_suggest_a_name_too(project):
    project.package('unit = ["tests"]', PASSING)

    assert "'coverage_report'?" in project.run("nox", "-s", "coverage-report", code=None).text
    assert "no coverage data" in project.run("cardrun", "coverage_report", code=UNAVAILABLE).text
    assert "'matrix'?" in project.run("cardrun", "matirx", code=USAGE).text


def test_under_nox_a_failed_run_does_not_end_with_a_success(project):
    project.package('unit = ["tests"]', {"tests/test_a.py": "def test(): assert 0"})

    assert "coverage_report: success" not in project.run("nox", "-t", "cpu", code=1).text


def test_simulate_is_explained_as_a_count(run):
    assert "is the number of cards" in run(
        "xpu_4cards", "--set=cases=['tests']", code=UNAVAILABLE, CARDRUN_SIMULATE=1
    )


def test_a_good_builds_warnings_stay_in_its_log(run, project):
    backend = """
        import warnings
        from flit_core import buildapi
        def build_wheel(*arguments):
            warnings.warn("deprecated")
            return buildapi.build_wheel(*arguments)
    """
    own = project.read("pyproject.toml").replace(
        '"flit_core.buildapi"', '"b"\nbackend-path = ["."]'
    )

    assert (
        "deprecated"
        not in project.write({"b.py": backend, "pyproject.toml": own})
        .run("cardrun", "run", "cpu_build")
        .text
    )
    assert "deprecated" in project.read(".cardrun/jobs/cpu_build/logs/build.log")


def test_config_and_matrix_begin_with_a_summary(run, project):
    assert (
        "gives cpu_unit 1 setting."
        in project.run("cardrun", "config", "cpu_unit").text.splitlines()[0]
    )
    assert project.run("cardrun", "matrix").text.splitlines()[:2] == [
        "1 test file. Tests that run nowhere: 0.",
        "cpu: 1 test in cpu_unit",
    ]
