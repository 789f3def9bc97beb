import functools
import itertools
import os
import re
from contextlib import ExitStack, contextmanager

import pytest

from forking import fork_server
from throwaway import ROOT, Project, web_server

_OUTSIDE = r"(AWS|CARDRUN|GITHUB|COVERAGE|SLURM|CI|SYSTEM|BUILD)_\w+|\w+_VISIBLE_DEVICES|CI|TF_BUILD|GITLAB_CI|BUILDKITE\w*"
_COLD_FOLDERS = (ROOT / "tests/integration", ROOT / "tests/release")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(folder) for folder in _COLD_FOLDERS):
            item.add_marker(pytest.mark.cold)
        if _is_cold(item):
            item.add_marker(pytest.mark.slow)


def _is_cold(node):
    return node.get_closest_marker("cold") is not None or any(
        node.path.is_relative_to(folder) for folder in _COLD_FOLDERS
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Keep the fast tests fast: only a test marked `slow` may start a command."""
    Project.may_start_commands = item.get_closest_marker("slow") is not None
    Project.run_in_fork = None if _is_cold(item) else _run_in_fork


_session = ExitStack()


@functools.cache
def _fork_server():
    return _session.enter_context(fork_server())


def _run_in_fork(*command):
    return _fork_server()(*command)


def pytest_sessionfinish():
    _session.close()


@pytest.fixture(scope="session", autouse=True)
def _clean_host(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(re.compile(_OUTSIDE).fullmatch, list(os.environ)):
            patch.delenv(name)
        config = tmp_path_factory.mktemp("git") / "config"
        config.write_text(
            '[user]\nname = t\nemail = t@example.invalid\n[protocol "file"]\nallow = always\n'
        )
        patch.setenv("GIT_CONFIG_GLOBAL", str(config))
        patch.setenv("no_proxy", ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])))
        patch.setenv("CARDRUN_LOCK_DIR", str(tmp_path_factory.mktemp("host") / "locks"))
        patch.setenv("CARDRUN_CACHE_DIR", str(tmp_path_factory.mktemp("user")))
        # boto3 must find these keys, and never ask a metadata address for others.
        patch.setenv("AWS_ACCESS_KEY_ID", "testkey")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testsecret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # It slows every command down.
        yield


@pytest.fixture(scope="session")
def _new_folder(tmp_path_factory):
    """cardrun keeps a project's environments by its path, so they are warm in a path used before."""

    @contextmanager
    def new_folder(node):
        if _is_cold(node) or (isinstance(node, pytest.Item) and not Project.may_start_commands):
            yield tmp_path_factory.mktemp("cold")
            return

        paths = (tmp_path_factory.getbasetemp() / f"warm{number}" for number in itertools.count())
        # A process that a test has left may have made its folder again.
        folder = next(path for path in paths if not path.exists())
        folder.mkdir()
        yield folder

        name = re.sub(r"\W", "_", node.name)[:30]
        folder.rename(tmp_path_factory.mktemp(name))

    return new_folder


@pytest.fixture
def tmp_path(request, _new_folder):
    with _new_folder(request.node) as folder:
        yield folder


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def new_project(request, _new_folder):
    """For a module's fixture that runs a command once, for several tests that change nothing."""
    with ExitStack() as folders:
        yield lambda: Project(folders.enter_context(_new_folder(request.node)) / "project")


@pytest.fixture
def web():
    with web_server() as add:
        yield add
