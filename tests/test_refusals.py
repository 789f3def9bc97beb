"""Wrong settings and usage get one message that names the cause."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from throwaway import stand_in

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("settings", "assignment", "said"),
    [
        ("[backends.xpu]\n[jobs.xpu]", "", "Did you mean 'backends.xpu'"),
        ("[tool.cardrun]", "", "Remove 'tool.cardrun'"),
        ("[backends.XPU]", "", "lower-case letters"),
        ("build = ' '", "", "not empty"),
        ("reset = 1", "", "true or false"),
        ("shm-size = 'big'", "", "a size such as"),
        ("exclude = ['a']", "", "a table of strings"),
        ("workflow.report-steps = ['a']", "", "a list of tables"),
        ("backends.xpu.groups = [[0], [-1]]", "", "card indices"),
        ("", "retires=1", "Did you mean 'retries'"),
    ],
)
def test_of_settings(tmp_path, settings, assignment, said):
    (tmp_path / "cardrun.toml").write_text(settings)
    with pytest.raises(UsageError, match=said):
        load_settings(tmp_path, {}, assignment.split())


@pytest.mark.parametrize(
    ("settings", "command", "code", "said"),
    [
        ("", "nox -s fetch", 1, "Give the archive"),
        ("", "nox -s archive -- --base main", 1, "needs a git repository"),
        ("store = 'ftp://a.example'", "nox -s archive", 1, "neither a folder nor s3://"),
        ("project = 'empty'", "nox -s archive", 1, "holds no files"),
        ("build-dir = 'python'", "nox -s cpu_build", 1, "which the source lacks"),
        ("artifacts = ['bin/*']", "nox -s cpu_build", 1, "nothing that matches 'bin/*'"),
        ("unit = ['src']", "nox -s cpu_unit -- --wheel-url empty", 1, "exactly one wheel"),
        ("cases = ['{backend}']", "nox -s cpu_1card", 1, "cpu does not exist"),
        ("image = 'i'\ncontainer-engine = 'engine'", "nox -s cpu_build", 1, "i cannot be pulled"),
        ("", "cardrun cards --backend xpi", 2, "Did you mean 'xpu'"),
        ("", "cardrun cards --backend cpu", 2, "has no card"),
        ("backends.xpu.probe = 'false'", "cardrun cards", 3, "failed with exit code 1"),
        ("", "cardrun matrix --format xml", 2, "is unknown"),
    ],
)
def test_of_commands(project, tmp_path, settings, command, code, said):
    path = stand_in(tmp_path, "engine", '[ "$1" != image ] && [ "$1" != pull ]')
    (project.package(settings).root / "empty").mkdir()
    assert said in project.run(*command.split(), PATH=path, code=code).text


@pytest.mark.parametrize(
    ("task", "code", "said"),
    [
        ("matrix", 2, "no cardrun settings"),
        ("config", 2, "Run: cardrun init"),
        ("doctor", 0, "No backend was checked"),
    ],
)
def test_outside_a_project(project, task, code, said):
    assert said in project.run("cardrun", task, code=code).text


def test_doctor_misses_git_and_sees_a_closed_lock_folder(project, tmp_path):
    (locks := tmp_path / "locks").mkdir(0o700)
    ran = project.package("").run("cardrun", "doctor", PATH=locks, CARDRUN_LOCK_DIR=locks, code=3)
    assert "Install git" in ran.text and "chmod 1777" in ran.text and "needs no cards" in ran.text


def test_a_job_says_what_its_tests_cannot_have_and_when_it_tested_nothing(project):
    project.package("unit = ['tests']", {"tests/test_a.py": "import cardrun"})
    said = project.nox("cpu_unit", "--last-failed", code=1, PYTHONPATH="").text
    assert "all of them run" in said and "cannot import cardrun" in said
    assert "add the plugin" in project.nox("cpu_unit", "--of-a-plugin", code=1).text
    project.write({"tests/test_a.py": "import pytest\ndef test(): pytest.skip('no')"})
    assert "has tested nothing" in project.nox("cpu_unit").text
