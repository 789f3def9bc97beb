"""A generated workflow on a runner that keeps its disk between runs."""

import os
import shutil
import sys
from pathlib import Path

import yaml

from programs import output, program
from throwaway import mock_program

# Each job gets the tests' own nox, since installing cardrun would take most of the time.
MOCK_PYTHON = f"""
    mkdir -p "$3/bin"
    ln -sf {Path(sys.executable).with_name("nox")} "$3/bin/nox"
    ln -sf {shutil.which("true")} "$3/bin/pip"
"""
# act cannot fetch actions here. The real checkout cleans like this too.
MOCK_ACTIONS = {
    "actions/checkout": "git clean -ffdx",
    "actions/upload-artifact": "rm -rf ../{name}; cp -r {path} ../{name}",
    "actions/download-artifact": "mkdir -p {path}; cp -r ../{name}/. {path}",
}


def on_one_runner(workflow, checkout):
    """act gives each job a new folder, where a real runner has the same one every time."""
    workflow["defaults"] = {"run": {"working-directory": str(checkout)}}
    workflow["jobs"] = {
        name: workflow["jobs"][name] for name in ("archive", "cpu_build", "cpu_unit")
    }
    for job in workflow["jobs"].values():
        for step in job["steps"]:
            if action := step.pop("uses", None):
                step["run"] = MOCK_ACTIONS[action.partition("@")[0]].format(**step.pop("with"))
    return {key: value for key, value in workflow.items() if key not in (True, "on")} | {
        "on": "push"
    }


def test_a_second_run_installs_nothing(project, tmp_path):
    mock_program(tmp_path / "bin", "python", MOCK_PYTHON)
    settings = f"unit = ['tests']\ninstall = '.'\nworkflow.python = '{tmp_path}/bin/python'"
    project.package(settings, {"tests/test_a.py": "import pkg\ndef test(): pass"})
    project.run("cardrun", "workflow", "github")
    project.commit()
    workflow = yaml.safe_load(project.read(".github/workflows/cardrun.yml"))
    (tmp_path / "run.yml").write_text(yaml.safe_dump(on_one_runner(workflow, project.root)))

    argv = [program("act"), "push", "-W", tmp_path / "run.yml", "-P", "ubuntu-latest=-self-hosted"]
    argv += ["--no-cache-server", "--container-daemon-socket", "-", "--action-offline-mode"]
    argv += ["--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"]
    argv += ["--action-cache-path", tmp_path / "act"]
    env = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "XDG_CONFIG_HOME": str(tmp_path)}
    env |= {"CARDRUN_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "user")}

    first = output(*argv, cwd=project.root, env=env)
    second = output(*argv, cwd=project.root, env=env)

    assert f"Creating the environment {tmp_path}/user/cardrun/" in first
    assert "Removing .cardrun/" in second
    assert f"Reusing the environment {tmp_path}/user/cardrun/" in second
    assert "pip install" not in (tmp_path / "cpu_build/logs/build.log").read_text()
    assert "pip install" not in (tmp_path / "tests-cpu_unit/logs/install.log").read_text()
    assert project.junit("cpu_unit") == {"test": None}
