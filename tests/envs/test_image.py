"""With a mock engine. The integration tests have a real podman, and a user other than root."""

import json
from types import SimpleNamespace

import pytest

from cardrun.base.errors import Unavailable
from cardrun.envs.image.opening import open_image
from cardrun.process.container import Container
from cardrun.state.folder import StateFolder

ENVIRON = {
    "UV_CACHE_DIR": "/opt/uv",
    "HF_HOME": "/models",
    "TORCH_HOME": "/root/torch",
    "TMPDIR": "/root/tmp",
    "CUDA_HOME": "/usr/local/cuda",
    "CCACHE_PATH": "/usr/bin",
    "PIP_NO_CACHE_DIR": "1",
}


@pytest.fixture
def start(tmp_path):
    """Open an image in which our user can write nowhere. Return it, and what was said."""

    def start(*options, refused=None, ours="/bin/python3", roots="/bin/python3", inherits=False):
        def ask(*words):
            python = roots if "--user=0:0" in words else ours
            if not python or any(word.startswith(refused or "\0") for word in words):
                raise Unavailable("refused")

            if "-S" not in words:
                facts = {"executable": python, "version": "3.12", "version_numbers": [3, 12]}
                return json.dumps(facts | {"environ": ENVIRON, "missing": []})

            unwritable = [word for word in words if word in ENVIRON]
            facts = {"uid": 7, "gid": 8, "may_miss_python": True, "users": "root:x:0:0::/root:"}
            filled = ["UV_CACHE_DIR", "HF_HOME"]
            return json.dumps(
                facts | {"unwritable": unwritable, "filled": filled, "closed_on_path": []}
            )

        engine = SimpleNamespace(
            path=str(tmp_path), is_podman=True, is_rootless=False, uses_selinux=False, ask=ask
        )
        container = Container(engine, "abc", "1g", ["--user=7:8", *options])
        settings = SimpleNamespace(image="i", python=None, system_site_packages=inherits)
        said = []
        console = SimpleNamespace(say=said.append, warn=said.append)
        return open_image(container, settings, StateFolder(tmp_path), "me", console), said

    return start


def test_caches_move_to_the_home_and_models_and_toolkits_stay(start, tmp_path):
    image, _ = start()

    assert image.moved == {
        "UV_CACHE_DIR": f"{tmp_path}/home/.cache/uv_cache_dir",
        "TORCH_HOME": f"{tmp_path}/home/.cache/torch_home",
        "TMPDIR": "/tmp",
    }


def test_our_user_is_added_to_those_of_the_image(start, tmp_path):
    image, _ = start()

    (file,) = tmp_path.glob("accounts/*")
    assert f"--volume={file}:/etc/passwd:ro" in image.container.added_options
    assert file.read_text() == f"root:x:0:0::/root:\nme:x:7:8::{tmp_path}/home:/bin/sh\n"


def test_a_list_of_users_that_the_settings_mount_stays(start):
    image, _ = start("--volume=/etc/passwd:/etc/passwd:ro")

    assert "passwd" not in str(image.container.added_options)


@pytest.mark.parametrize(
    ("refused", "kept"), [("--ulimit", "--pids-limit"), ("--pids-limit", "--ulimit")]
)
def test_only_the_limit_that_the_engine_refuses_is_left_out(start, refused, kept):
    image, said = start(refused=refused)

    assert kept in str(image.container.added_options)
    assert refused not in str(image.container.added_options)
    assert refused in said[0]


@pytest.mark.parametrize("ours", [None, "/bin/python3"])
def test_a_python_that_only_root_can_run_is_named_with_a_remedy(start, ours):
    with pytest.raises(Unavailable, match=r"Only root can run /root/python3 .* chmod"):
        start(ours=ours, roots="/root/python3", inherits=True)


def test_another_python_serves_with_a_warning_if_the_job_inherits_nothing(start):
    image, said = start(roots="/root/python3")

    assert image.interpreter.executable == "/bin/python3"
    assert "Only root can run /root/python3" in said[0]


def test_a_python_that_nobody_can_run_is_not_blamed_on_the_user(start):
    with pytest.raises(Unavailable, match="python3 does not run in the image"):
        start(ours=None, roots=None)
