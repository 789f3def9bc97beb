import fcntl
import os

import pytest

from cardrun.store.stores import FolderStore
from throwaway import USAGE, Project

pytestmark = pytest.mark.slow

OLD_FOLDERS = ["envs/old", "work/old", "envs/busy", "home"]
OLD_KEYS = ["wheels/cpu/source/key", "runs/1/source", "pr/7", "durations/real", "baselines/real"]


def make_old(folder):
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))


def folders(project):
    state = project.root / ".cardrun"
    return {str(path.parent.relative_to(state)) for path in state.rglob("file")}


@pytest.fixture
def used(project):
    """A project whose state folder holds old things of every kind, and one new environment."""
    project.package("", {f".cardrun/{name}/file": "x" for name in OLD_FOLDERS})
    store = FolderStore(project.root / ".cardrun/store")
    for key in OLD_KEYS:
        store.put(f"{key}/file", project.root / "noxfile.py")
    project.write({".cardrun/store/runs/someone/else/file": "x", ".cardrun/locks/busy": ""})

    make_old(project.root / ".cardrun")
    return project.write({".cardrun/envs/new/file": "x"})


def test_old_things_go_except_durations_baselines_and_other_peoples_files(used):
    used.run("cardrun", "clean")

    assert folders(used) == {
        "envs/new",
        "store/durations/real",
        "store/baselines/real",
        "store/runs/someone/else",
    }


def test_a_dry_run_counts_and_removes_nothing(used):
    before = folders(used)

    ran = used.run("cardrun", "clean", "--dry-run")

    assert "Would remove 7 folders" in ran.text
    assert folders(used) == before


def test_what_a_running_job_may_use_stays(used):
    before = folders(used)

    with (used.root / ".cardrun/locks/busy").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        used.run("cardrun", "clean")

    assert folders(used) == before - {"envs/old", "work/old"}


def test_days_must_be_a_number(project):
    ran = project.package("").run("cardrun", "clean", "--days", "soon", code=USAGE)

    assert "--days" in ran.text


def test_a_wheel_that_was_just_reused_stays(project):
    project.package("").nox("cpu_build")
    make_old(project.root / ".cardrun/store")
    project.nox("cpu_build")

    project.run("cardrun", "clean")

    assert "Reusing" in project.nox("cpu_build").text


def test_a_build_folder_goes_unless_it_is_another_checkouts_or_a_job_runs(
    project, new_project, tmp_path
):
    cache = tmp_path / "user"
    other = new_project().package("")
    project.package("").nox("cpu_build", CARDRUN_CACHE_DIR=cache)

    other.run("cardrun", "clean", "--days", "0", CARDRUN_CACHE_DIR=cache)
    assert len(list(cache.glob("*/*/source"))) == 1

    with (project.root / ".cardrun/locks/cpu_build").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.run("cardrun", "clean", "--days", "0", CARDRUN_CACHE_DIR=cache)
    assert len(list(cache.glob("*/*/source"))) == 1

    project.run("cardrun", "clean", "--days", "0", CARDRUN_CACHE_DIR=cache)
    assert list(cache.glob("*/*/source")) == []


def test_a_folder_with_other_files_is_not_taken_for_a_state_folder(project):
    project.package("", {"scratch/work/thesis/file": "x"})

    ran = project.run("cardrun", "clean", "--days", "0", CARDRUN_STATE_DIR="scratch", code=USAGE)

    assert "holds other files" in ran.text
    assert (project.root / "scratch/work/thesis/file").exists()


def test_the_cache_is_pruned_for_this_checkout_and_for_those_that_are_gone(project, tmp_path):
    cache = Project(tmp_path / f"user/state-{os.getuid()}")
    owners = {"own": project.root, "gone": tmp_path / "gone", "wiped": tmp_path}
    for name, checkout in owners.items():
        cache.write({f"{name}.lock": f"{checkout}/.cardrun"})
        cache.write({f"{name}/{kept}/file": "x" for kept in ("envs/a", "home", "pr/7/envs/a")})
    make_old(cache.root)
    cache.write({"own/pr/8/envs/a/file": "x"})

    project.package("").run("cardrun", "clean", CARDRUN_CACHE_DIR=tmp_path / "user")

    left = {str(file.parent.relative_to(cache.root)) for file in cache.root.rglob("file")}
    assert left == {"own/pr/8/envs/a", "wiped/envs/a", "wiped/home", "wiped/pr/7/envs/a"}


def test_a_plain_file_among_the_jobs_folders_stays(project):
    project.package("", {".cardrun/jobs/notes.txt": "mine"})

    project.run("cardrun", "clean", "--days", "0")

    assert project.read(".cardrun/jobs/notes.txt") == "mine"


def test_sessions_remove_what_can_be_made_again_once_it_has_had_its_time(used):
    store = FolderStore(used.root / ".cardrun/store")
    for key in ("pr/8/archives/source", "pr/8/history/2026-01"):
        store.put(f"{key}/file", used.root / "noxfile.py")
    used.write({".cardrun/jobs/old/file": "x"})
    cache = {"CARDRUN_CACHE_DIR": "", "XDG_CACHE_HOME": used.root.with_name("cache")}
    make_old(used.root / ".cardrun")
    before = folders(used)

    used.nox("archive", **cache)
    assert folders(used) == before

    make_old(used.root / ".cardrun")
    used.nox("archive", **cache)
    assert folders(used) == {
        "jobs/old",
        *("store/durations/real", "store/baselines/real", "store/runs/someone/else"),
        *("store/pr/7", "store/pr/8/history/2026-01"),
    }


def test_what_a_session_has_just_fetched_stays(project):
    url = project.package("").nox("archive").value("archive_url")
    make_old(project.root / ".cardrun")

    project.nox("fetch", "--archive-url", url)

    project.nox("fetch", "--archive-url", url)
