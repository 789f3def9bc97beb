"""Routing without imports, against what `pytest --collect-only` finds in generated files."""

import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.suite.discover.outline import enclosing_names
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.project import route_project

pytestmark = pytest.mark.slow

FILES = 400
SETTINGS = 'cases = ["tests"]\ncase-cards = 1\nbackends.cuda.cards = [1, 2, 4]'
HELPERS = """
    import unittest
    class OpCase(unittest.TestCase): pass
    class GemmChecks(unittest.TestCase):
        def test_imported_class(self): pass
    class Mixin:
        def test_inherited(self): pass
    def test_imported(): pass
    def generate(namespace):
        namespace["test_generated"] = lambda: None
    def expand(cls):
        cls.test_expanded = lambda self: None
        return cls
    def make_case():
        return type("Made", (unittest.TestCase,), {"test_made": lambda self: None})
"""
CONFTEST = """
    import json, pytest
    from cardrun.guest.plugin import marked_cards, skip_reason

    def pytest_generate_tests(metafunc):
        if "size" in metafunc.fixturenames:
            metafunc.parametrize("size", [1, 2])

    def pytest_collection_finish(session):
        items = [
            [item.nodeid, marked_cards(item), skip_reason(item, "cuda", ["cuda"])]
            for item in session.items
        ]
        with open("collected.json", "w") as file:
            json.dump(items, file)
"""

MARKERS = [
    *(f"pytest.mark.cards({cards})" for cards in (1, 2, 4)),
    'pytest.mark.backends("xpu")',
    'pytest.mark.backends("xpu")',
    'pytest.mark.skip_backend("cuda")',
    'pytest.mark.backends("cuda", "xpu")',
]
# {m} is a decorator or nothing, {v} a marker, and {n} a number that no other statement has.
VISIBLE = [
    "{m}def test_{n}(): pass",
    "{m}def test_{n}(size): pass",
    "if True:\n    def test_{n}(): pass",
    "{m}class Test{n}:\n    def test_a(self): pass",
    "{m}class Test{n}:\n    pytestmark = {v}\n    def test_a(self): pass",
    "{m}class Test{n}:\n    class TestInner:\n        def test_a(self): pass",
    "{m}class Base{n}:\n    def test_a(self): pass\n@{v}\nclass Test{n}(Base{n}): pass",
    "class A{n}:\n    def test_a(self): pass\nclass B{n}(A{n}): pass\n"
    "class C{n}(A{n}):\n    @{v}\n    def test_a(self): pass\n{m}class Test{n}(B{n}, C{n}): pass",
    "import unittest\n{m}class Case{n}(unittest.TestCase):\n    def test_a(self): pass",
    "from helpers import OpCase\n{m}class Gemm{n}(OpCase):\n    def test_a(self): pass",
    "marker{n} = {v}\n@marker{n}\ndef test_{n}(): pass",
    "pytestmark = {v}",
]
HIDDEN = [
    "from helpers import GemmChecks",
    "from helpers import test_imported",
    "from helpers import *",
    "import helpers\nclass Test{n}(helpers.Mixin): pass",
    "import helpers\nclass Ops{n}(helpers.GemmChecks): pass",
    "import helpers\nhelpers.generate(globals())",
    "import helpers\n@helpers.expand\nclass Test{n}: pass",
    "import helpers\nMade{n} = helpers.make_case()",
    "test_{n} = lambda: None",
    "for name in 'ab':\n    globals()['test_{n}' + name] = lambda: None",
    "class Test{n}: pass\nsetattr(Test{n}, 'test_set', lambda self: None)",
]

markers = st.sampled_from(MARKERS)
statements = st.tuples(st.sampled_from(VISIBLE * 2 + HIDDEN), st.none() | markers, markers)


def source(parts):
    lines = ["import pytest"]
    for number, (template, decorator, marker) in enumerate(parts):
        lines.append(template.format(m=f"@{decorator}\n" if decorator else "", v=marker, n=number))
    return "\n".join(lines) + "\n"


def generated_sources():
    """One pytest process collects all examples, since a process for each would take minutes."""
    sources = []

    @settings(
        max_examples=FILES,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(statements, min_size=1, max_size=3))
    def keep(parts):
        sources.append(source(parts))

    keep()
    return sources


@pytest.fixture(scope="module")
def collected(new_project):
    """For each test that pytest finds: its file's source, its markers, and where it is routed."""
    project = new_project()
    files = {f"tests/test_{number}.py": text for number, text in enumerate(generated_sources())}
    support = {"tests/helpers.py": HELPERS, "conftest.py": CONFTEST, "pytest.ini": ""}
    project.write(files | support | {"cardrun.toml": SETTINGS})

    command = [sys.executable, "-m", "pytest", "--collect-only", "-q"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]

    pipeline = job_graph(load_settings(project.root, {}))["cuda"]
    pieces = route_project(pipeline, Outlines(project.root), list(files))

    tests = []
    for test_id, cards, skip in json.loads(project.read("collected.json")):
        file, _, name = test_id.partition("[")[0].partition("::")
        routes = []
        for piece in (piece for piece in pieces if piece.file == file):
            closest = [scope for scope in enclosing_names(name) if scope in piece.decisions][-1]
            routes.append((piece, piece.decisions[closest], closest == name))
        tests.append((f"{test_id} in\n{files[file]}", cards, skip, routes))
    return tests


def test_the_examples_cover_skipped_and_hidden_tests(collected):
    skipped = [description for description, _, skip, _ in collected if skip]
    searched = []
    for description, _, _, routes in collected:
        searched += [description for _, decision, _ in routes if decision.action == "search"]

    assert len(skipped) >= 50
    assert len(searched) >= 10


def test_every_test_that_pytest_would_run_is_in_exactly_one_process(collected):
    for description, _, skip, routes in collected:
        if not skip:
            running = [piece for piece, decision, _ in routes if piece.runs and decision.runs]
            assert len(running) == 1, description


def test_a_visible_test_is_routed_by_the_markers_that_pytest_sees(collected):
    for description, cards, skip, routes in collected:
        for piece, decision, is_visible in routes:
            if is_visible and decision.action != "other":
                assert (decision.action == "skip") == bool(skip), description
                assert piece.demand.cards == (cards or 1), description
