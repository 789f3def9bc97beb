"""Wrong settings and usage get one message that names the cause, and the right exit code."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from throwaway import FAILED, UNAVAILABLE, USAGE, mock_program


@pytest.mark.parametrize(
    ("settings", "assignment", "message"),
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
def test_a_wrong_setting_is_refused(tmp_path, settings, assignment, message):
    (tmp_path / "cardrun.toml").write_text(settings)

    with pytest.raises(UsageError, match=message):
        load_settings(tmp_path, {}, assignment.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "session", "code", "message"),
    [
        ("", "fetch", USAGE, "Give the archive"),
        ("", "archive --base main", USAGE, "needs a git repository"),
        ("store = 'ftp://a.example'", "archive", USAGE, "neither a folder nor s3://"),
        ("project = 'empty'", "archive", USAGE, "holds no files"),
        ("build-dir = 'python'", "cpu_build", USAGE, "which the source lacks"),
        ("artifacts = ['bin/*']", "cpu_build", FAILED, "nothing that matches 'bin/*'"),
        ("unit = ['src']", "cpu_unit --wheel-url empty", UNAVAILABLE, "exactly one wheel"),
        ("cases = ['{backend}']", "cpu_1card", FAILED, "cpu does not exist"),
        (
            "image = 'i'\ncontainer-engine = 'engine'",
            "cpu_build",
            UNAVAILABLE,
            "i cannot be pulled",
        ),
    ],
)
def test_a_session_refuses(project, tmp_path, settings, session, code, message):
    path = mock_program(tmp_path, "engine", '[ "$1" != image ] && [ "$1" != pull ]')
    project.package(settings)
    (project.root / "empty").mkdir()

    assert message in project.nox(*session.split(), PATH=path, code=code).text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "task", "code", "message"),
    [
        ("", "cards --backend xpi", USAGE, "Did you mean 'xpu'"),
        ("", "cards --backend cpu", USAGE, "has no card"),
        ("backends.xpu.probe = 'false'", "cards", UNAVAILABLE, "failed with exit code 1"),
        ("", "matrix --format xml", USAGE, "is unknown"),
    ],
)
def test_a_task_refuses(project, settings, task, code, message):
    assert message in project.package(settings).run("cardrun", *task.split(), code=code).text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "message"), [("matrix", "no cardrun settings"), ("config", "Run: cardrun init")]
)
def test_a_task_that_needs_settings_refuses_outside_a_project(project, task, message):
    assert message in project.run("cardrun", task, code=USAGE).text
