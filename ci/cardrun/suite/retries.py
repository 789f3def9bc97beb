"""Deciding whether a batch needs another process, and merging its processes' results.

A batch gets another process to retry the tests that failed, or to go on after a crash.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cardrun.model.results import Attempt, Outcome, Reason, TestResult
from cardrun.suite.process_record import ProcessRecord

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
        self._cards = list(cards)
        self._retries = retries
        self._stop_at_first_failure = stop_at_first_failure

        self.tests: dict[str, TestResult] = {}
        # The tests and files that the next process is to leave out.
        self.done: set[str] = set()

        self._failures: Counter[str] = Counter()
        self._timeouts = 0
        self._crashes = 0
        # Files that failed to import, and the batch's own name if a process failed outside any
        # test. They are retried as tests are.
        self._retried_non_tests: set[str] = set()
        self.needs_another_process = False

    @property
    def failures(self) -> list[TestResult]:
        return [test for test in self.tests.values() if test.outcome is Outcome.FAILED]

    def add_pytest_process(self, process: ProcessRecord, log: str) -> None:
        """Add a process that has ended, and decide whether another one must follow."""
        results = dict(process.results)
        if process.collected is not None:
            # pytest reports a file or a process only if it fails, so silence means that it passed.
            for name in self._retried_non_tests - results.keys():
                results[name] = TestResult(name, Outcome.PASSED)

        failed = self._add_results(results.values(), log)
        to_retry = {test_id for test_id in failed if self._may_retry(test_id)}
        self._retried_non_tests = to_retry - set(process.collected or ())

        # A process that failed as a whole has proved nothing until its tests pass in another.
        retries_whole_process = self._name in to_retry and process.collected is not None
        if not retries_whole_process:
            self.done |= results.keys() - to_retry

        if self._stop_at_first_failure and failed - to_retry:
            self._mark_not_run(process.unfinished, STOPPED_AT_FIRST_FAILURE)
            self.needs_another_process = False
            return

        self._count_early_end(process)
        resumes = _was_cut_short(process) and not self._has_ended_early_too_often
        self.needs_another_process = bool(to_retry) or resumes
        if not self.needs_another_process:
            self._give_up_unfinished(process)

    def add_command_process(self, process: ProcessRecord, log: str) -> None:
        """Like `add_pytest_process`. A command can only be run again as a whole."""
        results = dict(process.results)
        if self._name in self.tests and self._name not in results:
            results[self._name] = TestResult(self._name, Outcome.PASSED)

        failed = self._add_results(results.values(), log)
        self.needs_another_process = any(self._may_retry(test_id) for test_id in failed)

    def add_stopped_process(self, process: ProcessRecord, log: str, why: str) -> None:
        """Add a process that the job has stopped. Its unfinished tests are not at fault."""
        self._add_results(process.results.values(), log)
        self._mark_not_run(process.unfinished, why)

    def _may_retry(self, test_id: str) -> bool:
        retries = self._retries
        if self.tests[test_id].reason is Reason.SLOWER_THAN_BASELINE:
            retries = max(retries, _REMEASUREMENTS)
        return self._failures[test_id] <= retries

    def _count_early_end(self, process: ProcessRecord) -> None:
        if process.timed_out:
            self._timeouts += 1
        if process.ended_in_test:
            self._crashes += 1

    @property
    def _has_ended_early_too_often(self) -> bool:
        return self._timeouts >= _MAX_TIMEOUTS or self._crashes >= _MAX_CRASHES

    def _give_up_unfinished(self, process: ProcessRecord) -> None:
        """Record the tests that the batch's last process did not reach."""
        if not _was_cut_short(process):
            self._mark_not_run(process.unfinished, "pytest stopped early")
            return

        message = "Not run: too many timeouts or crashes before it."
        for test_id in process.unfinished:
            failure = TestResult(test_id, Outcome.FAILED, message=message, reason=Reason.NOT_RUN)
            self.tests[test_id] = failure

    def _add_results(self, results: Iterable[TestResult], log: str) -> set[str]:
        """Merge one attempt of each test with its earlier ones. Return the ids that stay failed."""
        failed = set()
        for result in results:
            attempt = Attempt(result.outcome, result.seconds, self._cards, log, result.reason)
            test = _merge(self.tests.get(result.id), replace(result, log=log), attempt)
            self.tests[test.id] = test

            if test.outcome is Outcome.FAILED:
                self._failures[test.id] += 1
                failed.add(test.id)
        return failed

    def _mark_not_run(self, test_ids: Iterable[str], why: str) -> None:
        for test_id in test_ids:
            self.tests.setdefault(test_id, not_run(test_id, why))


def not_run(test_id: str, why: str) -> TestResult:
    return TestResult(test_id, Outcome.SKIPPED, message=f"not run: {why}", reason=Reason.NOT_RUN)


def _was_cut_short(process: ProcessRecord) -> bool:
    """Whether a crash or a timeout kept the process from some of its tests."""
    has_more = bool(process.unfinished) or process.collected is None
    return process.ended_in_test and has_more


def _merge(earlier: TestResult | None, latest: TestResult, attempt: Attempt) -> TestResult:
    if earlier is None:
        return replace(latest, attempts=[attempt])

    attempts = [*earlier.attempts, attempt]
    has_failed_before = earlier.outcome in (Outcome.FAILED, Outcome.FLAKY)
    if latest.outcome is Outcome.FAILED or not has_failed_before:
        return replace(latest, attempts=attempts)

    if latest.outcome is Outcome.SKIPPED:
        return replace(earlier, attempts=attempts)  # A skip does not make a failure good.

    # A flaky test keeps the message and the log of its failure.
    return replace(
        earlier,
        outcome=Outcome.FLAKY,
        seconds=latest.seconds,
        properties=latest.properties,
        attempts=attempts,
    )
