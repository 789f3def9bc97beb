"""The report on the bundles of jobs, which name their run and their source."""

import shutil
import tarfile
from types import SimpleNamespace

import pytest

from cardrun.store.download import local_path
from throwaway import FAILED, UNAVAILABLE

pytestmark = pytest.mark.slow

OTHER_SOURCE = {"src/pkg/m.py": "def g():\n    return 2\n"}


@pytest.fixture(scope="module")
def job(new_project):
    """A job of the run '7', which covers one of two new lines. The gate wants 60%."""
    project = new_project()
    settings = 'unit = ["tests"]\ncoverage.diff-fail-under = 60'
    project.package(settings, {"tests/test_a.py": "def test(): import pkg.m"}).commit()
    project.write({"src/pkg/m.py": "def f():\n    return 1\n"})

    archive = project.nox("archive", "--base=main").value("archive_url")
    bundle = project.nox("cpu_unit", "--archive-url", archive, CARDRUN_RUN="7").value(
        "coverage_url"
    )
    return SimpleNamespace(root=project.root, archive=archive, bundle=bundle)


@pytest.fixture
def checkout(job, project):
    """A copy of the job's checkout and store, which a test may change."""
    shutil.copytree(
        job.root, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("envs", "work")
    )
    return project


def test_the_bundles_of_another_run_are_not_used(checkout):
    assert "no bundle of the run 'local'" in checkout.report(code=UNAVAILABLE).text


def test_the_bundles_of_the_named_run_are_judged(checkout):
    checkout.report(CARDRUN_RUN="7", code=FAILED)

    assert checkout.summary["diff"]["percent"] == 50


def test_a_repacked_bundle_and_an_archive_need_no_checkout(job, project, tmp_path, web):
    repacked = tmp_path / "repacked.tar"
    with tarfile.open(local_path(job.bundle)) as original, tarfile.open(repacked, "w") as tar:
        for member in reversed(original.getmembers()):
            tar.addfile(member, original.extractfile(member))
    url = web(repacked.read_bytes())

    project.report(
        "--url", url, "--archive-url", job.archive, "--base=main", "--diff-fail-under=50"
    )

    assert project.summary["inputs"] == [{"name": "cpu_unit", "status": "ok", "detail": ""}]
    assert project.summary["diff"]["missing"] == {"src/pkg/m.py": [2]}


def test_the_bundle_that_the_store_has_refused_says_so(project):
    files = {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": "def test(): import pkg"}
    project.package('unit = ["tests"]', files).write({".cardrun/store/runs": "not a folder"})
    project.nox("cpu_unit", code=UNAVAILABLE)

    ran = project.report("--url", ".cardrun/jobs/cpu_unit/bundle.tar.gz", "--fail-under=50")

    assert (project.summary["run"], project.summary["status"]) == ("error", "passed")
    assert ran.text.splitlines()[-1] == "Run incomplete: 1 of 1 job did not pass (1 error)."


def test_a_bundle_of_other_source_is_refused(job, checkout):
    ran = checkout.write(OTHER_SOURCE).report("--url", job.bundle, code=UNAVAILABLE)

    assert "other source: src/pkg/m.py" in ran.text


def test_a_run_that_has_bundles_only_for_other_source_says_so(checkout):
    ran = checkout.write(OTHER_SOURCE).report(CARDRUN_RUN="7", code=UNAVAILABLE)

    assert "only for other source" in ran.text
