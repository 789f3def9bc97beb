"""A job works with the lowest pytest and coverage.py that cardrun accepts in its environment."""

import pytest

SETTINGS = """
    unit = ["tests"]
    dependencies = ["pytest==7.0.0", "coverage==7.11.3"]
"""
TESTS = """
    import subprocess, sys
    import coverage, pytest, pkg

    def test_versions():
        assert (pytest.__version__, coverage.__version__) == ("7.0.0", "7.11.3")

    def test_child():
        subprocess.check_call([sys.executable, "-c", "import pkg; pkg.in_child()"])
"""


@pytest.mark.parametrize(
    "coverage_settings", ["", "branch = true", "dynamic_context = test_function"]
)
def test_a_job_runs_and_is_measured(project, coverage_settings):
    files = {
        ".coveragerc": f"[run]\n{coverage_settings}",
        "src/pkg/__init__.py": "def in_child():\n    return 1\ndef never():\n    return 2\n",
        "tests/test_a.py": TESTS,
    }

    project.package(SETTINGS, files).nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert project.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2, 3}
