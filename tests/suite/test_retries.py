"""Endings that are slow or awkward to bring about with real processes."""

from cardrun.model.results import TestResult
from cardrun.suite.retries import Ending, Progress

TESTS = ["f.py::a", "f.py::b"]


def process(progress, outcomes, code, *, collected=TESTS, finished=True, timed_out=False):
    """Feed one process's events. An outcome of None is a test that starts and never ends."""
    progress.begin("log")
    progress.feed(
        {"event": "collected", "ids": [each for each in collected if each not in progress.done]}
    )
    for test_id, outcome in outcomes.items():
        progress.feed({"event": "started", "id": test_id})
        for phase, said in (("call", outcome), ("teardown", "passed")) if outcome else ():
            facts = {"seconds": 1, "message": said, "detail": "", "properties": {}}
            progress.feed(
                {"event": "report", "id": test_id, "phase": phase, "outcome": said, **facts}
            )
    if finished:
        progress.feed({"event": "finished", "strays": []})
    return progress.end(Ending(code, timed_out, f"ended with {code}", ""))


def outcomes(progress):
    return {test_id: each.outcome for test_id, each in progress.results.items()}


def test_a_crash_at_exit_is_made_good_only_by_running_the_tests_again():
    progress, passed = Progress("f.py", 1, False), dict.fromkeys(TESTS, "passed")
    assert process(progress, passed, -11)
    assert not progress.done
    assert not process(progress, passed, 0)
    assert outcomes(progress) == passed | {"f.py": "flaky"}


def test_collecting_without_running_is_no_pass():
    progress = Progress("f.py", 0, False)
    process(progress, {}, 0)
    assert progress.failed


def test_a_skip_on_retry_is_no_pass():
    progress = Progress("f.py", 1, False)
    assert process(progress, {"f.py::a": "failed", "f.py::b": "passed"}, 1)
    assert not process(progress, {"f.py::a": "skipped"}, 0)
    assert outcomes(progress)["f.py::a"] == "failed"


def test_a_fixture_that_hangs_does_not_take_every_test_in_turn():
    progress, tests = Progress("f.py", 0, False), [f"f.py::t{n}" for n in range(99)]
    goes_on = [
        process(progress, {each: None}, -15, collected=tests, finished=False, timed_out=True)
        for each in tests[:3]
    ]
    assert goes_on == [True, True, False]
    assert outcomes(progress) == dict.fromkeys(tests, "failed")


def test_a_commands_test_that_is_missing_on_retry_stays_failed():
    progress = Progress("all", 1, False)
    assert progress.end_command([TestResult("all::a", "failed")], Ending(8, False, "", ""))
    progress.begin("second")
    assert not progress.end_command([TestResult("all::b", "passed")], Ending(0, False, "", ""))
    assert outcomes(progress) == {"all::a": "failed", "all::b": "passed"}
