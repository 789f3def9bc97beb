"""The rules of retries, on generated suites whose processes are simulated."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from cardrun.guest.testing.identity import stable_ids
from cardrun.model.results import Outcome
from cardrun.suite.outcome.process_record import ProcessEnd, ProcessRecord
from cardrun.suite.outcome.retries import BatchResults

KINDS = [
    *("passes", "passes", "passes", "skips", "fails", "crashes"),
    *("fails once", "fails twice", "crashes once", "alternates"),
    *("pollutes", "fails if polluted", "crashes if polluted"),
    *("passes unless skipped after a failure", "fails unless skipped after a failure"),
]
IDS = ["steady", "steady", "duplicate", "random", "multiplying"]
MAX_PROCESSES = 120


@dataclass
class Suite:
    # The kind of each test, and how it is named.
    tests: list
    # Whether a fixture's teardown fails in a process in which a test has polluted.
    checks_for_leaks: bool
    stops_at_first_failure: bool
    retries: int


suites = st.builds(
    Suite,
    tests=st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from(IDS)), min_size=1, max_size=7),
    checks_for_leaks=st.booleans(),
    stops_at_first_failure=st.booleans(),
    retries=st.integers(0, 3),
)
seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)


def collect(suite, process_number):
    """pytest's id and the index of each test."""
    items = []
    for index, (_, naming) in enumerate(suite.tests):
        if naming == "steady":
            items.append((f"f.py::t{index}", index))
        elif naming == "duplicate":
            items.append(("f.py::same", index))
        else:
            copies = process_number if naming == "multiplying" else 1
            items += [(f"f.py::t{index}[{process_number}-{n}]", index) for n in range(copies)]
    return items


def outcome_of(kind, run_number, *, polluted, after_failure):
    if kind == "skips" or (kind.endswith("after a failure") and after_failure):
        return "skipped"

    goes_wrong = {
        "fails": True,
        "crashes": True,
        "fails once": run_number == 1,
        "fails twice": run_number <= 2,
        "crashes once": run_number == 1,
        "alternates": run_number % 2 == 0,
        "fails if polluted": polluted,
        "crashes if polluted": polluted,
        "fails unless skipped after a failure": True,
    }
    if not goes_wrong.get(kind):
        return "passed"
    return "crashed" if kind.startswith("crashes") else "failed"


def report(test_id, outcome):
    empty = {"message": "", "detail": "", "properties": {}, "reason": None, "seconds": 0}
    return {"event": "report", "id": test_id, "phase": "teardown", "outcome": outcome, **empty}


def run_process(suite, results, number, runs):
    items = collect(suite, number)
    ids = stable_ids([node_id for node_id, _ in items], results.first_collected or [])
    selected = [
        (test_id, index)
        for test_id, (_, index) in zip(ids, items, strict=True)
        if test_id not in results.done
    ]

    process = ProcessRecord("f.py")
    process.add_event({"event": "collected", "ids": [test_id for test_id, _ in selected]})
    polluted = has_failed = False
    for test_id, index in selected:
        kind = suite.tests[index][0]
        runs[index] += 1
        outcome = outcome_of(kind, runs[index], polluted=polluted, after_failure=has_failed)
        polluted = polluted or kind == "pollutes"

        process.add_event({"event": "started", "id": test_id})
        if outcome == "crashed":
            process.end_pytest(ProcessEnd(-11, False, "crashed", ""))
            return process

        if test_id == selected[-1][0] and suite.checks_for_leaks and polluted:
            outcome = "failed"
        process.add_event(report(test_id, outcome))
        has_failed = has_failed or outcome == "failed"
        if has_failed and suite.stops_at_first_failure:
            break

    process.add_event({"event": "finished", "source_imports": []})
    process.end_pytest(ProcessEnd(int(has_failed), False, "exited", ""))
    return process


def run_batch(suite):
    results = BatchResults(
        "f.py", [0], retries=suite.retries, stop_at_first_failure=suite.stops_at_first_failure
    )
    runs = Counter()
    for number in range(1, MAX_PROCESSES + 1):
        results.add_pytest_process(run_process(suite, results, number, runs), "log")
        if not results.needs_another_process:
            return results, number
    raise AssertionError("The retries do not end.")


def fails_in_every_whole_run(suite):
    kinds = [kind for kind, _ in suite.tests]
    if {"fails", "crashes", "fails unless skipped after a failure"} & set(kinds):
        return True
    if "pollutes" not in kinds:
        return False

    after_pollution = kinds[kinds.index("pollutes") :]
    return suite.checks_for_leaks or any("if polluted" in kind for kind in after_pollution)


@seeded
@given(suites)
def test_a_failure_of_every_whole_run_is_never_green(suite):
    results, _ = run_batch(suite)

    assert results.failures or not fails_in_every_whole_run(suite)


@seeded
@given(suites)
def test_each_test_has_one_result_and_retries_are_bounded(suite):
    suite.tests = [(kind, naming.replace("multiplying", "random")) for kind, naming in suite.tests]

    results, processes = run_batch(suite)

    assert len(results.tests) == len(suite.tests)
    assert processes <= len(suite.tests) * (suite.retries + 1)


@seeded
@given(st.lists(st.sampled_from(["passes", "fails once", "passes unless skipped after a failure"])))
def test_one_retry_makes_good_what_fails_once_and_runs_what_was_skipped_for_it(kinds):
    suite = Suite([(kind, "random") for kind in kinds], False, False, retries=1)

    results, _ = run_batch(suite)

    expected = [Outcome.FLAKY if kind == "fails once" else Outcome.PASSED for kind in kinds]
    assert [test.outcome for test in results.tests.values()] == expected
