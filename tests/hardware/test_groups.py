import pytest

from cardrun.hardware.groups import Groups


@pytest.mark.parametrize(
    ("groups", "count", "free", "expected"),
    [
        (Groups(aligned=True), 4, range(1, 8), (4, 5, 6, 7)),
        (Groups(aligned=True), 3, range(8), (0, 1, 2, 3)),
        (Groups(aligned=True), 4, range(2, 6), None),
        (Groups(aligned=True), 1, [0, 1, 2, 3, 6], (6,)),
        (Groups(), 4, range(2, 6), (2, 3, 4, 5)),
        (Groups(listed=((0, 2), (1, 3))), 2, [0, 1, 3], (1, 3)),
        (Groups(listed=((0, 2), (1, 3))), 3, range(8), (0, 1, 2, 3)),
        (Groups(listed=((0, 2), (1, 3))), 2, [0, 1], None),
    ],
)
def test_only_allowed_groups_are_picked(groups, count, free, expected):
    assert groups.pick(count, free) == expected
