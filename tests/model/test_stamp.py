from cardrun.model.stamp import Stamp


def test_a_change_is_named_and_no_value_is_stored():
    earlier = Stamp({"variables": {"TOKEN": "hunter2", "GONE": "1", "SAME": "1"}}).record
    current = Stamp({"variables": {"TOKEN": "other", "SAME": "1"}})

    assert current.changes_since(earlier) == "variables (GONE, TOKEN)"
    assert len(earlier.hashes["variables"]["TOKEN"]) == 4
