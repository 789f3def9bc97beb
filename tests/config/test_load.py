import codecs

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import find_root, load_settings
from cardrun.model.jobs import job_graph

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


def xpu_pipeline(project, environ=None, assignments=()):
    project.write({"cardrun.toml": LAYERS})
    return job_graph(load_settings(project.root, environ or {}, assignments))["xpu"]


def test_the_later_layer_wins(project):
    four_cards, eight_cards = xpu_pipeline(project).cases

    assert four_cards.settings.timeout == 2
    assert eight_cards.settings.timeout == 3


def test_the_layers_of_env_merge(project):
    _, eight_cards = xpu_pipeline(project).cases

    assert eight_cards.settings.env == {"A": "top", "B": "backend", "C": "job"}


def test_a_variable_wins_over_the_file_and_set_wins_over_a_variable(project):
    environ = {"CARDRUN_TIMEOUT": "4", "CARDRUN_RETRIES": "4"}
    _, eight_cards = xpu_pipeline(project, environ, ["retries=5"]).cases

    assert eight_cards.settings.timeout == 4
    assert eight_cards.settings.retries == 5


def test_a_variable_for_a_text_setting_stays_text(project):
    _, eight_cards = xpu_pipeline(project, {"CARDRUN_PYTHON": "3.10"}).cases

    assert eight_cards.settings.python == "3.10"


def test_the_backends_name_expands_in_a_path(project):
    assert xpu_pipeline(project).unit.paths == ("tests/xpu",)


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
    project.write({"cardrun.toml": text.encode()})
    expected = load_settings(project.root, {})

    project.write({"cardrun.toml": encode(text)})

    assert load_settings(project.root, {}) == expected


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
