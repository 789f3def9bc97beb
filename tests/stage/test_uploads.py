"""What a generated workflow finds to upload when CARDRUN_STATE_DIR is set."""

import os

import pytest

from cardrun.base.console import Console
from cardrun.base.errors import Failed
from cardrun.config.host import read_host
from cardrun.config.load import load_settings
from cardrun.services.detect import detect_run
from cardrun.stage.context import Context
from cardrun.stage.uploads import results_for_upload


def session(project, name="cpu_unit"):
    host = read_host({"CARDRUN_STATE_DIR": str(project.root / "state")})
    context = Context(load_settings(project.root, {}), host, detect_run({}), Console())
    return results_for_upload(context, name, None, is_test=True)


@pytest.mark.parametrize(
    ("name", "folder"), [("cpu_unit", "jobs/cpu_unit"), ("coverage_report", "report")]
)
def test_a_failed_sessions_results_reach_the_checkout(project, name, folder):
    project.write({".cardrun/ci/pyvenv.cfg": ""})

    def fail():
        with session(project, name):
            project.write({f"state/{folder}/file": "new"})
            raise Failed("red")

    with pytest.raises(Failed):
        fail()

    assert project.read(f".cardrun/{folder}/file") == "new"


def test_an_earlier_runs_results_are_not_uploaded(project):
    project.write({".cardrun/ci/pyvenv.cfg": "", "state/jobs/cpu_unit/file": "old"})

    with session(project):
        pass

    assert not (project.root / ".cardrun/jobs").exists()


def test_nothing_is_copied_outside_a_generated_workflow(project):
    with session(project):
        project.write({"state/jobs/cpu_unit/file": "new"})

    assert os.listdir(project.root) == ["state"]
