import os
from pathlib import Path

from cardrun.process.run import Shell
from cardrun.process.temporary import remove_abandoned, temporary_folder, temporary_prefix


def test_the_folder_of_a_killed_job_goes_and_that_of_a_running_one_stays(tmp_path):
    shell = Shell(tmp_path, {"TMPDIR": str(tmp_path)}, tmp_path / "log", timeout=1)
    Path(f"{temporary_prefix(shell)}zz").mkdir()
    (tmp_path / "cardrun-of-the-user").mkdir()

    with temporary_folder(shell) as running:
        remove_abandoned(tmp_path)

        assert set(os.listdir(tmp_path)) == {"cardrun-of-the-user", os.path.basename(running)}
    assert os.listdir(tmp_path) == ["cardrun-of-the-user"]


def test_the_folder_leaves_room_for_the_path_of_a_socket(tmp_path):
    shell = Shell(tmp_path, {"TMPDIR": str(tmp_path)}, tmp_path / "log", timeout=1)

    with temporary_folder(shell) as folder:
        assert len(folder) - len(str(tmp_path)) <= 7
