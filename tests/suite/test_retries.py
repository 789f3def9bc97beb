"""Endings that are slow or awkward to bring about with real processes."""

from cardrun.model.results import Outcome, Reason, TestResult
from cardrun.suite.outcome.process_record import ProcessEnd, ProcessRecord
from cardrun.suite.outcome.retries import BatchResults

TESTS = ["f.py::a", "f.py::b"]
ALL_PASS = dict.fromkeys(TESTS, "passed")


def batch(retries, name="f.py"):
    return BatchResults(name, [4], retries=retries, stop_at_first_failure=False)


def report(test_id, phase, outcome):
    return {
        "event": "report",
        "id": test_id,
        "phase": phase,
        "outcome": outcome,
        "seconds": 1,
        "message": outcome,
        "detail": "",
        "properties": {},
        "reason": None,
    }


def run_pytest(results, outcomes, code, *, collected=TESTS, timed_out=False):
    """Add one process, and tell whether another follows. A test with the outcome None hangs."""
    process = ProcessRecord("f.py")
    process.add_event(
        {"event": "collected", "ids": [t for t in collected if t not in results.done]}
    )
    for test_id, outcome in outcomes.items():
        process.add_event({"event": "started", "id": test_id})
        if outcome:
            process.add_event(report(test_id, "call", outcome))
            process.add_event(report(test_id, "teardown", "passed"))
    if not timed_out:
        process.add_event({"event": "finished", "source_imports": []})

    process.end_pytest(ProcessEnd(code, timed_out, f"ended with {code}", ""))
    results.add_pytest_process(process, "log")
    return results.needs_another_process


def run_command(results, test, code):
    process = ProcessRecord("all")
    process.end_command([test], ProcessEnd(code, False, "", ""))
    results.add_command_process(process, "log")
    return results.needs_another_process


def outcomes_of(results):
    return {test_id: test.outcome for test_id, test in results.tests.items()}


def test_a_crash_at_exit_is_made_good_only_by_running_the_tests_again():
    results = batch(retries=1)

    assert run_pytest(results, ALL_PASS, code=-11)
    assert not results.done
    assert not run_pytest(results, ALL_PASS, code=0)

    assert outcomes_of(results) == ALL_PASS | {"f.py": "flaky"}


def test_collecting_without_running_is_no_pass():
    results = batch(retries=0)
    run_pytest(results, {}, code=0)
    assert [test.reason for test in results.failures] == [Reason.PROCESS_FAILED]


def test_a_skip_on_retry_is_no_pass():
    results = batch(retries=1)

    assert run_pytest(results, {"f.py::a": "failed", "f.py::b": "passed"}, code=1)
    assert not run_pytest(results, {"f.py::a": "skipped"}, code=0)

    assert outcomes_of(results)["f.py::a"] == "failed"


def test_every_attempt_is_kept_with_its_cards_and_time():
    results = batch(retries=1)

    run_pytest(results, {"f.py::a": "failed", "f.py::b": "passed"}, code=1)
    run_pytest(results, {"f.py::a": "passed"}, code=0)

    attempts = results.tests["f.py::a"].attempts
    assert [(a.outcome, a.cards, a.seconds) for a in attempts] == [
        ("failed", [4], 2),
        ("passed", [4], 2),
    ]


def test_a_fixture_that_hangs_does_not_take_every_test_in_turn():
    results = batch(retries=0)
    tests = [f"f.py::t{number}" for number in range(99)]

    goes_on = []
    for test_id in tests[:3]:
        goes_on.append(run_pytest(results, {test_id: None}, -15, collected=tests, timed_out=True))

    assert goes_on == [True, True, False]
    assert outcomes_of(results) == dict.fromkeys(tests, "failed")
    assert results.tests["f.py::t0"].reason is Reason.TIMED_OUT
    assert results.tests["f.py::t3"].reason is Reason.NOT_RUN


def test_a_commands_test_that_is_missing_on_retry_stays_failed():
    results = batch(retries=1, name="all")

    assert run_command(results, TestResult("all::a", Outcome.FAILED), code=8)
    assert not run_command(results, TestResult("all::b", Outcome.PASSED), code=0)

    assert outcomes_of(results) == {"all::a": "failed", "all::b": "passed"}


def test_a_command_that_retries_a_test_itself_makes_it_flaky():
    attempts = [TestResult("all::a", Outcome.FAILED), TestResult("all::a", Outcome.PASSED)]

    succeeded = ProcessRecord("all")
    succeeded.end_command(attempts, ProcessEnd(0, False, "", ""))
    failed = ProcessRecord("all")
    failed.end_command(attempts, ProcessEnd(1, False, "", ""))

    assert succeeded.results["all::a"].outcome is Outcome.FLAKY
    assert failed.results["all::a"].outcome is Outcome.FAILED


