import codecs

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import find_root, load_settings
from cardrun.model.jobs import job_graph
from cardrun.services.detect import detect_run

LAYERS = """
timeout = 1
retries = 1
unit = ["tests/{backend}"]
env = { A = "top", B = "top" }
[backends.xpu]
cards = [8, 4]
timeout = 2
env = { B = "backend" }
[jobs.xpu_8cards]
timeout = 3
env = { C = "job" }
"""


def test_the_later_layer_wins_and_env_merges(project):
    project.write({"cardrun.toml": LAYERS})
    four, eight = job_graph(load_settings(project.root, {}))["xpu"].cases
    assert (four.settings.timeout, eight.settings.timeout) == (2, 3)
    assert eight.settings.env == {"A": "top", "B": "backend", "C": "job"}

    environ = {"CARDRUN_TIMEOUT": "4", "CARDRUN_RETRIES": "4", "CARDRUN_PYTHON": "3.10"}
    pipeline = job_graph(load_settings(project.root, environ, ["retries=5"]))["xpu"]
    settings = pipeline.cases[1].settings
    assert (settings.timeout, settings.retries, settings.python) == (4, 5, "3.10")
    assert pipeline.unit.paths == ("tests/xpu",)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_byte_order_marks_and_line_ends_change_nothing(project, encode):
    text = f'build = """a\nb"""{LAYERS}'
    clean = load_settings(project.write({"cardrun.toml": text.encode()}).root, {})
    assert load_settings(project.write({"cardrun.toml": encode(text)}).root, {}) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case_cards = 1", "tool.cardrun.case_cards is an unknown key. Did you mean 'case-cards'"),
        ("cards = [4]", "It belongs in a backend's table"),
        ('unit = "tests"', 'unit must be a list in .brackets., not "tests"'),
        ('unit = ["../tests"]', "inside the project"),
        ('cases = ["t/{card}"]', "Did you mean 'cards'"),
        ("timeout = 0", "timeout must be a number of seconds above 0"),
        ("retries = true", "retries must be a whole number"),
        ("env = { A = 1 }", "env must be a table of strings"),
        ("backends = 3", "backends must be a table"),
        ("backends.xpu.cards = [0]", "backends.xpu.cards must be a list in which each item is"),
        ("backends.cdua = {}", "unknown backend. Did you mean 'cuda'"),
        ("backends.xpu.cards = [4]\njobs.xpu_4card = {}", "unknown job. Did you mean 'xpu_4cards'"),
        ("coverage.diff-fail-under = 101", "from 0 to 100"),
        ('project = "nowhere"', "is not a folder"),
        ("unit = [", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(project, text, message):
    project.write({"pyproject.toml": f"[tool.cardrun]\n{text}"})
    with pytest.raises(UsageError, match=rf"pyproject\.toml.*{message}"):
        job_graph(load_settings(project.root, {}))


def test_a_wrong_variable_is_named(project):
    with pytest.raises(UsageError, match="CARDRUN_SIMULATE must be a whole number"):
        load_settings(project.root, {"CARDRUN_SIMULATE": "yes"})


def test_two_settings_files_are_refused(project):
    project.write({"pyproject.toml": "[tool.cardrun]", "cardrun.toml": ""})
    with pytest.raises(UsageError, match="Keep one"):
        load_settings(project.root, {})


def test_settings_are_found_above_but_not_beyond_the_repository(project):
    project.write({"cardrun.toml": "", "a/b/x": "", "other/.git/x": ""})
    assert find_root(project.root / "a/b") == project.root
    assert find_root(project.root / "other") == project.root / "other"


def test_the_host_knows_its_run_and_its_pull_request():
    azure = {
        "TF_BUILD": "True",
        "BUILD_BUILDID": "7",
        "SYSTEM_PULLREQUEST_TARGETBRANCH": "refs/heads/dev",
    }
    host = detect_run(azure)
    assert (host.service.name, host.id, host.target) == ("azure", "7", "dev")
    assert detect_run(azure | {"CARDRUN_RUN": "mine"}).id == "mine"
    assert detect_run({"GITHUB_BASE_REF": ""}).target is None
