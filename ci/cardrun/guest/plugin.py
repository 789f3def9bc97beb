"""The markers and fixtures. Plain pytest loads this too, through the package's entry point."""

import functools
import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from .protocol import MARKER_NAMES_VARIABLE, TEAM_VARIABLE
from .shared.marker_names import MARKERS, claimed_names
from .testing import shapes

if TYPE_CHECKING:
    from .nodes.fixture import Node
    from .testing.servers import Servers


_claimed_names = functools.cache(claimed_names)
# Only other nodes need these. To read them all would keep a pass from being reused.
_FIRST_VARIABLES = dict(os.environ) if TEAM_VARIABLE in os.environ else {}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", f"{name}{description} (cardrun)")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if any(mark.name == "shapes" for mark in _marks(metafunc.definition)):
        shapes.parametrize(metafunc)


def pytest_runtest_setup(item: pytest.Item) -> None:
    backend = os.environ.get("CARDRUN_BACKEND")
    if not backend:
        return

    vendor = os.environ.get("CARDRUN_VENDOR", backend)
    other_names = os.environ.get(MARKER_NAMES_VARIABLE, "").split()
    reason = skip_reason(item, backend, {backend, vendor, *other_names})
    if reason:
        pytest.skip(reason)


def skip_reason(item: pytest.Item, backend: str, marker_names: Collection[str]) -> str | None:
    """Why the test's markers keep it off a backend, which they know by `marker_names`."""
    marks = _marks(item)
    for mark in marks:
        if mark.name == "skip_backend" and any(name in mark.args for name in marker_names):
            return str(mark.kwargs.get("reason") or f"skipped on {backend}")

    for mark in marks:
        if mark.name == "backends" and not any(name in mark.args for name in marker_names):
            return "only on " + ", ".join(str(name) for name in mark.args)

    return None


def _marks(item: pytest.Item) -> list[pytest.Mark]:
    """cardrun's markers on a test. `iter_markers` would be slow under coverage.py's tracer."""
    marks = []
    node: Any = item
    while node is not None:
        for mark in node.own_markers:
            if mark.name in MARKERS:
                marks.append(mark)
        node = node.parent

    if not marks:
        return marks
    claimed = _claimed_names(tuple(item.config.getini("markers")))
    return [mark for mark in marks if mark.name not in claimed]


def marked_cards(item: pytest.Item) -> object:
    """The argument of the test's closest `cards` marker, unchecked. None if it has none."""
    return marker_argument(item, "cards")


def marker_argument(item: pytest.Item, name: str) -> object:
    for mark in _marks(item):
        if mark.name == name:
            arguments = [*mark.args, *mark.kwargs.values()]
            return arguments[0] if arguments else None
    return None


@pytest.fixture
def cards(request: pytest.FixtureRequest) -> list[int]:
    """The host's indices of this test's cards. Outside a job: as many as it asks for, from 0."""
    return _cards(request)


def _cards(request: pytest.FixtureRequest) -> list[int]:
    leased = os.environ.get("CARDRUN_CARDS")
    if leased is not None:
        return [int(index) for index in leased.split(",") if index]

    count = marked_cards(request.node)
    return list(range(count)) if isinstance(count, int) else [0]


@pytest.fixture
def port() -> int:
    """A free port from this process's leased range."""
    from .testing.servers import free_port

    return free_port()


@pytest.fixture
def serve(request: pytest.FixtureRequest, port: int) -> Iterator["Servers"]:
    """Start a server and wait for its health. The first gets `port`. All stop after the test."""
    from .testing.servers import servers_for

    with servers_for(request, first_port=port) as servers:
        yield servers


@pytest.fixture(scope="module")
def serve_module(request: pytest.FixtureRequest) -> Iterator["Servers"]:
    """Like `serve`, for a server that all tests of a file share."""
    from .testing.servers import servers_for

    with servers_for(request) as servers:
        yield servers


@pytest.fixture
def nodes(request: pytest.FixtureRequest) -> Iterator[list["Node"]]:
    """The test's nodes, by rank. Their servers stop after the test."""
    yield from _open_nodes(request)


@pytest.fixture(scope="module")
def nodes_module(request: pytest.FixtureRequest) -> Iterator[list["Node"]]:
    """Like `nodes`, for servers that all tests of a file share."""
    yield from _open_nodes(request)


def _open_nodes(request: pytest.FixtureRequest) -> Iterator[list["Node"]]:
    from .nodes.fixture import open_nodes

    tests = [item for item in request.session.items if request.node in item.listchain()]
    counts = [marker_argument(test, "nodes") for test in tests]
    count = max((count for count in counts if isinstance(count, int)), default=1)
    with open_nodes(request, count, _cards(request), _FIRST_VARIABLES) as nodes:
        yield nodes
