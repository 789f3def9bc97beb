"""The build session: when it reuses a wheel, and how it fails."""

import codecs
import re
from collections import namedtuple
from pathlib import Path

import pytest

from throwaway import FAILED, PYPROJECT, UNAVAILABLE, USAGE

pytestmark = pytest.mark.slow

MOCK_BUILD = (
    'echo "$PWD $VIRTUAL_ENV $A $(echo $MODE)" >> "$CALLS"; touch dist/pkg-1-py3-none-any.whl'
)
Call = namedtuple("Call", "folder environment a")


@pytest.fixture(scope="module")
def calls_after(new_project):
    """For each change in turn, the calls of the build command that the next session made."""
    settings = "build = 'sh build.sh'\nbackends.cpu.env.A = 'one'"
    project = new_project().package(settings, {"build.sh": MOCK_BUILD})
    log = project.root.parent / "calls"

    def build(*args, **env):
        log.write_text("")
        project.nox("cpu_build", *args, CALLS=log, **env)
        return [Call(*line.split()[:3]) for line in log.read_text().splitlines()]

    calls = {
        "the start": build(),
        "an unrelated variable": build(UNRELATED="x"),
        "a compiler flag": build(CFLAGS="-O3"),
        "a variable that the script names": build(MODE="debug"),
        "the setting env": build("--set", "env={A = 'two'}"),
        "the build command": build("--set", "build=sh ./build.sh"),
        "--fresh": build("--fresh"),
    }
    project.write({"src/pkg/new.py": ""})
    calls["a new source file"] = build()
    calls["no change"] = build()
    return calls


@pytest.mark.parametrize("change", ["no change", "an unrelated variable"])
def test_the_wheel_is_reused_after(calls_after, change):
    assert calls_after[change] == []


@pytest.mark.parametrize(
    "change",
    [
        "the start",
        "a compiler flag",
        "a variable that the script names",
        "the setting env",
        "the build command",
        "--fresh",
        "a new source file",
    ],
)
def test_the_wheel_is_built_once_after(calls_after, change):
    assert len(calls_after[change]) == 1


def test_the_build_folder_keeps_no_copy_of_the_wheel(calls_after):
    assert list(Path(calls_after["the start"][0].folder, "dist").iterdir()) == []


def test_the_build_gets_the_variables_of_the_setting_env(calls_after):
    assert calls_after["a variable that the script names"][0].a == "one"
    assert calls_after["the setting env"][0].a == "two"
    assert calls_after["the build command"][0].a == "one"


def test_every_build_has_the_same_paths_for_the_sake_of_compiler_caches(calls_after):
    paths = {(call.folder, call.environment) for calls in calls_after.values() for call in calls}
    assert len(paths) == 1


def test_a_commit_does_not_rebuild_a_fixed_version(project):
    project.package("").commit()
    assert "Built pkg-1.0" in project.nox("cpu_build").text

    project.commit()

    assert "Reusing the wheel" in project.nox("cpu_build").text


def test_a_byte_order_mark_fails_the_build_as_under_pip(project):
    project.package("", {"pyproject.toml": codecs.BOM_UTF8 + PYPROJECT.encode()})

    assert "starts with a byte-order mark" in project.nox("cpu_build", code=FAILED).text


@pytest.mark.parametrize("session", ["cpu_build", "cpu_unit"])
@pytest.mark.parametrize("file", ["*.whl", "artifacts.tar.gz"])
def test_a_damaged_file_of_a_stored_build_is_built_again(project, session, file):
    settings = 'unit = ["tests"]\nartifacts = ["noxfile.py"]'
    project.package(settings, {"tests/test_a.py": "def test_a(): pass"}).nox("cpu_build")
    (stored,) = project.root.glob(f".cardrun/store/wheels/*/*/*/{file}")
    stored.write_bytes(b"damaged")

    assert "The stored build is damaged" in project.nox(session).text
    assert "Reusing the wheel" in project.nox(session).text


@pytest.mark.parametrize(
    ("settings", "code", "status", "message"),
    [
        ("build = 'echo no compiler; exit 7'", FAILED, "failed", "exited with code 7:"),
        ("build = 'true'", FAILED, "failed", "left 0 wheels"),
        ("build = 'touch dist/a.whl dist/b.whl'", FAILED, "failed", "left 2 wheels: a.whl, b.whl"),
        ("build-dir = 'src'", USAGE, "error", "no pyproject.toml or setup.py in 'src'"),
        (
            "python = 'python2.99'",
            UNAVAILABLE,
            "error",
            "The interpreter 'python2.99' was not found",
        ),
        ("python = '3.99'", UNAVAILABLE, "error", "The interpreter '3.99' was not found"),
        (
            "image = 'vendor/ci'\ncontainer-engine = 'nothing'",
            UNAVAILABLE,
            "error",
            "nothing is not on PATH",
        ),
    ],
)
def test_a_build_that_fails_gives_one_message(project, settings, code, status, message):
    project.package(settings, {"dist/stale-0-py3-none-any.whl": ""})

    ran = project.nox("cpu_build", code=code)

    assert ran.text.count(message) == 1
    assert project.result("cpu_build")["status"] == status


