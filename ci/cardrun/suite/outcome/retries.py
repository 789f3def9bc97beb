"""Deciding whether a batch needs another process, and merging its processes' results.

A batch gets another process to retry it, or to go on after a crash. A retry repeats the whole
batch, and only a process without any failure makes it pass. The failed tests alone would not do: a
test may fail only beside another, and a hook may judge the whole session.

On a shared card, a neighbour may make a test fail or skip itself. Such a process is repeated alone,
which uses up no retry.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cardrun.model.results import Attempt, Outcome, Reason, TestResult
from cardrun.suite.outcome.process_record import ProcessRecord

STOPPED_AT_FIRST_FAILURE = "the job stops at its first failure"

# Without these limits, a fixture that hangs or crashes would take down each of its tests in turn.
_MAX_TIMEOUTS = 3
_MAX_CRASHES = 50
# A busy host can slow a whole process down, so a slow benchmark is measured again.
_REMEASUREMENTS = 2


class BatchResults:
    """The results of one batch, across all of its processes."""

    def __init__(
        self, name: str, cards: Sequence[int], *, retries: int, stop_at_first_failure: bool
    ) -> None:
        self._name = name
        self._retries = retries
        self._stop_at_first_failure = stop_at_first_failure

        # The cards of its current process.
        self.cards = list(cards)
        self.tests: dict[str, TestResult] = {}
        self.needs_another_process = False
        # Whether that process starts the batch over, and does not go on where the last one ended.
        self.is_retry = False
        # The tests and files that the next process is to leave out.
        self.done: set[str] = set()
        # The tests of the first process that collected any, in order. Later ones keep these ids.
        self.first_collected: list[str] | None = None
        # Whether that process stands in for the last one, so that it must see none of its files.
        self.stands_in = False

        # How many processes have run each test, or have left it failed.
        self._tries: Counter[str] = Counter()
        # Only these ids are retried, since new ones might appear in every process.
        self._known_ids: set[str] = set()
        self._has_counted_a_collection = False
        # Files that failed to import, and the batch's own name if a process failed outside any
        # test. They are retried as tests are.
        self._retried_non_tests: set[str] = set()
        # The quarantined tests that have taken a process down.
        self._excused_crashes: set[str] = set()
        self._processes = 0
        self._timeouts = 0
        self._crashes = 0

    @property
    def failures(self) -> list[TestResult]:
        return [test for test in self.tests.values() if test.outcome is Outcome.FAILED]

    def add_pytest_process(self, process: ProcessRecord, log: str) -> None:
        """Add a process that has ended, and decide whether another one must follow."""
        results = dict(process.results)
        if self.is_retry and self._has_lost_tests(process):
            # The test that made another one fail may be among those, so no pass proves anything.
            results = {test.id: test for test in process.failures}
        elif process.collected is not None:
            # pytest reports a file or a process only if it fails, so silence means that it passed.
            for name in self._retried_non_tests - results.keys():
                results[name] = TestResult(name, Outcome.PASSED)
            self._retried_non_tests = set()

        self._add_results(results.values(), log)
        self._count(process)
        self.is_retry = self.stands_in = False

        failures = self.failures
        slow = [test for test in failures if test.reason is Reason.SLOWER_THAN_BASELINE]
        broken = [test for test in failures if test.reason is not Reason.SLOWER_THAN_BASELINE]

        # Once a test has failed for good, no retry can make the batch pass.
        if broken and all(self._may_retry(test) for test in broken):
            self._retry(broken)
            return
        if not broken and self._must_repeat_before_crash(process):
            self.done = set(self._excused_crashes)
            self.needs_another_process = self.stands_in = True
            return

        to_measure_again = {test.id for test in slow if self._may_retry(test)}
        self._retried_non_tests = set()
        self.done = (self.done | results.keys()) - to_measure_again

        if self._stop_at_first_failure and len(failures) > len(to_measure_again):
            self.mark_not_run(process.unfinished, STOPPED_AT_FIRST_FAILURE)
            self.needs_another_process = False
            return

        has_more = bool(to_measure_again) or _was_cut_short(process)
        self.needs_another_process = has_more and not self._has_ended_early_too_often
        if not self.needs_another_process:
            self._give_up_unfinished(process)

    def add_doubtful_process(self, process: ProcessRecord, log: str) -> None:
        """Add a process in which a test has failed or skipped itself on a shared card."""
        for test in process.results.values():
            attempt = self._attempt(test, log)
            if test.outcome is Outcome.FAILED:
                attempt = replace(attempt, reason=Reason.FAILED_WHILE_SHARING)
            self.tests[test.id] = _merge(self.tests.get(test.id), test, attempt)

        if self.first_collected is None:
            self.first_collected = process.collected
        self._retry(self.failures)
        self.stands_in = True

    def add_command_process(self, process: ProcessRecord, log: str) -> None:
        """Like `add_pytest_process`. A command can only be run again as a whole."""
        results = dict(process.results)
        if self._name in self.tests and self._name not in results:
            results[self._name] = TestResult(self._name, Outcome.PASSED)

        self._add_results(results.values(), log)
        self._processes += 1
        is_unconfirmed = any(test.regressions == 1 for test in self.failures)
        retries = self._retries + 1 if is_unconfirmed else self._retries
        self.needs_another_process = bool(self.failures) and self._processes <= retries
        self.is_retry = self.needs_another_process

    def add_stopped_process(self, process: ProcessRecord, log: str, why: str) -> None:
        """Add a process that the job has stopped. Its unfinished tests are not at fault."""
        self._add_results(process.results.values(), log)
        self.mark_not_run(process.unfinished, why)

    def _retry(self, failures: Sequence[TestResult]) -> None:
        collected = set(self.first_collected or ())
        self._retried_non_tests = {test.id for test in failures} - collected
        self.done = set()
        self.needs_another_process = self.is_retry = True

    def _has_lost_tests(self, process: ProcessRecord) -> bool:
        if process.collected is None:
            return False
        return not set(self.first_collected or ()).issubset(process.collected)

    def _must_repeat_before_crash(self, process: ProcessRecord) -> bool:
        """An excused crash also takes away the teardowns that would have judged earlier tests."""
        crashed = process.ended_in & set(process.collected or ())
        self._excused_crashes |= crashed
        has_earlier_tests = bool(process.results.keys() - crashed)
        return bool(crashed) and has_earlier_tests and not self._has_ended_early_too_often

    def _count(self, process: ProcessRecord) -> None:
        if not self._has_counted_a_collection:
            self._has_counted_a_collection = process.collected is not None
            self._known_ids.update(process.results, process.collected or ())
        if self.first_collected is None:
            self.first_collected = process.collected

        ran = {test.id for test in process.results.values() if test.outcome is not Outcome.SKIPPED}
        self._tries.update(ran | {test.id for test in self.failures})

        if process.timed_out:
            self._timeouts += 1
        if process.ended_in:
            self._crashes += 1

    def _may_retry(self, test: TestResult) -> bool:
        if test.id not in self._known_ids or test.reason is Reason.WRONG_MARKER:
            return False

        retries = self._retries
        if test.reason is Reason.METRIC_REGRESSED:
            # One more run confirms it. Further ones would only give noise more chances.
            return test.regressions < 2 and self._tries[test.id] <= retries + 1
        if test.reason is Reason.SLOWER_THAN_BASELINE:
            retries = max(retries, _REMEASUREMENTS)
        return self._tries[test.id] <= retries

    @property
    def _has_ended_early_too_often(self) -> bool:
        return self._timeouts >= _MAX_TIMEOUTS or self._crashes >= _MAX_CRASHES

    def _give_up_unfinished(self, process: ProcessRecord) -> None:
        """Record the tests that the batch's last process did not reach."""
        if not _was_cut_short(process):
            self.mark_not_run(process.unfinished, "pytest stopped early")
            return

        message = "Not run: too many timeouts or crashes before it."
        for test_id in process.unfinished:
            failure = TestResult(test_id, Outcome.FAILED, message=message, reason=Reason.NOT_RUN)
            self.tests.setdefault(test_id, failure)

    def _add_results(self, results: Iterable[TestResult], log: str) -> None:
        """Merge one attempt of each test with its earlier ones."""
        for result in results:
            attempt = self._attempt(result, log)
            self.tests[result.id] = _merge(self.tests.get(result.id), result, attempt)

    def _attempt(self, result: TestResult, log: str) -> Attempt:
        outcome = Outcome.FAILED if result.reason is Reason.QUARANTINED else result.outcome
        return Attempt(outcome, result.seconds, self.cards, log, result.reason)

    def mark_not_run(self, test_ids: Iterable[str], why: str) -> None:
        for test_id in test_ids:
            self.tests.setdefault(test_id, not_run(test_id, why))


