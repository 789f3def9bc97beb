"""With stand-in engines. The integration tests have a real podman."""

import json
import os
import sys

import pytest

from cardrun.base.errors import Unavailable, UsageError
from cardrun.process.container import Container, Engine, declared_volume, find_engine
from throwaway import stand_in

# Notes its arguments, and runs a container's command on the host.
DOCKER = """
import json, os, sys
with open(sys.argv[0] + ".log", "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if sys.argv[1] == "run":
    (program,) = (each.partition("=")[2] for each in sys.argv if each.startswith("--entrypoint="))
    os.execvp(program, [program, *sys.argv[sys.argv.index("abc") + 1 :]])
print("sha256:abc")
"""


@pytest.mark.slow
def test_a_job_asks_docker_for_its_cards_alone(project, tmp_path):
    (docker := tmp_path / "docker").write_text(f"#!{sys.executable}{DOCKER}")
    docker.chmod(0o755)
    cards = json.dumps([{"index": n, "used_mib": 0} for n in range(8)])
    path = stand_in(tmp_path, "probe", f"echo '{cards}'")
    test = "import os\ndef test(cards): assert (cards, os.environ['XPU_VISIBLE_DEVICES']) == ([4, 5], '0,1')"
    settings = f"image = 'i'\npython = '{sys.executable}'\nmounts = ['cache:~/.ccache:create']\n"
    settings += "cases = ['tests']\n[backends.xpu]\ncards = [2]\nprobe = 'probe'"
    project.package(settings, {"tests/test_a.py": test})
    project.nox("xpu_2cards", PATH=path, XPU_VISIBLE_DEVICES="4,5,6,7")

    *earlier, last = map(json.loads, docker.with_suffix(".log").read_text().splitlines())
    assert [each for each in last if each.startswith("--device")] == [
        *("--device=/dev/xpuctrl", "--device=/dev/xpu4", "--device=/dev/xpu5"),
    ]
    assert {"--rm", "--shm-size=16g", f"--user={os.getuid()}:{os.getgid()}"} <= set(last)
    assert f"--volume={project.root}/cache:{project.root}/.cardrun/home/.ccache" in last
    assert "--device" not in str(earlier) and "--privileged" not in last


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (Engine("docker", {}), {'--gpus="device=GPU-a,GPU-b"'}),
        (
            Engine("podman", {}, is_podman=True, is_rootless=True),
            {"--device=nvidia.com/gpu=GPU-b", "--group-add=keep-groups", "--user=0:0"},
        ),
    ],
)
def test_nvidias_cards_go_through_its_toolkit(engine, expected):
    container = Container(engine, "abc", "1g", ["--ipc=host"])
    words = container.with_devices(
        ["/dev/nvidiactl"], "nvidia.com/gpu", ["GPU-a", "GPU-b"]
    ).arguments("p")
    assert expected <= set(words) and "--shm-size=1g" not in words


def test_a_docker_without_its_daemon_is_passed_over(tmp_path):
    stand_in(tmp_path, "docker", '[ "$1" = --version ] || { echo no daemon >&2; exit 1; }')
    with pytest.raises(Unavailable, match=r"no daemon; podman is not on PATH"):
        find_engine(None, {"PATH": str(tmp_path)})
    stand_in(tmp_path, "podman", "echo podman")
    assert find_engine(None, {"PATH": str(tmp_path)}).is_podman


def test_a_mount_must_exist(tmp_path):
    assert (
        declared_volume("$D:/m:ro", tmp_path, {"D": "."}, tmp_path) == f"--volume={tmp_path}:/m:ro"
    )
    with pytest.raises(Unavailable, match="which this machine lacks"):
        declared_volume("models", tmp_path, {}, tmp_path)
    with pytest.raises(UsageError, match="not set"):
        declared_volume("$D", tmp_path, {}, tmp_path)
