"""With mock engines. The integration tests have a real podman."""

import pytest

from cardrun.base.errors import Unavailable, UsageError
from cardrun.process.container import Container, Engine, declared_volume, find_engine
from throwaway import mock_program

DOCKER = Engine("docker", {})
ROOTLESS_PODMAN = Engine("podman", {}, is_podman=True, is_rootless=True)
DOCKER_WITHOUT_DAEMON = '[ "$1" = --version ] || { echo no daemon >&2; exit 1; }'


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (DOCKER, {'--gpus="device=GPU-a,GPU-b"'}),
        (
            ROOTLESS_PODMAN,
            {"--device=nvidia.com/gpu=GPU-b", "--group-add=keep-groups", "--user=0:0"},
        ),
    ],
)
def test_nvidias_cards_go_through_its_toolkit(engine, expected):
    container = Container(engine, image="abc", shm_size="1g")

    with_cards = container.with_devices(["/dev/nvidiactl"], "nvidia.com/gpu", ["GPU-a", "GPU-b"])

    assert expected <= set(with_cards.arguments("program"))


@pytest.mark.parametrize("engine", [DOCKER, ROOTLESS_PODMAN])
def test_a_default_gives_way_to_a_conflicting_option_of_the_user(engine):
    container = Container(engine, image="abc", shm_size="1g", user_options=["--ipc=host"])

    assert "--shm-size=1g" not in container.arguments("program")


def test_the_error_says_why_each_engine_is_unusable(tmp_path):
    mock_program(tmp_path, "docker", DOCKER_WITHOUT_DAEMON)

    with pytest.raises(Unavailable, match="no daemon; podman is not on PATH"):
        find_engine(None, {"PATH": str(tmp_path)})


def test_a_docker_without_its_daemon_is_passed_over(tmp_path):
    mock_program(tmp_path, "docker", DOCKER_WITHOUT_DAEMON)
    mock_program(tmp_path, "podman", "echo podman")

    assert find_engine(None, {"PATH": str(tmp_path)}).is_podman


def test_a_mount_may_use_variables(tmp_path):
    option = declared_volume("$DATA:/m:ro", tmp_path, {"DATA": "."}, home=tmp_path)

    assert option == f"--volume={tmp_path}:/m:ro"


def test_a_mount_must_exist(tmp_path):
    with pytest.raises(Unavailable, match="which this machine lacks"):
        declared_volume("models", tmp_path, {}, home=tmp_path)


def test_a_mounts_variables_must_be_set(tmp_path):
    with pytest.raises(UsageError, match="not set"):
        declared_volume("$DATA", tmp_path, {}, home=tmp_path)
