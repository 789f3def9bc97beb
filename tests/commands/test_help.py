"""The help of the `cardrun` command speaks of cardrun's options, and invoke's flags still work."""

import re

import pytest
from invoke.context import Context as Invocation

from cardrun import __version__, tasks

pytestmark = pytest.mark.slow

TASK_NAMES = sorted(tasks.namespace.task_names)
INVOKES_WORDS = re.compile(r"sudo|pty\b|--echo|core-opts|Core options|Docstring")


@pytest.mark.parametrize("words", [["--help"], ["-h"], []])
def test_the_help_shows_the_tasks_and_our_options(project, words):
    text = project.run("cardrun", *words).text

    first_words = {line.split()[0] for line in text.splitlines() if line.strip()}
    assert first_words >= {*TASK_NAMES, "--debug"}
    assert not INVOKES_WORDS.search(text)


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_tasks_help_shows_its_description_and_its_options(project, task):
    text = project.run("cardrun", task, "--help").text

    assert text.startswith(f"Usage: cardrun {task} ")
    assert tasks.namespace[task].__doc__ in text
    assert "--debug" in text
    assert not INVOKES_WORDS.search(text)


@pytest.mark.parametrize("words", ["--help workflow", "workflow -h", "workflow github --help"])
def test_a_tasks_help_shows_which_arguments_take_values(project, words):
    text = project.run("cardrun", *words.split()).text

    assert "Usage: cardrun workflow SERVICE [options]" in text
    assert re.search(r"--backend VALUE +Only this backend", text)
    assert re.search(r"--check +Write nothing", text)


@pytest.mark.parametrize("flag", ["--list", "-l"])
def test_list_names_the_tasks(project, flag):
    text = project.run("cardrun", flag).text

    assert set(TASK_NAMES) <= set(text.split())


@pytest.mark.parametrize("flag", ["--version", "-V"])
def test_version(project, flag):
    assert project.run("cardrun", flag).text == f"cardrun {__version__}\n"


def test_a_projects_own_task_can_call_ours_with_positional_arguments(project, monkeypatch, capsys):
    project.package("simulate = 2\n[backends.xpu]")
    monkeypatch.chdir(project.root)

    tasks.cards(Invocation(), "xpu", True)

    assert '"simulated": true' in capsys.readouterr().out
