import pytest

from cardrun.suite.schedule.bad_cards import CardHealth
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Demand


def health_after(story):
    """In a story, "a-1" says that the file a failed on card 1, and "a+01" that it passed on two."""
    health = CardHealth()
    for name, sign, *cards in story.split():
        add = health.add_pass if sign == "+" else health.add_failure
        add(Batch(name, Demand(len(cards)), 1), tuple(map(int, cards)))
    return health


@pytest.mark.parametrize(
    ("story", "bad"),
    [
        ("a-1 a+0", {1}),
        ("a-23 a+01", {2, 3}),
        ("a-23 b+2 a+01", {3}),
        ("a-1 a-0", set()),
        ("a-1 a+1", set()),
        ("a-0 a-1 a+0", set()),
        ("a-1 a+0 b+1", set()),
        ("b+1 a-1 a+0", set()),
        ("c+1 a-1 b-1 a+0 b+0", {1}),
        ("a-1 x+1 b-1 y+1 c-1 z+1 a+0 b+0 c+0", {1}),
        ("a-1 x+1 b-1 y+1 c-1 d-0 d+1 a+0 b+0 c+0", set()),
    ],
)
def test_which_cards_are_bad(story, bad):
    assert health_after(story).bad_cards() == bad


def test_a_bad_card_is_named_with_what_failed_there():
    (warning,) = health_after("a-1 b-1 a+0 b+0").warnings()

    assert warning.startswith("a, b failed on card 1 ")


@pytest.mark.parametrize(
    ("story", "is_named"),
    [("a-1 b-1 c+0", True), ("a-1 c+0", False), ("a-1 b-1", False), ("a-1 b-1 c+1", False)],
)
def test_without_retries_a_card_with_every_failure_is_named(story, is_named):
    assert ("card 1" in " ".join(health_after(story).warnings())) == is_named
