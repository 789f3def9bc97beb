"""A test that crashes or hangs fails by name, and the other tests still run."""

import pytest

from throwaway import FAILED, UNAVAILABLE

pytestmark = pytest.mark.slow

TESTS = """
    import os, signal, subprocess, sys
    def test_before(): pass
    def test_segfault(): os.kill(os.getpid(), signal.SIGSEGV)
    def test_leaves(): os._exit(0)
    def test_hangs():
        subprocess.run([sys.executable, "-c", "import time\\ndef stuck_child(): time.sleep(600)\\nstuck_child()"])
    def test_after(): pass
"""


@pytest.fixture(scope="module")
def job(new_project):
    files = {
        "tests/test_a.py": TESTS,
        "tests/test_b.py": "import os; os.abort()",
        "tests/test_c.py": "def broken(:",
        "tests/test_cc.py": "raise SystemExit('no card')",
        "tests/test_d.py": "def test_last(): pass",
    }
    project = new_project().package('unit = ["tests"]\ntimeout = 12', files)
    project.nox("cpu_unit", code=FAILED)
    return project


def test_the_other_tests_pass(job):
    passed = [name for name, outcome in job.junit("cpu_unit").items() if outcome is None]

    assert passed == ["test_before", "test_after", "test_last"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("test_segfault", "SIGSEGV"),
        ("test_leaves", "code 0"),
        ("test_hangs", "timed out"),
        ("tests/test_b.py", "SIGABRT"),
        ("tests/test_c.py", "SyntaxError"),
        ("tests/test_cc.py", "exited"),
    ],
)
def test_the_test_or_file_is_named_with_its_cause(job, name, cause):
    _, message = job.junit("cpu_unit")[name]

    assert cause in message


def test_a_timeout_shows_the_stacks_of_the_test_and_its_child(job):
    (hung,) = [test for test in job.result("cpu_unit")["remarkable"] if "hangs" in test["id"]]

    assert "in test_hangs" in hung["detail"]
    assert "in stuck_child" in hung["detail"]


@pytest.fixture(scope="module")
def under_xdist(new_project):
    """The outcomes of a case behind a link, and of one whose import ends the only xdist worker."""
    files = {
        "shared/test_a.py": "def test_linked(): pass",
        "tests/test_b.py": "import os; os.abort()",
    }
    settings = 'cases = ["tests"]\nsimulate = 8\ndependencies = ["pytest-xdist"]'
    project = new_project().package(settings, files)
    (project.root / "tests/linked").symlink_to("../shared")

    project.nox("cpu_1card", "-n1", "--max-worker-restart=0", code=FAILED)
    return project.junit("cpu_1card")


def test_a_case_behind_a_link_runs(under_xdist):
    assert under_xdist["test_linked"] is None


def test_a_file_that_crashes_an_xdist_worker_fails(under_xdist):
    assert under_xdist["tests/test_b.py"][0] == "failure"


def test_results_stay_if_the_process_after_a_crash_cannot_start(project, tmp_path):
    tests = """
        import os, shutil
        def test_passes(): pass
        def test_crashes():
            shutil.rmtree(os.environ["LOCKS"])
            open(os.environ["LOCKS"], "w").close()
            os._exit(9)
        def test_is_left(): pass
    """
    project.package('unit = ["tests"]', {"tests/test_a.py": tests})
    locks = tmp_path / "locks"

    project.nox("cpu_unit", LOCKS=locks, CARDRUN_LOCK_DIR=locks, code=UNAVAILABLE)

    counts = project.result("cpu_unit")["tests"]
    assert (counts["passed"], counts["failed"]) == (1, 1)
