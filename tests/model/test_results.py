import json

import pytest

from cardrun.base.errors import Unavailable
from cardrun.model.codec import dumps, loads
from cardrun.model.results import (
    JobReason,
    JobResult,
    Outcome,
    Reason,
    Shard,
    Span,
    Status,
    TestResult,
)

RESULT = JobResult(
    *("cpu_unit", "cpu", "failed", False, [0], {"failed": 1}),
    shard=Shard(1, 2, ["a"], ["a", "b"]),
    remarkable=[TestResult("t", "failed", 1, "why")],
    spans=[Span("a", [0], 0, 1.5, False)],
)


def test_a_record_comes_back_whole_even_with_keys_from_later():
    text = json.dumps(json.loads(dumps(RESULT)) | {"later": 1})
    assert loads(JobResult, text, "it") == RESULT


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "Upgrade"), ({"status": 3}, "damaged"), ({"cards": ["0"]}, "damaged")],
)
def test_a_newer_or_damaged_record_is_refused(change, message):
    with pytest.raises(Unavailable, match=message):
        loads(JobResult, json.dumps(json.loads(dumps(RESULT)) | change), "it")


def test_words_from_a_later_release_are_read_and_never_count_as_a_pass():
    document = json.loads(dumps(RESULT)) | {"status": "paused", "reason": "new"}
    document["remarkable"][0] |= {"outcome": "quarantined", "reason": "new"}

    result = loads(JobResult, json.dumps(document), "it")

    assert (result.status, result.reason) == (Status.ERROR, JobReason.UNKNOWN)
    assert result.remarkable[0].outcome is Outcome.FAILED
    assert result.remarkable[0].reason is Reason.UNKNOWN


def test_a_failure_of_the_first_release_gets_its_cards_from_its_process():
    span = {"name": "a.py", "cards": [4, 5], "start": 0, "end": 1, "passed": False}
    document = {"format": 1, "job": "a", "backend": "xpu", "status": "failed", "simulated": False}
    document |= {"cards": [4, 5], "tests": {"failed": 1}, "spans": [span]}
    document["remarkable"] = [{"id": "a.py::t", "outcome": "failed"}]

    result = loads(JobResult, json.dumps(document), "result.json")

    assert result.reason is JobReason.TESTS_FAILED
    assert result.remarkable[0].attempts[0].cards == [4, 5]
