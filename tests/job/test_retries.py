"""Retries, --last-failed, fail-fast, and choosing tests on the command line."""

from types import SimpleNamespace

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

TESTS = """
    import os, pathlib
    def note_run(name):
        file = pathlib.Path("{folder}", name)
        with open(file, "a") as runs:
            print(os.getpid(), file=runs)
        return len(file.read_text().split())
    def test_steady(): note_run("steady")
    def test_flaky(): assert note_run("flaky") > 1
    def test_red(): assert note_run("red") < 0, "<script>|red"
    def test_later(): note_run("later")
"""


def with_a_flaky_and_a_failing_test(project):
    files = {
        "src/pkg/__init__.py": "a = 1",
        "tests/conftest.py": "import pkg",
        "tests/test_a.py": TESTS.format(folder=project.root.parent),
    }
    return project.package('unit = ["tests"]', files)


def run_and_report(project, *args, code):
    """Run the job and the report. Return what they left, since the next run replaces it."""
    project.nox("cpu_unit", *args, code=code)
    printed = project.report().text

    names = ("steady", "flaky", "red", "later")
    return SimpleNamespace(
        processes={name: len(set(project.read(f"../{name}").split())) for name in names},
        result=project.result("cpu_unit"),
        junit=project.junit("cpu_unit"),
        report=printed,
        pages={
            name: project.read(f".cardrun/report/{name}") for name in ("index.html", "summary.md")
        },
    )


@pytest.fixture(scope="module")
def runs(new_project):
    """A run with two retries, and then one with --last-failed that is allowed to fail."""
    project = with_a_flaky_and_a_failing_test(new_project())
    retried = run_and_report(project, "--set=retries=2", "-v", code=FAILED)
    rerun = run_and_report(project, "--last-failed", "--set=allow-failure=true", code=0)
    return SimpleNamespace(retried=retried, rerun=rerun)


def test_a_retry_is_a_new_process_that_runs_all_tests(runs):
    assert runs.retried.processes == {"steady": 3, "flaky": 3, "red": 3, "later": 3}


def test_a_test_that_passes_on_a_retry_is_flaky(runs):
    assert runs.retried.result["tests"] == {"passed": 2, "failed": 1, "skipped": 0, "flaky": 1}
    assert runs.retried.junit["test_flaky"][0] == "flakyFailure"


def test_retries_and_verbosity_do_not_make_a_run_partial(runs):
    assert runs.retried.result["partial"] is False


@pytest.mark.parametrize("page", ["index.html", "summary.md"])
def test_the_report_names_a_flaky_test(runs, page):
    assert "test_flaky" in runs.retried.pages[page]


@pytest.mark.parametrize("page", ["index.html", "summary.md"])
def test_the_report_escapes_a_failures_message(runs, page):
    assert "&lt;script&gt;" in runs.retried.pages[page]
    assert "<script>" not in runs.retried.pages[page]


def test_last_failed_runs_only_what_failed(runs):
    assert runs.rerun.processes == {"steady": 3, "flaky": 3, "red": 4, "later": 3}


def test_last_failed_makes_the_run_partial(runs):
    assert runs.rerun.result["partial"] is True
    assert "2 passed, 1 failed, 1 flaky" in runs.rerun.report  # That is the whole run.


def test_a_job_that_may_fail_still_records_its_failure(runs):
    assert runs.rerun.result["status"] == "failed"


@pytest.fixture(scope="module")
def reused(new_project):
    """One project for the tests that look only at their own run, to save its environment."""
    return with_a_flaky_and_a_failing_test(new_project())


def test_fail_fast_skips_the_later_tests(reused):
    reused.nox("cpu_unit", "--set=fail-fast=true", code=FAILED)

    outcome = reused.junit("cpu_unit")["test_later"]
    assert outcome == ("skipped", "not run: the job stops at its first failure")


