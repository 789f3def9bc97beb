"""With mock engines. The integration tests have a real podman."""

import pytest

from cardrun.base.errors import Unavailable, UsageError
from cardrun.process.container import Container, Engine, declared_volume, find_engine
from throwaway import mock_program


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
    mock_program(tmp_path, "docker", '[ "$1" = --version ] || { echo no daemon >&2; exit 1; }')
    with pytest.raises(Unavailable, match=r"no daemon; podman is not on PATH"):
        find_engine(None, {"PATH": str(tmp_path)})
    mock_program(tmp_path, "podman", "echo podman")
    assert find_engine(None, {"PATH": str(tmp_path)}).is_podman


def test_a_mount_must_exist(tmp_path):
    assert (
        declared_volume("$D:/m:ro", tmp_path, {"D": "."}, tmp_path) == f"--volume={tmp_path}:/m:ro"
    )
    with pytest.raises(Unavailable, match="which this machine lacks"):
        declared_volume("models", tmp_path, {}, tmp_path)
    with pytest.raises(UsageError, match="not set"):
        declared_volume("$D", tmp_path, {}, tmp_path)
