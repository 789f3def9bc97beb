"""What a generated workflow finds to upload when CARDRUN_STATE_DIR is set."""

import os

import pytest

from cardrun.base.console import Console
from cardrun.base.errors import Failed
from cardrun.stage.uploads import results_in_checkout


def session(project, name="cpu_unit"):
    return results_in_checkout(name, project.root, project.root / "state", Console())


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