def test_a_test_id_runs_that_test_alone(reused):
    reused.nox("cpu_unit", "tests/test_a.py::test_later")

    assert list(reused.junit("cpu_unit")) == ["test_later"]


def test_a_selection_that_matches_nothing_fails(reused):
    ran = reused.nox("cpu_unit", "-k", "nothing", code=FAILED)

    assert "collected no tests that match" in ran.text


def test_fail_fast_stops_the_cases_on_other_cards(project):
    settings = 'cases = ["tests"]\nsimulate = 8\ncase-cards = 1\nbackends.cuda.cards = [2]'
    files = {
        "tests/test_a.py": "def test_a(): assert 0",
        "tests/test_b.py": "import time\ndef test_b(): time.sleep(600)",
        "tests/test_c.py": "def test_c(): pass",
    }

    project.package(settings, files).nox("cuda_2cards", "-x", code=FAILED)

    counts = project.result("cuda_2cards")["tests"]
    assert counts == {"passed": 0, "failed": 1, "skipped": 2, "flaky": 0}


def test_a_retry_does_not_see_the_file_that_a_later_test_wrote(project):
    tests = """
        from pathlib import Path

        def test_reads():
            assert Path("out/table.txt").exists() or Path("data.txt").read_text() == "new"

        def test_writes():
            Path("out").mkdir()
            Path("out/table.txt").write_text("rows")
            Path("data.txt").write_text("new")
    """
    project.package('unit = ["tests"]\nretries = 2', {"tests/test_a.py": tests, "data.txt": "old"})

    project.nox("cpu_unit", code=FAILED)

    counts = project.result("cpu_unit")["tests"]
    assert counts == {"passed": 1, "failed": 1, "skipped": 0, "flaky": 0}
    assert project.read(".cardrun/work/cpu_unit/undone/1/out/table.txt") == "rows"


def test_a_retry_takes_no_file_from_a_case_that_still_runs(project, tmp_path):
    flaky = f"""
        import time
        from pathlib import Path

        def test_flaky():
            tried = Path("{tmp_path}/tried")
            if tried.exists():
                assert not Path("server.log").exists()
                Path("server.log").touch()
                return
            assert False

        def test_later():
            Path("{tmp_path}/tried").touch()
            while not Path("server.log").exists():
                time.sleep(0.05)
    """
    slow = f"""
        import time
        from pathlib import Path

        def test_slow():
            while not Path("{tmp_path}/tried").exists():
                time.sleep(0.05)
            Path("server.log").touch()
            time.sleep(2)
            assert Path("server.log").exists()
    """
    settings = 'cases = ["tests"]\ncase-cards = 1\nretries = 1\n[backends.cpu]\ncards = [2]'
    project.package(settings, {"tests/test_flaky.py": flaky, "tests/test_slow.py": slow})

    project.nox("cpu_2cards")

    counts = project.result("cpu_2cards")["tests"]
    assert counts == {"passed": 2, "failed": 0, "skipped": 0, "flaky": 1}


def test_a_retry_sees_what_the_failed_test_wrote_itself(project):
    tests = """
        from pathlib import Path

        def test_warms_up():
            was_warm = Path("warm").exists()
            Path("warm").touch()
            assert was_warm

        def test_later():
            Path("later").touch()
    """
    project.package('unit = ["tests"]\nretries = 1', {"tests/test_a.py": tests})

    project.nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["flaky"] == 1


@pytest.mark.parametrize("option", ["--failed-first", "--last-failed", "--stepwise"])
def test_a_retry_keeps_the_first_runs_tests_and_order(project, option):
    files = {
        "pytest.ini": f"[pytest]\naddopts = {option}",
        "tests/test_a.py": "USED = []\ndef test_spoils(): USED.append(1)\ndef test_needs(): assert not USED",
    }

    project.package('unit = ["tests"]\nretries = 1', files).nox("cpu_unit", code=FAILED)

    assert project.junit("cpu_unit")["test_needs"][0] == "failure"