def not_run(test_id: str, why: str) -> TestResult:
    return TestResult(test_id, Outcome.SKIPPED, message=f"not run: {why}", reason=Reason.NOT_RUN)


def may_be_a_neighbours_fault(test: TestResult) -> bool:
    if test.outcome is Outcome.FAILED:
        return test.reason is not Reason.WRONG_MARKER
    return test.has_skipped_itself or test.reason in (Reason.EXPECTED_FAILURE, Reason.QUARANTINED)


def _was_cut_short(process: ProcessRecord) -> bool:
    """Whether a crash or a timeout kept the process from some of its tests."""
    has_more = bool(process.unfinished) or process.collected is None
    return bool(process.ended_in) and has_more


def _merge(earlier: TestResult | None, latest: TestResult, attempt: Attempt) -> TestResult:
    if earlier is None:
        return replace(latest, log=attempt.log, attempts=[attempt])

    attempts = [*earlier.attempts, attempt]
    if latest.outcome is not Outcome.FAILED and earlier.reason is Reason.QUARANTINED:
        return replace(earlier, attempts=attempts)  # Its one failure is what there is to show.
    if latest.reason is Reason.QUARANTINED and earlier.outcome is not Outcome.FAILED:
        return replace(latest, log=attempt.log, attempts=attempts)
    if latest.outcome is Outcome.SKIPPED:
        return replace(earlier, attempts=attempts)  # A skip undoes neither a failure nor a pass.

    has_failed_before = earlier.outcome in (Outcome.FAILED, Outcome.FLAKY)
    if latest.outcome is Outcome.FAILED or not has_failed_before:
        return replace(latest, log=attempt.log, attempts=attempts)

    # A flaky test keeps the message and the log of its failure.
    return replace(
        earlier,
        outcome=Outcome.FLAKY,
        seconds=latest.seconds,
        properties=latest.properties,
        attempts=attempts,
    )
