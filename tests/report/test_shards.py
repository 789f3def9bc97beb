import pytest

from cardrun.model.results import JobResult, Shard, Status
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.inputs.shards import shard_faults


def shard(index, count, pieces, passed=1):
    """The input of one shard of a job whose pieces are a, b and c."""
    result = JobResult(
        job="job",
        backend="cpu",
        status=Status.PASSED,
        simulated=False,
        cards=[],
        tests={"passed": passed},
        shard=Shard(index, count, pieces=list(pieces), whole=list("abc")),
    )
    return Input(result.name, InputStatus.OK, result=result)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([shard(1, 2, "ab"), shard(2, 2, "bc")], "overlap: more than one ran b"),
        ([shard(1, 2, "a"), shard(2, 2, "c")], "gap: none ran b"),
        ([shard(1, 2, "ab"), shard(2, 3, "c")], "disagree"),
        ([shard(1, 2, "abc", 0), shard(2, 2, "", 0)], "No shard of job collected a test"),
    ],
)
def test_shards_that_do_not_add_up_are_a_fault(inputs, expected):
    (fault,) = shard_faults(inputs)

    assert expected in fault


def test_a_shard_that_never_reported_leaves_no_gap():
    assert shard_faults([shard(1, 3, "a"), shard(3, 3, "c")]) == []
