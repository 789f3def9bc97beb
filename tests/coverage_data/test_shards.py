import pytest

from cardrun.coverage_data.merge import Input
from cardrun.coverage_data.shards import missing_shards, shard_faults
from cardrun.model.results import JobResult, Shard


def shard(index, count, pieces, passed=1):
    record = Shard(index, count, list(pieces), list("abc"))
    result = JobResult("job", "cpu", "passed", False, [], {"passed": passed}, shard=record)
    return Input(result.name, "ok", result=result)


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ([shard(1, 2, "ab"), shard(2, 2, "bc")], "overlap: more than one ran b"),
        ([shard(1, 2, "a"), shard(2, 2, "c")], "gap: none ran b"),
        ([shard(1, 2, "ab"), shard(2, 3, "c")], "disagree"),
        ([shard(1, 2, "abc", 0), shard(2, 2, "", 0)], "No shard of job collected a test"),
    ],
)
def test_shards_that_do_not_add_up_are_a_fault(inputs, fault):
    (found,) = shard_faults(inputs)
    assert fault in found


def test_a_shard_that_never_reported_is_absent_and_no_gap():
    inputs = [shard(1, 3, "a"), shard(3, 3, "c")]
    assert [(each.name, each.status) for each in missing_shards(inputs)] == [("job.2of3", "absent")]
    assert list(shard_faults(inputs)) == []
