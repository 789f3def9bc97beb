import fcntl
import os

import pytest

from cardrun.store.stores import FolderStore

pytestmark = pytest.mark.slow


def test_old_things_go_and_new_busy_and_small_ones_stay(project):
    stored = ["wheels/cpu/source/key", "runs/1/source", "pr/7", "durations/real", "baselines/real"]
    project.package(
        "", {f".cardrun/{name}/file": "x" for name in ("envs/old", "work/old", "envs/busy", "home")}
    )
    for key in stored:
        FolderStore(project.root / ".cardrun/store").put(f"{key}/file", project.root / "noxfile.py")
    project.write({".cardrun/store/runs/someone/else/file": "x"})
    project.write({".cardrun/locks/busy": ""})
    state = project.root / ".cardrun"
    for path in state.rglob("*"):
        os.utime(path, (0, 0))
    project.write({".cardrun/envs/new/file": "x"})

    def left():
        return {str(path.parent.relative_to(state)) for path in state.rglob("file")}

    everything = left()
    assert "Would remove 7 folders" in project.run("cardrun", "clean", "--dry-run").text
    assert left() == everything
    with (state / "locks/busy").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.run("cardrun", "clean")
        assert left() == everything - {"envs/old", "work/old"}
    project.run("cardrun", "clean")
    assert left() == {
        "envs/new",
        "store/durations/real",
        "store/baselines/real",
        "store/runs/someone/else",
    }
    project.run("cardrun", "clean", "--days", "soon", code=2)


def test_a_wheel_that_was_just_reused_stays(project):
    project.package("").nox("cpu_build")
    for path in project.root.glob(".cardrun/store/**/*"):
        os.utime(path, (0, 0))
    project.nox("cpu_build")
    project.run("cardrun", "clean")
    assert "Reusing" in project.nox("cpu_build").text


def test_a_folder_with_other_files_is_not_taken_for_cardruns(project):
    project.package("", {"scratch/work/thesis/file": "x"})
    said = project.run("cardrun", "clean", "--days", "0", CARDRUN_STATE_DIR="scratch", code=2).text
    assert "holds other files" in said and (project.root / "scratch/work/thesis/file").exists()
