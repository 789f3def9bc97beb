import random

import pytest

from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.project import route_project


def source(*card_counts):
    """A file with one test for piece count. None leaves its test unmarked."""
    lines = []
    for number, cards in enumerate(card_counts):
        if cards:
            lines.append(f"@pytest.mark.cards({cards})")
        lines.append(f"def test_{number}(): ...")
    return "\n".join(lines)


def routed(project, settings, files):
    project.write({"cardrun.toml": settings} | files)
    pipeline = job_graph(load_settings(project.root, {}))["xpu"]
    return route_project(pipeline, Outlines(project.root), list(files))


JOBS = 'unit = ["t"]\ncases = ["t/c", "t/{backend}/{cards}cards"]\nbackends.xpu.cards = [4, 8]\n'


@pytest.mark.parametrize(
    ("more", "folder", "cards", "expected"),
    [
        ("", "t", None, [("xpu_unit", 1, "run")]),
        ("", "t", 2, [("xpu_unit", 1, "fail")]),
        ("", "t/c", None, [("xpu_4cards", 4, "run")]),
        ("", "t/c", 1, [("xpu_4cards", 1, "run")]),
        ("", "t/c", 5, [("xpu_8cards", 8, "run")]),
        ("", "t/c", 9, [("xpu_8cards", None, "skip")]),
        ("case-cards = 2", "t/c", None, [("xpu_4cards", 2, "run")]),
        ("case-cards = 8", "t/c", None, [("xpu_8cards", 8, "run")]),
        ("", "t/xpu/8cards", None, [("xpu_8cards", 8, "run")]),
        ("", "t/xpu/8cards", 2, [("xpu_8cards", 2, "run")]),
        ("", "t/xpu/4cards", 8, [("xpu_4cards", 4, "fail")]),
        ("", "t/xpu/2cards", None, [("xpu_8cards", None, "skip")]),
        ("", "t/cuda/4cards", None, []),
    ],
)
def test_which_test_runs_where(project, more, folder, cards, expected):
    pieces = routed(project, JOBS + more, {f"{folder}/test_a.py": source(cards)})

    routes = []
    for piece in filter(lambda piece: "test_0" in piece.tests, pieces):
        given = piece.demand.cards if piece.demand else None
        routes.append((piece.job, given, piece.tests["test_0"].action))
    assert routes == expected


@pytest.mark.parametrize("seed", range(30))
def test_every_test_is_in_one_piece_and_so_is_one_that_shows_only_at_run_time(project, seed):
    rng = random.Random(seed)
    cards = [rng.choice([None, 1, 2, 3, 4, 8, 16]) for _ in range(rng.randint(1, 6))]
    pieces = routed(
        project, f"{JOBS}case-cards = {rng.choice([1, 4, 8])}", {"t/c/test_a.py": source(*cards)}
    )
    for name in ["", *(f"test_{i}" for i in range(len(cards)))]:
        owners = [piece for piece in pieces if piece.decisions[name].action != "other"]
        assert len(owners) == 1 or (not name and set(cards) == {16})
        assert name or all(piece.runs for piece in owners)


@pytest.mark.parametrize(("start", "runs"), [("@", True), ("pytestmark = ", False)])
def test_a_file_is_imported_unless_it_is_skipped_as_a_whole(project, start, runs):
    text = f"{start}pytest.mark.skip_backend('xpu')\ndef test_own(): ..."
    assert any(piece.runs for piece in routed(project, JOBS, {"t/c/test_a.py": text})) == runs


@pytest.mark.parametrize(
    ("more", "folder", "markers", "expected"),
    [
        ("", "t/c", ["memory(20)"], ("xpu_4cards", 1, 20, "run")),
        ("case-cards = 8", "t/c", ["memory(0.5)"], ("xpu_4cards", 1, 0.5, "run")),
        ("", "t/xpu/8cards", ["memory(20)"], ("xpu_8cards", 1, 20, "run")),
        ("", "t/c", ["memory(20)", "cards(2)"], ("xpu_4cards", 2, None, "run")),
        ("", "t/c", ["memory(0)"], ("xpu_4cards", 4, None, "fail")),
        ("", "t/c", ["memory('20G')"], ("xpu_4cards", 4, None, "fail")),
        ("", "t", ["memory(20)"], ("xpu_unit", 1, None, "run")),
        ("", "t/c", ["cards(0)"], ("xpu_4cards", 0, None, "run")),
        ("", "t/c", ["cards(-1)"], ("xpu_4cards", 4, None, "fail")),
        ("", "t/xpu/8cards", ["cards(0)"], ("xpu_8cards", 0, None, "run")),
        ("", "t", ["cards(0)"], ("xpu_unit", 0, None, "run")),
        ("unit-cards = 0", "t", [], ("xpu_unit", 0, None, "run")),
        ("unit-cards = 0", "t", ["cards(1)"], ("xpu_unit", 0, None, "fail")),
        ("unit-cards = 0", "t", ["memory(1)"], ("xpu_unit", 0, None, "fail")),
    ],
)
def test_tests_that_need_less_than_a_card(project, more, folder, markers, expected):
    text = "".join(f"@pytest.mark.{marker}\n" for marker in markers) + "def test_0(): ..."
    (piece,) = routed(project, JOBS + more, {f"{folder}/test_a.py": text})

    demand = piece.demand
    assert (piece.job, demand.cards, demand.memory_gib, piece.tests["test_0"].action) == expected


def test_each_demand_of_a_file_has_a_name_of_its_own(project):
    markers = ["cards(0)", "cards(1)", "cards(16)", "memory(1)", "memory(2)"]
    text = "\n".join(f"@pytest.mark.{m}\ndef test_{n}(): ..." for n, m in enumerate(markers))

    assert len({piece.name for piece in routed(project, JOBS, {"t/c/test_a.py": text})}) == 5


@pytest.mark.parametrize(
    ("marker", "more", "expected"),
    [
        ("cards(0)", "from other import test_1", (4, "run")),
        ("cards(0)", "globals()[NAME] = f", (0, "fail")),
        ("memory(1)", "globals()[NAME] = f", (1, "fail")),
    ],
)
def test_an_unmarked_test_that_only_an_import_shows_runs_only_on_whole_cards(
    project, marker, more, expected
):
    text = f"@pytest.mark.{marker}\ndef test_0(): ...\n{more}"
    pieces = routed(project, JOBS, {"t/c/test_a.py": text})

    (owner,) = [piece for piece in pieces if piece.decisions[""].action != "other"]
    action = owner.decisions[""].action.replace("search", "run")
    assert (owner.demand.cards, action) == expected