@pytest.fixture(scope="module")
def failed_pipeline(new_project):
    """A project after `nox -t cpu` with a build that fails. Each try adds a line to ../calls."""
    project = new_project()
    settings = f"build = 'echo >> {project.root.parent}/calls; false'\nunit = ['tests']"
    project.package(settings, {"tests/test_a.py": "def test(): pass"})
    project.run("nox", "-t", "cpu", code=1)
    return project


def test_one_nox_run_tries_a_failing_build_once(failed_pipeline):
    assert failed_pipeline.read("../calls") == "\n"


def test_a_job_whose_build_failed_is_a_failure_in_junit(failed_pipeline):
    assert failed_pipeline.junit("cpu_unit")["cpu_unit"][0] == "failure"


def test_a_job_whose_build_failed_is_absent_from_the_report(failed_pipeline):
    assert failed_pipeline.summary["inputs"][0]["status"] == "absent"


def test_a_new_branch_rebuilds_a_wheel_whose_build_asks_git(project):
    project.package("build = 'git branch; touch dist/pkg-1-py3-none-any.whl'").commit()
    project.nox("cpu_build")

    project.git("branch", "release")

    assert "Built pkg-1" in project.nox("cpu_build").text


def test_a_change_behind_a_link_that_leaves_the_project_rebuilds_the_wheel(project, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/table").write_text("old")
    (project.package("").root / "shared").symlink_to(tmp_path / "shared")
    project.nox("cpu_build")

    (tmp_path / "shared/table").write_text("newer")

    assert "Built pkg-1.0" in project.nox("cpu_build").text


def test_a_build_that_hides_a_missing_history_fails_and_names_the_setting(project):
    command = "git show HEAD~:notes 2>/dev/null; touch dist/pkg-1-py3-none-any.whl"
    project.package(f"build = '{command}'\nlimits.history-mib = 0").commit({"notes": "old"})
    project.commit({"notes": "new"})
    url = project.nox("archive").value("archive_url")

    ran = project.nox("cpu_build", "--archive-url", url, code=FAILED)

    assert "'history-mib'" in ran.text


def test_an_ignored_file_that_pip_would_ship_is_named(project):
    project.package("").commit({".gitignore": "local.py\n*.pyc\n"})
    project.write({"src/pkg/local.py": "", "src/pkg/old.pyc": ""})

    assert "checkout: src/pkg/local.py. " in project.nox("cpu_build").text


def test_wheels_behind_a_linked_dist_folder_are_left_alone(project, tmp_path):
    releases = tmp_path / "releases"
    releases.mkdir()
    (releases / "old.whl").write_text("mine")
    project.package('unit = ["tests"]', {"tests/test_a.py": ""})
    (project.root / "dist").symlink_to(releases)

    project.nox("cpu_build")

    assert [path.name for path in releases.iterdir()] == ["old.whl"]


def test_a_job_from_an_archive_names_an_ignored_file_that_a_manifest_ships(project):
    files = {
        "pyproject.toml": 'project = { name = "pkg", version = "1" }',
        "MANIFEST.in": "graft src",
        ".gitignore": "*.bin\ntest_local.py",
        "src/pkg/table.bin": "",
        "tests/test_a.py": "def test_a(): pass",
        "tests/test_local.py": "def test_local(): assert False",
    }
    project.package('unit = ["tests"]', files).commit()
    url = project.nox("archive").value("archive_url")
    project.nox("cpu_build", "--archive-url", url)

    project.nox("cpu_unit", "--archive-url", url)

    notes = " ".join(project.result("cpu_unit")["notes"])
    assert "checkout: src/pkg/table.bin. " in notes
    assert "No job runs tests/test_local.py" in notes


def test_a_long_build_shows_its_time_and_its_latest_line(project, tmp_path):
    wait = f"until test -e {tmp_path}/seen; do sleep 0.1; done"
    project.package(f"build = 'echo compiling $((6 * 7)); {wait}'")

    nox = project.start("nox", "-s", "cpu_build")
    try:
        line = next(line for line in nox.stdout if "compiling 42" in line)
    finally:
        (tmp_path / "seen").touch()
        nox.communicate()

    assert re.fullmatch(r"\[\d+:\d\d\] compiling 42\n", line)


def test_a_new_build_names_what_has_changed(project):
    project.package("").nox("cpu_build")
    project.write({"src/pkg/new.py": ""})

    ran = project.nox("cpu_build", SOURCE_DATE_EPOCH=10**9)

    reason = "the list of files (src/pkg/new.py); variables (SOURCE_DATE_EPOCH)."
    assert reason in ran.text
    assert reason in project.run("cardrun", "why", "cpu_build").text
