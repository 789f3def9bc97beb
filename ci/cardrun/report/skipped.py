"""Finding the tests that every job skipped.

A job reports a test under the longest id that it knows. One that skips a file without importing it
knows `test_a.py::test_b`, or only `test_a.py`, where another job runs `test_a.py::test_b[1]`. So
each id is also compared with the ids that enclose it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cardrun.model.results import Outcome, Reason, Status, TestResult
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.summary import SkippedEverywhere, SkippedTest


@dataclass(frozen=True)
class _Gap:
    """An input that does not say what its job does with each test."""

    name: str
    job: str
    # None if the input is no known job.
    backend: str | None


def skipped_everywhere(inputs: Sequence[Input], backends: Mapping[str, str]) -> SkippedEverywhere:
    """`backends` has the backend of each job in the settings, by the job's name."""
    backends = dict(backends)
    not_skipped = set()
    skips: dict[str, dict[str, str]] = defaultdict(dict)
    for item in inputs:
        if not item.result or item.status is InputStatus.UNREADABLE:
            continue

        backends[item.job] = item.result.backend
        for test in (*item.result.passed, *item.result.remarkable):
            if _is_skip(test):
                skips[test.id][item.job] = test.message
            else:
                not_skipped.add(test.id)
        for test_id in item.result.deselected:
            skips[test_id][item.job] = "deselected by pytest's options or by a hook"

    gaps = [_gap(item, backends) for item in inputs if not _lists_all_tests(item)]
    found = SkippedEverywhere()
    undecided_by = set()
    for candidate in _never_run(skips, not_skipped):
        open_gaps = _open_gaps(candidate, gaps, backends)
        if open_gaps:
            found.undecided += 1
            undecided_by.update(open_gaps)
        else:
            found.tests.append(candidate)

    found.undecided_by = sorted(undecided_by)
    return found


def _is_skip(test: TestResult) -> bool:
    """An expected or a quarantined failure has run. A test whose job stopped early might have."""
    if test.reason in (Reason.EXPECTED_FAILURE, Reason.QUARANTINED, Reason.NOT_RUN):
        return False
    return test.outcome is Outcome.SKIPPED


def _lists_all_tests(item: Input) -> bool:
    result = item.result
    if not item.is_ok or not result or result.partial:
        return False

    # A job or a process that broke down may never have learned which tests it has.
    if result.status is Status.ERROR:
        return False
    if any(test.reason is Reason.PROCESS_FAILED for test in result.remarkable):
        return False

    return result.lists_all_tests


def _gap(item: Input, backends: Mapping[str, str]) -> _Gap:
    job = item.job.partition(".")[0]  # An absent shard has a name such as "cuda_unit.2of4".
    return _Gap(item.name, job, backends.get(job))


def _never_run(skips: Mapping[str, dict[str, str]], not_skipped: set[str]) -> list[SkippedTest]:
    """The skipped tests under their longest ids, unless some job has done more with them."""
    enclosing = set()
    for test_id in (*skips, *not_skipped):
        enclosing.update(_enclosing_ids(test_id))

    tests = []
    for test_id in sorted(skips.keys() - enclosing):
        ids = [*_enclosing_ids(test_id), test_id]
        if not_skipped.isdisjoint(ids):
            reasons: dict[str, str] = {}
            for known_id in ids:
                reasons |= skips.get(known_id, {})
            tests.append(SkippedTest(test_id, reasons))
    return tests


def _enclosing_ids(test_id: str) -> list[str]:
    """For `a.py::B::c[1]`, these are `a.py`, `a.py::B` and `a.py::B::c`."""
    file, separator, rest = test_id.partition("::")
    if not separator:
        return []

    name, bracket, _parameters = rest.partition("[")
    ids = [file]
    for part in name.split("::"):
        ids.append(f"{ids[-1]}::{part}")
    return ids if bracket else ids[:-1]


def _open_gaps(test: SkippedTest, gaps: Sequence[_Gap], backends: Mapping[str, str]) -> list[str]:
    """The names of the inputs whose jobs might run this test, for all that is known."""
    # A backend gives a Python test to only one of its jobs. Several may share a file or a command.
    settled_backends = set()
    if ".py::" in test.id:
        settled_backends = {backends[job] for job in test.reasons}

    return [
        gap.name
        for gap in gaps
        if gap.job not in test.reasons and gap.backend not in settled_backends
    ]
