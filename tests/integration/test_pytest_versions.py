"""The guest's tests again, with the oldest and the newest pytest that a job may have."""

import os
import subprocess
import sys

import pytest

from throwaway import FAILED, ROOT

VERSIONS = ["pytest==7.0.0", "pytest"]
# These run jobs, in whose environments cardrun's plugin patches or wraps pytest.
GUESTS_TESTS = [
    "tests/guest",
    "tests/job/test_crashes.py",
    "tests/job/test_debugging.py",
    "tests/job/test_existing_suite.py",
    "tests/job/test_output_files.py",
    "tests/job/test_own_markers.py",
    "tests/job/test_quarantine.py",
    "tests/job/test_retries.py",
    "tests/job/test_time_limit.py",
]
EVERY_SETTING = """
    unit = ["tests/unit"]
    cases = ["tests/cases"]
    bench = ["tests/bench"]
    dependencies = ["{pytest}", "pytest-cov", "pytest-xdist"]
    own-workdir = true
    retries = 1
    test-timeout = 5
    reuse-passes = true
    exclude."tests/unit/test_a.py::test_excluded[1]" = "why"
    quarantine."tests/unit/test_a.py::test_quarantined*" = "why"
"""
TESTS = """
    import os, time, pytest, pkg

    @pytest.fixture
    def leaky():
        yield
        raise OSError

    def test_passes():
        assert pkg.name() == "pkg"
        open("mine.log", "w").close()

    def test_flaky():
        if not os.path.exists(os.environ["MARK"]):
            open(os.environ["MARK"], "w").close()
            assert False

    @pytest.mark.xfail
    def test_expected(): assert False
    @pytest.mark.parametrize("number", [1])
    def test_excluded(number): assert False
    def test_quarantined_teardown(leaky): pass
    def test_quarantined_assert(): assert False
"""
FILES = {
    "pytest.ini": "[pytest]\naddopts = -ra --cov=pkg --import-mode=importlib --failed-first",
    "src/pkg/__init__.py": "def name():\n    return 'pkg'\n",
    "tests/unit/test_a.py": TESTS,
    "tests/cases/test_b.py": "import time\ndef test_hangs(): time.sleep(60)\ndef test_next(): pass",
    "tests/bench/test_c.py": "def test(benchmark): benchmark.pedantic(len, [''], rounds=3)",
}


@pytest.fixture(scope="module", params=VERSIONS)
def engine(request, new_project):
    return new_project().package(EVERY_SETTING.format(pytest=request.param), FILES)


def outcomes(project, job):
    result = project.result(job)
    tests = result["passed"] + result["remarkable"]
    return {test["id"].partition("::")[2]: test["reason"] or test["outcome"] for test in tests}


def logs(project, job):
    return "".join(log.read_text() for log in project.root.glob(f".cardrun/jobs/{job}/logs/*.log"))


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_unit_job_with_every_setting(engine, tmp_path, workers):
    options = (workers, f"--junitxml={tmp_path}/r.xml", f"--log-file={tmp_path}/r.log")

    engine.nox("cpu_unit", *options, MARK=tmp_path / "mark")

    assert outcomes(engine, "cpu_unit") == {
        "test_passes": "passed",
        "test_flaky": "flaky",
        "test_expected": "expected_failure",
        "test_excluded[1]": "excluded",
        "test_quarantined_teardown": "quarantined",
        "test_quarantined_assert": "quarantined",
    }
    assert engine.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2}
    assert (tmp_path / "r.xml").read_text().count("<testcase") == 6
    assert "_pytest/" not in logs(engine, "cpu_unit")


def test_a_case_that_hangs(engine):
    engine.nox("cpu_1card", code=FAILED)

    assert outcomes(engine, "cpu_1card") == {"test_hangs": "timed_out", "test_next": "passed"}


def test_a_benchmark(engine):
    engine.nox("cpu_bench")

    (timing,) = engine.result("cpu_bench")["benchmarks"]["timings"]
    assert timing["figures"]


def test_the_guests_tests_with_the_oldest_pytest(tmp_path):
    """The README's test command gives their jobs the newest."""
    (tmp_path / "pins").write_text(VERSIONS[0])
    env = os.environ | {"UV_CONSTRAINT": str(tmp_path / "pins")}
    command = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/runs", *GUESTS_TESTS]
    # That pytest has no subtests, and reports a file that exits at its import by itself.
    command += ["-k", "not subtest and not test_cc"]

    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
    assert list(tmp_path.glob("runs/**/envs/*/lib/*/site-packages/pytest-7.0.0.dist-info"))
