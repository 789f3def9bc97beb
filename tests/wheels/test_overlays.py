"""`no-rebuild`, from the first build to the jobs that get an overlaid wheel."""

import json
import zipfile
from types import SimpleNamespace

import pytest

from cardrun.store.download import local_path
from throwaway import PYPROJECT

pytestmark = pytest.mark.slow

SETTINGS = 'unit = ["tests"]\nno-rebuild = ["*.py", "*.md"]\n'
MODULE = "src/pkg/__init__.py"


def version(number):
    test = f"import pkg\ndef test(): assert pkg.VALUE == {number}\n"
    return {MODULE: f"VALUE = {number}\n", "tests/test_a.py": test}


def pull_request(project):
    event = project.root.with_name("event.json")
    event.write_text(json.dumps({"pull_request": {"number": 7}, "number": 7}))
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_RUN_ID": "1",
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": event,
        "GITHUB_REF": "refs/pull/7/merge",
    }


@pytest.fixture(scope="module")
def runs(new_project):
    project = new_project().package(SETTINGS, version(1))
    runs = SimpleNamespace(project=project, base_commit=project.commit())
    project.nox("cpu_unit")

    project.commit(version(2))
    runs.desk = project.nox("cpu_unit")
    runs.desk_result = project.result("cpu_unit")
    runs.wheels_after_desk = list(project.root.glob(".cardrun/store/**/*.whl"))
    runs.earlier_url = project.nox("cpu_build").value("wheel_url")
    runs.build_result = project.result("cpu_build")

    project.commit(version(3))
    runs.latest_url = project.nox("cpu_build").value("wheel_url")
    runs.wheels_after_builds = list(project.root.glob(".cardrun/store/**/*.whl"))
    project.nox("cpu_unit", "--wheel-url", ".cardrun/jobs/cpu_build/wheel")
    runs.handed_on_result = project.result("cpu_unit")

    project.write(version(2))
    runs.made_again = project.nox("cpu_unit", "--wheel-url", runs.earlier_url)
    return runs


def test_a_test_job_sees_the_edit_with_no_build_and_no_new_wheel(runs):
    assert "Building" not in runs.desk.text
    assert runs.desk_result["tests"]["passed"] == 1
    assert len(runs.wheels_after_desk) == 1


def test_the_log_and_the_results_name_the_earlier_commit(runs):
    note = {"base_commit": runs.base_commit, "edited_files": 1}

    assert f"the build of {runs.base_commit[:12]}" in runs.desk.text
    assert runs.desk_result["overlay"] == note
    assert runs.build_result["overlay"] == note
    assert runs.handed_on_result["overlay"] == note


def test_the_build_session_hands_on_a_whole_wheel(runs):
    with zipfile.ZipFile(local_path(runs.latest_url)) as wheel:
        assert wheel.read("pkg/__init__.py") == b"VALUE = 3\n"


def test_the_store_keeps_one_overlaid_wheel_and_a_job_makes_an_earlier_one_again(runs):
    assert len(runs.wheels_after_builds) == 2
    assert "The wheel is made again" in runs.made_again.text


def test_fresh_builds(project):
    project.package(SETTINGS, version(1)).nox("cpu_build")

    assert "Building" in project.write(version(2)).nox("cpu_build", "--fresh").text
    assert project.result("cpu_build")["overlay"] is None


def test_a_pull_request_uses_the_main_build_and_never_the_reverse(project):
    project.package(SETTINGS, version(1)).nox("cpu_build")
    env = pull_request(project)

    edited = project.write(version(2)).nox("cpu_build", **env)
    project.write({"src/pkg/new.py": ""}).nox("cpu_build", **env)
    on_main = project.write(version(3)).nox("cpu_build")

    assert "Building" not in edited.text
    assert "/pr/7/" in edited.value("wheel_url")
    assert "the list of files (src/pkg/new.py)" in on_main.text


def test_the_reason_for_a_build_is_that_of_the_most_similar_one(project):
    project.package(SETTINGS, version(1)).nox("cpu_build")
    project.write({"src/pkg/other_branch.py": ""}).nox("cpu_build")
    (project.root / "src/pkg/other_branch.py").unlink()

    printed = project.write({"src/pkg/mine.py": ""}).nox("cpu_build").text

    assert "the list of files (src/pkg/mine.py)." in printed


def test_artifacts_and_further_wheels_go_with_an_overlaid_wheel(project):
    settings = 'artifacts = ["tool.txt"]\nwheels.k.build-dir = "k"\n'
    files = {
        "tool.txt": "tool",
        "k/pyproject.toml": PYPROJECT.replace('"pkg"', '"kernels"'),
        "k/kernels.py": "",
        "tests/test_k.py": "import kernels\ndef test(): assert open('tool.txt').read() == 'tool'",
    }
    project.package(SETTINGS + settings, version(1) | files).nox("cpu_build")

    ran = project.write(version(2)).nox("cpu_build")
    project.nox("cpu_unit", "--wheel-url", ran.value("wheel_url"))

    assert "Building" not in ran.text
    assert project.result("cpu_unit")["tests"]["passed"] == 2
