"""Which tests go to a suite's jobs."""

import pytest

from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.project import route_project

SETTINGS = """
unit = ["t", "t/night/quick"]
cases = ["t/c", "t/{cards}cards"]
backends.cuda.cards = [2, 8]
backends.rocm.cards = [2]
suites.nightly = { cases = ["t/night", "t/c/night", "outside"], backends = ["cuda"] }
suites.weekly = { cards = [4] }
"""


@pytest.mark.parametrize(
    ("backend", "folder", "markers", "expected"),
    [
        ("cuda", "t/night", "", [("cuda_nightly_2cards", 2, "run")]),
        ("cuda", "t/c/night", "cards(8)", [("cuda_nightly_8cards", 8, "run")]),
        ("cuda", "t/night/quick", "", [("cuda_unit", 1, "run")]),
        ("cuda", "t", "suite('nightly')", [("cuda_nightly_2cards", 1, "run")]),
        ("cuda", "t/8cards", "suite('nightly')", [("cuda_nightly_8cards", 8, "run")]),
        ("cuda", "t/night", "suite('weekly')", [("cuda_weekly_4cards", 4, "run")]),
        ("cuda", "t/c", "suite('weekly') cards(8)", [("cuda_weekly_4cards", None, "skip")]),
        ("cuda", "t", "suite('nighty')", [("cuda_unit", 1, "fail")]),
        ("rocm", "t", "suite('nightly')", [("rocm_unit", None, "skip")]),
        ("rocm", "t/night", "", [("rocm_unit", None, "skip")]),
        ("rocm", "outside", "", []),
    ],
)
def test_which_suite_runs_a_test(project, backend, folder, markers, expected):
    file = f"{folder}/test_a.py"
    decorators = "".join(f"@pytest.mark.{marker}\n" for marker in markers.split())
    project.write({"cardrun.toml": SETTINGS, file: f"{decorators}def test_a(): ..."})
    pipeline = job_graph(load_settings(project.root, {}))[backend]

    pieces = route_project(pipeline, Outlines(project.root), [file])

    routes = [
        (piece.job, piece.demand and piece.demand.cards, piece.tests["test_a"].action)
        for piece in pieces
        if "test_a" in piece.tests
    ]
    assert routes == expected


@pytest.mark.parametrize(
    "source",
    [
        "class TestA(Imported):\n    @pytest.mark.suite('nightly')\n    def test_a(self): ...",
        "@pytest.mark.suite('nightly')\ndef test_a(): ...\nfor name in NAMES: make_test(name)",
    ],
    ids=["inherited", "generated"],
)
def test_tests_that_only_an_import_shows_stay_out_of_a_neighbours_suite(project, source):
    project.write({"cardrun.toml": SETTINGS, "t/c/test_a.py": source})
    pipeline = job_graph(load_settings(project.root, {}))["cuda"]

    ordinary, nightly = route_project(pipeline, Outlines(project.root), ["t/c/test_a.py"])

    assert (ordinary.job, nightly.job) == ("cuda_2cards", "cuda_nightly_2cards")
    assert all(ordinary.decisions[scope].runs for scope in ordinary.outline.scopes)
    assert not any(nightly.decisions[scope].runs for scope in nightly.outline.scopes)
