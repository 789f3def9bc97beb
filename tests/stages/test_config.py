import pytest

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
    text = project.run("cardrun", "config", *args, **env).text
    return {" ".join(line.split()) for line in text.splitlines()}


def test_each_value_comes_with_its_source(project):
    shown = rows(project.package(SETTINGS), "xpu_unit", CARDRUN_RETRIES=2)
    assert shown >= {
        "timeout jobs.xpu_unit 20",
        "retries CARDRUN_RETRIES 2",
        'env.A top level "top"',
        'env.B backends.xpu "xpu"',
        "cards backends.xpu [4]",
        "shards default 1",
        'indexes top level ["https://index.example/simple"]',
    }
    assert rows(project, "--job", "xpu_unit", CARDRUN_RETRIES=2) == shown
    assert {"shards --set shards 3", "coverage.fail-under default -"} <= rows(
        project, "xpu_unit", "--set", "shards=3"
    )
    everything = rows(project)
    assert "timeout top level 10" in everything and "shards default 1" not in everything
    assert "Did you mean 'xpu_unit'?" in project.run("cardrun", "config", "xpu_uni", code=2).text
