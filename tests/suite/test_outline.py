import textwrap

import pytest

from cardrun.hardware.vendors import VENDORS
from cardrun.model.jobs import Backend
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.outline import read_outline

SOURCE = """
    import pytest, unittest
    from pytest import mark
    from elsewhere import Suite
    four = pytest.mark.cards(4)
    WHY = "no kernel"
    pytestmark = [mark.cards(2), pytest.mark.backends("cuda", "rocm")]

    def test_plain(): ...
    @pytest.mark.usefixtures("x")
    @four
    @pytest.mark.duration(5)
    async def test_alias(): ...
    @pytest.mark.cards(COMPUTED)
    def test_not_literal(): ...
    @pytest.mark.cards("4")
    def test_mistaken(): ...
    @pytest.fixture
    def test_data(): ...
    if True:
        pytestmark = pytest.mark.skip_backend("cuda")
        @pytest.mark.skip_backend("rocm", reason=WHY)
        def test_conditional(): ...

    class Base:
        @pytest.mark.cards(n=1)
        def test_inherited(self): ...
    @pytest.mark.duration(30)
    class TestChild(Base):
        pytestmark = pytest.mark.cards(8)
        def test_own(self): ...
    class Legacy(unittest.TestCase):
        def test_old(self): ...
    @four
    class TestImported(Suite):
        model = "x"
"""
OUTLINE = read_outline(textwrap.dedent(SOURCE).encode(), PytestSettings())


def test_the_closest_cards_marker_counts():
    assert {name: marks.cards for name, marks in OUTLINE.tests.items()} == {
        "test_plain": 2,
        "test_alias": 4,
        "test_not_literal": 2,
        "test_mistaken": 2,
        "test_conditional": 2,
        "TestChild::test_inherited": 1,
        "TestChild::test_own": 8,
        "Legacy::test_old": 2,
        "TestImported": 4,
    }


@pytest.mark.parametrize(
    ("name", "vendor", "reason"),
    [
        ("cuda", "cuda", None),
        ("rocm", "rocm", "no kernel"),
        ("xpu", "xpu", "only on cuda, rocm"),
        ("mi300", "rocm", "no kernel"),
    ],
)
def test_markers_know_a_backend_by_its_name_and_its_vendor(name, vendor, reason):
    backend = Backend(name, VENDORS[vendor])
    assert OUTLINE.tests["test_conditional"].skip_reason(backend) == reason


def test_a_malformed_marker_is_named():
    assert "needs a whole number" in OUTLINE.tests["test_mistaken"].mistake


def test_a_class_duration_counts_once_for_all_its_tests():
    assert OUTLINE.estimate(OUTLINE.tests) == 35
    assert OUTLINE.estimate(["test_plain"]) is None
