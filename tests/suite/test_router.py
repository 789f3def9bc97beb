"""A project's router: what it gets to see, and what its answers do."""

import textwrap

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.outline import read_outline
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.project import route_project

SETTINGS = """
router = "routing.py"
unit = ["t"]
cases = ["t/c"]
case-cards = 1
backends.cuda.cards = [1, 4]
suites.nightly = {}
"""
# It returns the keywords of the nearest call of `wants`.
ROUTER = """
def route(test):
    for call in test.calls:
        if call.name == "wants":
            return call.kwargs
"""


def calls_of(source, test):
    outline = read_outline(textwrap.dedent(source).encode(), PytestSettings())
    return [(call.name, call.args, call.kwargs) for call in outline.calls_around(test)]


def pieces_of(project, source, *, file="t/c/test_a.py", router=ROUTER, settings=SETTINGS):
    project.write({"cardrun.toml": settings, "routing.py": router, file: source})
    pipeline = job_graph(load_settings(project.root, {}))["cuda"]
    return route_project(pipeline, Outlines(project.root), [file], "routing.py")


def routes_of(pieces):
    return {
        test: (piece.job, piece.demand and piece.demand.cards, decision.action)
        for piece in pieces
        for test, decision in piece.tests.items()
    }


def test_calls_come_nearest_first():
    source = """
        register(est_time=97)
        pytestmark = [pytest.mark.slow, pytest.mark.gpus(2)]
        helper = not_a_statement()
        if __name__ == "__main__":
            main()

        @on_class
        class TestA:
            @far.away(COUNT, kind=[1, "a"])
            @near(inner(1))
            def test_a(self): ...
    """
    assert calls_of(source, "TestA::test_a") == [
        ("near", (...,), {}),
        ("inner", (1,), {}),
        ("away", (...,), {"kind": [1, "a"]}),
        ("on_class", (), {}),
        ("slow", (), {}),
        ("gpus", (2,), {}),
        ("register", (), {"est_time": 97}),
    ]


def test_markers_of_parameters_are_found_also_in_a_variable():
    source = """
        CASES = [pytest.param(1, marks=pytest.mark.two), pytest.param(2, marks=gpus(n=4)), CASES]
        @pytest.mark.parametrize("x", CASES)
        def test_a(x): ...
    """
    names = [name for name, _, _ in calls_of(source, "test_a")]
    assert names == ["parametrize", "param", "two", "param", "gpus"]


@pytest.mark.parametrize(
    ("decorators", "file", "expected"),
    [
        ("", "t/c/test_a.py", ("cuda_1card", 1, "run")),
        ("@wants(cards=2)", "t/c/test_a.py", ("cuda_4cards", 2, "run")),
        ("@wants(cards=2)", "t/test_a.py", ("cuda_4cards", 2, "run")),
        ("@wants(cards=1, memory=20)", "t/test_a.py", ("cuda_unit", 1, "run")),
        ("@wants(cards=8)", "t/c/test_a.py", ("cuda_4cards", None, "skip")),
        ("@wants(skip='flaky')", "t/c/test_a.py", ("cuda_1card", 1, "skip")),
        ("@wants(skip=None)", "t/c/test_a.py", ("cuda_1card", 1, "run")),
        ("@wants(suite='nightly', cards=4)", "t/test_a.py", ("cuda_nightly_4cards", 4, "run")),
        ("@wants(cards=4)\n@pytest.mark.cards(1)", "t/c/test_a.py", ("cuda_1card", 1, "run")),
    ],
)
def test_an_answer_decides_the_job(project, decorators, file, expected):
    pieces = pieces_of(project, f"{decorators}\ndef test_a(): ...", file=file)

    assert routes_of(pieces)["test_a"] == expected


def test_a_routed_unit_test_that_no_case_job_can_take_fails(project):
    settings = 'router = "routing.py"\nunit = ["t"]\nbackends.cuda = {}'
    source = "@wants(cards=2)\ndef test_a(): ..."

    pieces = pieces_of(project, source, file="t/test_a.py", settings=settings)

    assert routes_of(pieces)["test_a"] == ("cuda_unit", 1, "fail")


def test_a_file_that_the_router_skips_whole_is_not_imported(project):
    source = "wants(skip='not registered')\nclass TestA(Imported):\n    def test_a(self): ..."

    assert not any(piece.runs for piece in pieces_of(project, source))


def test_a_duration_of_the_file_counts_once(project):
    source = """
        wants(duration=97)
        def test_a(): ...
        def test_b(): ...
        @wants(duration=3)
        def test_c(): ...
    """
    assert [piece.estimate for piece in pieces_of(project, source)] == [100]


def test_a_router_may_rely_on_a_tests_name(project):
    router = "def route(test):\n    return {'cards': int(test.name.split('_')[1])}"

    pieces = pieces_of(project, "def test_2(): ...", router=router)

    assert routes_of(pieces) == {"test_2": ("cuda_4cards", 2, "run")}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "failed for t/c/test_a.py::test_a: ZeroDivisionError"),
        ("raise SystemExit(0)", "failed for t/c/test_a.py::test_a: SystemExit"),
        ("return 2", "returned 2 for t/c/test_a.py::test_a. It must return None or a dict"),
        ("return {'card': 2}", "returned .* Did you mean 'cards'"),
        ("return {'cards': '2'}", "returned .* must be a whole number"),
        ("return {'cards': ...}", "returned .* not literal"),
        ("return {'suite': 'nighty'}", "returned .* Did you mean 'nightly'"),
        ("return {'skip': True}", "returned .* must be a string"),
        ("return (", "failed: SyntaxError"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_test(project, body, message):
    with pytest.raises(UsageError, match=f"routing.py, line 2, {message}"):
        pieces_of(project, "def test_a(): ...", router=f"def route(test):\n    {body}\n")


def test_a_router_without_its_function_is_refused(project):
    with pytest.raises(UsageError, match="must define the function route"):
        pieces_of(project, "def test_a(): ...", router="def rout(test): ...")


def test_a_router_opens_files_from_the_top_of_the_source(project):
    router = "def route(test):\n    with open(test.file) as file:\n        return {'cards': int(file.read()[-1])}"

    pieces = pieces_of(project, "def test_a(): return 4", router=router)

    assert routes_of(pieces) == {"test_a": ("cuda_4cards", 4, "run")}
