"""Where environments and the containers' home are kept, and whom they serve."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cardrun.base.locks import try_to_lock_all
from cardrun.config.host import read_host
from cardrun.config.load import load_settings
from cardrun.envs.runtime import make_runtime
from cardrun.model.jobs import select_pipelines
from cardrun.services.detect import detect_run
from cardrun.state.folder import open_state_folder
from cardrun.state.kept import with_kept_files
from cardrun.wheels.build.folder import build_folder_of

CONSOLE = SimpleNamespace(say=pytest.fail, warn=pytest.fail)
ON_GITHUB = {"GITHUB_ACTIONS": "true"}


@pytest.fixture
def state_of(tmp_path):
    def state_of(checkout="checkout", console=CONSOLE, **variables):
        environ = {"HOME": str(tmp_path / "home"), **variables}
        host = read_host(environ)
        state = open_state_folder(tmp_path / checkout, host.state_dir)
        ci = detect_run(environ)
        state = replace(state, pull_request=ci.pull_request, repository=ci.repository)
        return with_kept_files(
            state, tmp_path / checkout, host, console, is_on_service=bool(ci.service)
        )

    return state_of


def pull_request(number):
    return ON_GITHUB | {"GITHUB_REF": f"refs/pull/{number}/merge"}


def test_at_a_desk_everything_stays_in_the_checkout(state_of, tmp_path):
    assert state_of().env("job") == tmp_path / "checkout/.cardrun/envs/job"
    assert not (tmp_path / "home").exists()


def test_on_a_runner_the_kept_files_go_to_the_users_cache(state_of, tmp_path):
    state = state_of(**ON_GITHUB)

    assert state.env("job").is_relative_to(tmp_path / "home/.cache/cardrun")
    assert state.container_home.is_relative_to(tmp_path / "home/.cache/cardrun")


def test_a_chosen_cache_is_used_anywhere(state_of, tmp_path):
    assert state_of(CARDRUN_CACHE_DIR=f"{tmp_path}/big").kept.is_relative_to(tmp_path / "big")


def test_a_state_folder_that_no_checkout_wipes_keeps_its_files(state_of, tmp_path):
    state = state_of(CARDRUN_STATE_DIR=f"{tmp_path}/big", **pull_request(7))

    assert state.env("job") == tmp_path / "big/pr/7/envs/job"


def test_a_cache_that_others_can_write_to_is_not_used(state_of, tmp_path):
    state_of(**ON_GITHUB).kept.parent.chmod(0o777)
    warnings = []

    state = state_of(console=SimpleNamespace(warn=warnings.append), **ON_GITHUB)

    assert state.kept == tmp_path / "checkout/.cardrun"
    assert "CARDRUN_CACHE_DIR" in warnings[0]


def test_runners_repositories_and_pull_requests_share_nothing(state_of, tmp_path):
    states = [
        state_of(**ON_GITHUB),
        state_of("second-runner", **ON_GITHUB),
        state_of(GITHUB_REPOSITORY="other/checkout", **ON_GITHUB),
        state_of(**pull_request(7)),
        state_of(**pull_request(8)),
    ]
    host = read_host({"CARDRUN_CACHE_DIR": f"{tmp_path}/cache"})

    folders = set()
    for state in states:
        build = build_folder_of(state, state.work("build"), host, [], CONSOLE)
        folders |= {state.env("job"), state.container_home, build.path}

    assert len(folders) == 3 * len(states)


@pytest.mark.parametrize(
    ("setting", "variables", "is_apart"),
    [
        ("", pull_request(7), True),
        ("", ON_GITHUB, False),
        ("", pull_request(7) | {"UV_OFFLINE": "1"}, False),
        ("pass-env = ['*_CACHE_DIR']", pull_request(7), False),
    ],
)
def test_a_pull_request_has_its_own_installer_caches(
    state_of, tmp_path, setting, variables, is_apart
):
    state = state_of(**variables)
    (tmp_path / "checkout/cardrun.toml").write_text(f"{setting}\n[backends.cpu]")
    settings = load_settings(tmp_path / "checkout", {})
    (pipeline,) = select_pipelines(settings, [])
    shared = {"UV_CACHE_DIR": "/shared", "PIP_CACHE_DIR": "/shared"}
    environ = {"PATH": os.environ["PATH"], **shared, **variables}

    env = make_runtime(pipeline.unit, settings, environ, state, CONSOLE).env

    assert [Path(env[name]).is_relative_to(state.kept) for name in shared] == [is_apart] * 2


def test_a_lock_outlives_the_checkout(state_of):
    state = state_of(**ON_GITHUB)

    with state.lock("job", CONSOLE):
        shutil.rmtree(state.root)
        with try_to_lock_all(state_of(**pull_request(7)).all_lock_files()) as is_free:
            assert not is_free


def test_only_the_latest_pull_requests_keep_environments_and_builds(state_of, tmp_path):
    host = read_host({"CARDRUN_CACHE_DIR": f"{tmp_path}/cache"})

    builds = {}
    for time, number in enumerate([1, 2, 3, 4, 1, 5]):
        state = state_of(**pull_request(number))
        with state.lock("job", CONSOLE):
            state.env("job").mkdir(parents=True, exist_ok=True)
            builds[number] = build_folder_of(state, state.work("build"), host, [], CONSOLE)
            with builds[number].open(state.build_owner, CONSOLE, shared=False):
                os.utime(state.kept, (time, time))

    assert [folder.name for folder in state.pull_request_folders()] == ["1", "3", "4", "5"]
    assert [number for number, build in builds.items() if build.path.exists()] == [1, 3, 4, 5]


@pytest.mark.slow
def test_after_a_checkout_a_branch_reuses_its_own_environment_alone(project):
    test = """
        import os, pathlib, sys
        def test():
            mark = pathlib.Path(sys.prefix, "cardrun-left-by-a-pull-request")
            assert not mark.exists()
            if "GITHUB_REF" in os.environ:
                mark.touch()
    """
    project.package("unit = ['tests']", {"tests/test_a.py": test}).commit()
    project.nox("cpu_unit", **ON_GITHUB)
    project.git("clean", "-ffdx")
    project.nox("cpu_unit", **pull_request(7))
    project.git("clean", "-ffdx")

    ran = project.nox("cpu_unit", **ON_GITHUB)

    assert "Reusing the environment" in ran.text
    assert " pip install " not in project.read(".cardrun/jobs/cpu_unit/logs/install.log")
