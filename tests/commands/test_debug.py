"""--debug and CARDRUN_DEBUG show each command, and the traceback behind an error."""

import re

import pytest

from cardrun import tasks

pytestmark = pytest.mark.slow

GIT_COMMAND = re.compile(r"^debug: \$ git ", re.MULTILINE)
TRACEBACK = "Traceback (most recent call last)"
# This asks git for the project's files.
SESSION = "nox -s archive"
WAYS_TO_ASK = pytest.mark.parametrize(
    ("before", "after", "env"),
    [("--debug", "", {}), ("", "--debug", {}), ("", "", {"CARDRUN_DEBUG": 1})],
    ids=["before the task", "after the task", "variable"],
)


@pytest.fixture
def repository(project):
    project.package('unit = ["tests"]', {"tests/test_a.py": "def test(): pass"}).commit()
    return project


def output_of(project, command, **env):
    """Unlike `Project.run`, this allows a traceback."""
    with project.start(*command.split(), **env) as process:
        return process.communicate(timeout=300)[0]


@WAYS_TO_ASK
def test_a_task_shows_its_commands(repository, before, after, env):
    assert GIT_COMMAND.search(output_of(repository, f"cardrun {before} matrix {after}", **env))


@WAYS_TO_ASK
def test_a_task_shows_the_traceback_behind_an_error(repository, before, after, env):
    text = output_of(repository, f"cardrun {before} clean --days soon {after}", **env)

    assert TRACEBACK in text
    assert "ValueError" in text
    assert "error: --days must be a number" in text


def test_a_task_under_invoke_shows_its_commands(repository):
    repository.write({"tasks.py": "from cardrun.tasks import namespace"})

    assert GIT_COMMAND.search(output_of(repository, "invoke matrix --debug"))


@pytest.mark.parametrize("task", sorted(tasks.namespace.task_names))
def test_every_task_takes_debug(task):
    assert "debug" in tasks.namespace[task].argspec(tasks.namespace[task].body).parameters


def test_debug_may_come_between_config_and_its_job(repository):
    text = repository.run("cardrun", "config", "--debug", "cpu_unit").text

    assert re.search(r"^shards +default +1$", text, re.MULTILINE)


def test_debug_before_a_task_leaves_invokes_own_log_off(repository):
    text = output_of(repository, "cardrun --debug matrix")

    assert "tests/test_a.py" in text
    assert not re.search(r"^invoke\.", text, re.MULTILINE)


@pytest.mark.parametrize(("words", "env"), [("-- --debug", {}), ("", {"CARDRUN_DEBUG": 1})])
def test_a_session_shows_its_commands(repository, words, env):
    assert GIT_COMMAND.search(output_of(repository, f"{SESSION} {words}", **env))


@pytest.mark.parametrize(("words", "env"), [("-- --debug", {}), ("", {"CARDRUN_DEBUG": 1})])
def test_a_session_shows_the_traceback_behind_an_error(repository, words, env):
    text = output_of(repository, f"nox -s fetch {words}", **env)

    assert TRACEBACK in text
    assert "error: Give the archive" in text


def test_a_build_shows_the_projects_own_command(project):
    project.package('build = "exit 7"')

    text = output_of(project, "nox -s cpu_build -- --debug")

    assert re.search(r"^debug: \$ .*exit 7", text, re.MULTILINE)


@pytest.mark.parametrize("command", ["cardrun matrix", SESSION])
def test_no_command_shows_by_default(repository, command):
    assert "debug:" not in repository.run(*command.split()).text


@pytest.mark.parametrize("command", ["cardrun clean --days soon", "nox -s fetch"])
def test_no_traceback_shows_by_default(repository, command):
    text = output_of(repository, command)

    assert "error: " in text
    assert TRACEBACK not in text


@pytest.mark.parametrize(
    "command",
    ["cardrun --debug coverage-report --url", "nox -s fetch -- --debug --archive-url"],
)
def test_the_query_of_a_signed_url_never_shows(repository, web, command):
    url = web(lambda handler: handler.reply(403))

    text = output_of(repository, f"{command} {url}?X-Amz-Signature=secret123")

    assert TRACEBACK in text
    assert url in text
    assert "secret123" not in text
