import pytest

from throwaway import USAGE

pytestmark = pytest.mark.slow

SETTINGS = """
unit = ["tests"]
timeout = 10
env = { A = "top", B = "top" }
indexes = ["https://user:secret@index.example/simple"]
[backends.xpu]
cards = [4]
env = { B = "xpu" }
[jobs.xpu_unit]
timeout = 20
"""


def rows(project, *args, **env):
    text = project.package(SETTINGS).run("cardrun", "config", *args, **env).text
    return {" ".join(line.split()) for line in text.splitlines()}


def test_each_value_comes_with_its_source(project):
    assert rows(project, "xpu_unit", CARDRUN_RETRIES=2) >= {
        "timeout jobs.xpu_unit 20",
        "retries CARDRUN_RETRIES 2",
        'env.A top level "top"',
        'env.B backends.xpu "xpu"',
        "cards backends.xpu [4]",
        "shards default 1",
        "coverage.fail-under default -",
    }


def test_a_password_in_a_url_is_not_shown(project):
    assert 'indexes top level ["https://index.example/simple"]' in rows(project, "xpu_unit")


def test_the_job_may_be_given_as_an_option(project):
    assert rows(project, "--job", "xpu_unit") == rows(project, "xpu_unit")


def test_a_value_from_the_command_line_says_so(project):
    assert "shards --set shards 3" in rows(project, "xpu_unit", "--set", "shards=3")


def test_without_a_job_defaults_are_left_out(project):
    shown = rows(project)

    assert "timeout top level 10" in shown
    assert "shards default 1" not in shown


def test_a_misspelt_job_gets_a_suggestion(project):
    ran = project.package(SETTINGS).run("cardrun", "config", "xpu_uni", code=USAGE)

    assert "Did you mean 'xpu_unit'?" in ran.text
