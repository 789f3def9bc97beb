from cardrun.guest.testing.shorten import read_ends
from cardrun.model.results import Outcome, TestResult
from cardrun.suite.outcome.details import DetailBudget, join_details

TRACEBACK = "def test_a():\n>  assert 0\nE  assert 0"


def test_thousands_of_loud_failures_keep_their_tracebacks_within_a_bound():
    detail = TRACEBACK + "\n----- Captured stdout call -----\n" + "x" * 50_000
    budget = DetailBudget()

    kept = [budget.shorten(TestResult("a", Outcome.FAILED, detail=detail)) for _ in range(5_000)]

    assert kept[0].detail == detail
    assert all(test.detail.startswith(TRACEBACK) for test in kept)
    assert "characters cut" in kept[-1].detail
    assert sum(len(test.detail) for test in kept) < 25_000_000


def test_a_long_log_keeps_both_ends_and_says_what_is_missing(tmp_path):
    log = tmp_path / "test.log"
    log.write_bytes(b"first" + bytes(9_991) + b"last")

    text = read_ends(log, 1_000)

    assert text.startswith(b"first")
    assert text.endswith(b"last")
    assert b"9,000 bytes cut" in text
    assert len(text) < 1_100


def test_the_traceback_of_a_teardown_comes_before_the_output_of_the_test():
    output = "\n----- Captured stdout call -----\nchatter"

    assert join_details(f"body{output}", f"teardown{output}") == f"body\n\nteardown{output}"