def test_a_failure_that_pytest_reports_twice_uses_up_one_retry():
    """With --doctest-modules, pytest reports a file's import error twice."""
    results = batch(retries=1)
    process = ProcessRecord("f.py")
    process.add_event(report("f.py", "collect", "failed"))
    process.add_event(report("f.py", "collect", "failed"))

    results.add_pytest_process(process, "log")

    assert results.needs_another_process


def after_a_failure_while_sharing(retries=0):
    results = batch(retries)
    process = ProcessRecord("f.py")
    process.add_event({"event": "collected", "ids": TESTS})
    process.add_event(report(TESTS[0], "teardown", "failed"))
    process.add_event(report(TESTS[1], "teardown", "passed"))
    results.add_doubtful_process(process, "shared log")
    return results


def test_a_failure_while_sharing_that_passes_alone_is_flaky():
    results = after_a_failure_while_sharing()

    assert not run_pytest(results, ALL_PASS, 0)
    test = results.tests[TESTS[0]]
    assert test.outcome is Outcome.FLAKY
    assert [(attempt.outcome, attempt.reason, attempt.log) for attempt in test.attempts] == [
        (Outcome.FAILED, Reason.FAILED_WHILE_SHARING, "shared log"),
        (Outcome.PASSED, None, "log"),
    ]


def test_a_failure_while_sharing_uses_up_no_retry():
    results = after_a_failure_while_sharing(retries=1)

    assert run_pytest(results, ALL_PASS | {TESTS[0]: "failed"}, 1)
    assert not run_pytest(results, ALL_PASS, 0)
    assert results.tests[TESTS[0]].outcome is Outcome.FLAKY


def test_a_failure_while_sharing_counts_if_the_run_alone_skips_the_test():
    results = after_a_failure_while_sharing()
    run_pytest(results, ALL_PASS | {TESTS[0]: "skipped"}, 0)

    assert [test.id for test in results.failures] == TESTS[:1]


def test_a_failure_while_sharing_counts_if_the_run_alone_lacks_the_test():
    results = after_a_failure_while_sharing()
    run_pytest(results, {TESTS[1]: "passed"}, 0, collected=TESTS[1:])

    assert [test.id for test in results.failures] == TESTS[:1]


def test_a_process_that_died_while_sharing_is_flaky_after_a_clean_run_alone():
    results = batch(0)
    process = ProcessRecord("f.py")
    process.end_pytest(ProcessEnd(-9, False, "was killed", ""))
    results.add_doubtful_process(process, "shared log")

    assert not run_pytest(results, ALL_PASS, 0)
    assert outcomes_of(results) == ALL_PASS | {"f.py": Outcome.FLAKY}


def ended_by_test_timeout(*events):
    process = ProcessRecord("f.py")
    process.add_event({"event": "collected", "ids": TESTS})
    for event in events:
        process.add_event(event)
    process.end_pytest(ProcessEnd(-15, True, "timed out", "", test_timeout=3))
    return process


A_STARTED, B_STARTED = ({"event": "started", "id": test_id} for test_id in TESTS)
A_OVERDUE = {"event": "overdue", "id": "f.py::a"}


def test_a_test_beside_an_overdue_one_runs_in_the_next_process():
    results = batch(retries=0)

    results.add_pytest_process(ended_by_test_timeout(A_STARTED, B_STARTED, A_OVERDUE), "log")

    assert (results.needs_another_process, results.done) == (True, {"f.py::a"})
    assert outcomes_of(results) == {"f.py::a": Outcome.FAILED}


def test_a_test_beside_an_overdue_one_keeps_its_failure():
    failure = report("f.py::b", "call", "failed")

    process = ended_by_test_timeout(A_STARTED, B_STARTED, failure, A_OVERDUE)

    assert [test.id for test in process.failures] == TESTS


def test_an_overdue_test_that_handles_sigterm_fails_and_no_later_one_is_blamed():
    passed = report("f.py::a", "teardown", "passed")

    process = ended_by_test_timeout(A_STARTED, A_OVERDUE, passed, B_STARTED)

    assert [(test.id, test.reason) for test in process.failures] == [("f.py::a", Reason.TIMED_OUT)]
    assert process.unfinished == ["f.py::b"]


def test_a_retry_that_lacks_one_of_the_tests_makes_no_failure_good():
    results = batch(retries=1)
    assert run_pytest(results, ALL_PASS | {TESTS[1]: "failed"}, 1)

    assert not run_pytest(results, {TESTS[1]: "passed"}, 0, collected=TESTS[1:])
    assert [test.id for test in results.failures] == TESTS[1:]
