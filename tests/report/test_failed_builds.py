"""A failed build keeps its test jobs from running, and the report gives its cause."""

import pytest

from throwaway import FAILED, UNAVAILABLE

SETTINGS = """
    unit = ["tests"]
    build = "cat $CAUSE; exit 1"
    backends.cpu = {}
"""


@pytest.fixture(scope="module")
def broken(new_project, tmp_path_factory):
    cause = tmp_path_factory.mktemp("cause") / "text"
    cause.write_text("nvcc: no such kernel\n")
    settings = SETTINGS.replace("$CAUSE", str(cause))

    project = new_project().package(settings, {"tests/test_a.py": "def test(): pass"})
    project.nox("cpu_build", code=FAILED)
    return project


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--url", ".cardrun/jobs"]], ids=["store", "artifacts"])
def test_the_report_gives_the_cause(broken, options):
    broken.report("--backend", "cpu", *options, code=UNAVAILABLE)

    text = broken.read(".cardrun/report/summary.md")
    assert (broken.summary["run"], broken.summary["job_counts"]) == (
        "failed",
        {"failed": 1, "not run": 1},
    )
    assert "nvcc: no such kernel" in text.partition("Why cpu_build did not pass")[2]
    assert "it did not run, because cpu_build did not pass" in text


@pytest.mark.slow
def test_a_builds_result_is_not_taken_for_a_bundle_of_other_source(broken):
    assert "has no bundle of the run" in broken.report(code=UNAVAILABLE).text
