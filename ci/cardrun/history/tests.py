"""What the history says about single tests: how often they fail, since when, and at what cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cardrun.history.reading import History
from cardrun.model.history import JobRecord
from cardrun.model.results import Outcome
from cardrun.suite.schedule.batches import is_shared_batch_name

# After this many passes in a row, a test no longer needs its quarantine.
PASSES_TO_LEAVE_QUARANTINE = 10
SECONDS_PER_HOUR = 3600


@dataclass
class Streak:
    """A test has failed in each of its latest runs on a branch."""

    branch: str | None
    # The first commit of those runs.
    commit: str | None
    runs: int = 1
    # The commit of its last pass. None if the history has none, so that it may have begun earlier.
    last_passed: str | None = None


@dataclass
class TestHistory:
    __test__ = False  # pytest would take this class for a test.

    id: str
    backend: str
    simulated: bool
    runs: int = 0
    failed: int = 0
    # How often it passed on a retry, and how often a rerun of its failed job passed it.
    flaky: int = 0
    passed_on_rerun: int = 0
    card_hours: float = 0.0
    # The Unix time and the first line of its latest failure.
    last_failure: float = 0.0
    message: str = ""
    failing_since: Streak | None = None


@dataclass
class QuarantinedTest:
    id: str
    backend: str
    simulated: bool
    reason: str
    passes_in_a_row: int = 0
    may_leave: bool = False


def troubled_tests(history: History, main_branches: Sequence[str] = ()) -> list[TestHistory]:
    """The tests that have failed or been flaky. Those that cost the most card time come first."""
    tests: list[TestHistory] = []
    for records in _by_backend(history.jobs):
        by_id = _count_troubles(records)
        _count_runs(by_id, records, history)
        _count_reruns(by_id, records, history)
        for on_branch in _by_branch(records, main_branches):
            for test_id, streak in _streaks(on_branch, history).items():
                by_id[test_id].failing_since = by_id[test_id].failing_since or streak
        tests += by_id.values()

    return sorted(tests, key=lambda test: (-test.card_hours, -test.failed - test.flaky, test.id))


def quarantined_tests(history: History) -> list[QuarantinedTest]:
    """The tests that were in quarantine when they last ran. The steadiest come first."""
    tests: list[QuarantinedTest] = []
    for records in _by_backend(record for record in history.jobs if not record.origin.pull_request):
        by_id: dict[str, QuarantinedTest] = {}
        for record in records:
            for test_id in history.tests_of(record).intersection(by_id) - record.quarantined.keys():
                del by_id[test_id]

            troubled = {trouble.id for trouble in record.troubles}
            for test_id, reason in record.quarantined.items():
                new = QuarantinedTest(test_id, record.backend, record.simulated, reason)
                test = by_id.setdefault(test_id, new)
                test.reason = reason
                if test_id in troubled:
                    test.passes_in_a_row = 0
                elif not record.partial:
                    test.passes_in_a_row += 1
                test.may_leave = test.passes_in_a_row >= PASSES_TO_LEAVE_QUARANTINE
        tests += by_id.values()

    return sorted(tests, key=lambda test: (-test.passes_in_a_row, test.id))


def _by_backend(records: Iterable[JobRecord]) -> Iterable[list[JobRecord]]:
    """Runs on simulated cards say nothing about real ones, so they count apart."""
    groups = defaultdict(list)
    for record in records:
        groups[record.backend, record.simulated].append(record)
    return groups.values()


def _by_branch(records: Sequence[JobRecord], main_branches: Sequence[str]) -> list[list[JobRecord]]:
    """Each branch's records of its commits, with no narrowed runs. The main branches come first."""
    groups: dict[str | None, list[JobRecord]] = {branch: [] for branch in main_branches}
    for record in records:
        if record.origin.is_of_a_branch and not record.partial:
            groups.setdefault(record.origin.branch, []).append(record)
    return list(groups.values())


def _count_troubles(records: Sequence[JobRecord]) -> dict[str, TestHistory]:
    by_id: dict[str, TestHistory] = {}
    for record in records:
        for trouble in record.troubles:
            if trouble.id not in by_id:
                by_id[trouble.id] = TestHistory(trouble.id, record.backend, record.simulated)
            test = by_id[trouble.id]

            if trouble.outcome is Outcome.FLAKY:
                test.flaky += 1
            else:
                test.failed += 1
            test.card_hours += trouble.card_seconds / SECONDS_PER_HOUR
            if record.started >= test.last_failure:
                test.last_failure = record.started
                test.message = trouble.message
    return by_id


def _count_runs(
    by_id: dict[str, TestHistory], records: Sequence[JobRecord], history: History
) -> None:
    for test_list, count in Counter(record.test_list for record in records).items():
        for test_id in history.tests[test_list].intersection(by_id):
            by_id[test_id].runs += count


def _count_reruns(
    by_id: dict[str, TestHistory], records: Sequence[JobRecord], history: History
) -> None:
    """Count the failures that went away although the source stayed the same."""
    failed_before: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for record in records:
        failed = _failed_in(record)
        earlier = failed_before[record.origin.content_id, record.job]

        # A test may pass in a narrowed run only because another test did not run before it.
        if not record.partial:
            recovered = (earlier & history.tests_of(record)) - failed
            for test_id in recovered:
                by_id[test_id].passed_on_rerun += 1
            earlier -= recovered
        earlier |= failed


def _streaks(records: Sequence[JobRecord], history: History) -> dict[str, Streak]:
    """The tests that still fail at the end of these records of one branch."""
    streaks: dict[str, Streak] = {}
    # An entry for a whole process shows only when it fails, so its last pass cannot be told.
    ever_failed = {test_id for record in records for test_id in _failed_in(record)}
    undecided = {test_id for test_id in ever_failed if not is_shared_batch_name(test_id)}

    # The jobs that have run with all of their shards, later than the record at hand.
    complete_jobs = set()
    complete_shards: defaultdict[tuple[str, str, int], set[str]] = defaultdict(set)

    for record in reversed(records):
        failed = _failed_in(record)
        for test_id in undecided & history.tests_of(record):
            if test_id not in failed:
                undecided.remove(test_id)
                if test_id in streaks:
                    streaks[test_id].last_passed = record.origin.commit
            elif test_id in streaks:
                streaks[test_id].commit = record.origin.commit
                streaks[test_id].runs += 1
            elif record.job in complete_jobs:
                # It has since been removed or skipped, or an earlier pass has been reused.
                undecided.remove(test_id)
            else:
                streaks[test_id] = Streak(record.origin.branch, record.origin.commit)

        if record.complete:
            names = complete_shards[record.job, record.origin.content_id, record.shards]
            names.add(record.name)
            if len(names) == record.shards:
                complete_jobs.add(record.job)
    return streaks


def _failed_in(record: JobRecord) -> set[str]:
    return {trouble.id for trouble in record.troubles if trouble.outcome is Outcome.FAILED}
