"""What a job asks of a mock docker. The integration tests have a real podman."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from throwaway import mock_program

pytestmark = pytest.mark.cold

# It notes its arguments, and runs a container's command on the host.
MOCK_DOCKER = f"""#!{sys.executable}
import json, os, sys
with open(sys.argv[0] + ".log", "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if sys.argv[1] == "run":
    (program,) = (word.partition("=")[2] for word in sys.argv if word.startswith("--entrypoint="))
    os.execvp(program, [program, *sys.argv[sys.argv.index("abc") + 1 :]])
print("sha256:abc")
"""
SETTINGS = f"""
    image = 'i'
    python = '{sys.executable}'
    mounts = ['cache:~/.ccache:create']
    cases = ['tests']
    [backends.xpu]
    cards = [2]
    probe = 'probe'
"""
TEST = """
    import os
    def test(cards):
        assert cards == [4, 5]
        assert os.environ['XPU_VISIBLE_DEVICES'] == '0,1'
"""


@pytest.fixture(scope="module")
def job(new_project, tmp_path_factory):
    """A job on two of the cards 4 to 7, with docker's arguments for the test and before it."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "docker").write_text(MOCK_DOCKER)
    (folder / "docker").chmod(0o755)
    cards = json.dumps([{"index": index, "used_mib": 0} for index in range(8)])
    path = mock_program(folder, "probe", f"echo '{cards}'")

    project = new_project().package(SETTINGS, {"tests/test_a.py": TEST})
    project.nox("xpu_2cards", PATH=path, XPU_VISIBLE_DEVICES="4,5,6,7")

    calls = [json.loads(line) for line in (folder / "docker.log").read_text().splitlines()]
    *earlier_calls, for_the_test, _for_the_frameworks = calls
    return SimpleNamespace(project=project, earlier_calls=earlier_calls, arguments=for_the_test)


def test_the_container_gets_the_devices_of_its_cards_alone(job):
    devices = [word for word in job.arguments if word.startswith("--device")]

    assert devices == ["--device=/dev/xpuctrl", "--device=/dev/xpu4", "--device=/dev/xpu5"]
    assert "--privileged" not in job.arguments


def test_the_build_and_the_install_get_no_devices(job):
    assert "--device" not in str(job.earlier_calls)


def test_visible_devices_count_from_zero_inside_the_container(job):
    assert job.project.junit("xpu_2cards") == {"test": None}


def test_the_container_runs_as_the_user_with_shared_memory_and_is_removed(job):
    assert f"--user={os.getuid()}:{os.getgid()}" in job.arguments
    assert "--shm-size=16g" in job.arguments
    assert "--rm" in job.arguments


def test_a_mount_under_the_home_folder_goes_into_the_jobs_home(job):
    root = job.project.root

    assert f"--volume={root}/cache:{job.project.kept}/home/.ccache" in job.arguments


def test_the_container_sees_its_own_kept_files_and_cannot_change_the_builds(job):
    kept = job.project.kept
    volumes = [word.partition(":")[2] for word in job.arguments if word.startswith("--volume=")]

    assert {f"{kept}/envs", f"{kept}/home"} <= set(volumes)
    assert str(kept) not in volumes
    assert [path[-3:] for path in volumes if "/compile-" in path] == [":ro"]
