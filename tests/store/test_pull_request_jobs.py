"""The jobs of a pull request write only to their own part of the store."""

import pytest

pytestmark = pytest.mark.slow

PULL_REQUEST = {"GITHUB_REF": "refs/pull/7/merge"}


def test_a_pull_requests_job_writes_only_under_pr(project):
    project.package("unit = ['tests']", {"tests/test_a.py": "def test(): pass"})

    project.nox("cpu_unit", **PULL_REQUEST)

    assert [path.name for path in project.root.glob(".cardrun/store/[!.]*")] == ["pr"]


def test_the_main_branch_takes_no_wheel_from_a_pull_request(project):
    project.package("").nox("cpu_build", **PULL_REQUEST)

    assert "Building" in project.nox("cpu_build").text


def test_a_pull_request_takes_the_wheel_of_the_main_branch(project):
    project.package("").nox("cpu_build", **PULL_REQUEST)
    project.nox("cpu_build")

    url = project.nox("cpu_build", CARDRUN_PULL_REQUEST=8).value("wheel_url")

    assert "/pr/" not in url
