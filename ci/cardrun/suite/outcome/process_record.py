"""What one test process has done, as its events and its end tell."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import plural
from cardrun.guest.protocol import Event, OutputEvent, ReportEvent
from cardrun.model.results import Outcome, Reason, TestResult
from cardrun.suite.outcome.details import DetailBudget, join_details

# pytest's exit codes.
_ALL_PASSED = 0
TESTS_FAILED = 1
INTERRUPTED = 2
_NO_TESTS = 5
SUCCESS_CODES = (_ALL_PASSED, _NO_TESTS)

# A process lives on for some seconds while it is being ended. Only these events then still count.
_HEARD_WHILE_STOPPING = ("warning", "fault", "output")

# Gets each finished test, and may change its outcome. The benchmark gate is one.
Check = Callable[[TestResult], TestResult]


@dataclass(frozen=True)
class ProcessEnd:
    # Negative for a signal. None if the process would not end.
    code: int | None
    timed_out: bool
    # How it ended, as the end of a sentence: "exited with code 3".
    description: str
    log_tail: str
    # The setting `test-timeout`.
    test_timeout: float | None = None


class ProcessRecord:
    def __init__(
        self, batch_name: str, check: Check | None = None, details: DetailBudget | None = None
    ) -> None:
        self._batch_name = batch_name
        self._details = details or DetailBudget()
        self._check = check

        # The tests that it set out to run. None until it has collected them.
        self.collected: list[str] | None = None
        self.results: dict[str, TestResult] = {}
        # The tests that it was running, or the file that it was importing, if it died or timed out.
        self.ended_in: set[str] = set()
        self.timed_out = False
        self.matched_exclusions: set[str] = set()
        self.matched_selectors: set[str] = set()
        self.source_imports: set[str] = set()
        self.deselected: set[str] = set()
        self.warnings: list[str] = []
        self.output_files: list[OutputEvent] = []

        # What fails the process even if all of its tests pass.
        self._faults: list[str] = []
        self._importing: str | None = None
        self._running: dict[str, TestResult] = {}
        # The tests that have reached `test-timeout`.
        self._overdue: list[str] = []
        self._session_finished = False
        self._is_stopping = False
        # How many teardowns are under way that no test's quarantine excuses.
        self._shared_teardowns = 0
        # For each file, how many of its collected tests have yet to pass or be skipped.
        self._unfinished_in_file: Counter[str] = Counter()
        self._clean_tests: dict[str, list[TestResult]] = {}
        self._newly_clean_files: list[str] = []

    @property
    def current_test(self) -> str | None:
        return next(iter(self._running), None)

    @property
    def failures(self) -> list[TestResult]:
        return [test for test in self.results.values() if test.outcome is Outcome.FAILED]

    @property
    def unfinished(self) -> list[str]:
        """The tests that it has started or collected, and has no result of."""
        tests = dict.fromkeys([*self._running, *(self.collected or ())])
        return [test_id for test_id in tests if test_id not in self.results]

    def take_clean_files(self) -> dict[str, list[TestResult]]:
        """The files that have ended without a failure since the last call, with their tests."""
        files = {file: self._clean_tests[file] for file in self._newly_clean_files}
        self._newly_clean_files = []
        return files

    def add_event(self, event: Event) -> None:
        if self._is_stopping and event["event"] not in _HEARD_WHILE_STOPPING:
            return

        if event["event"] == "report":
            self._add_report(event)
        elif event["event"] == "started":
            self._running.setdefault(event["id"], TestResult(event["id"], Outcome.PASSED))
        elif event["event"] == "overdue":
            self._overdue.append(event["id"])
        elif event["event"] == "stopping":
            self._is_stopping = True
        elif event["event"] == "importing":
            self._importing = event["id"]
        elif event["event"] == "imported":
            # Workers of pytest-xdist import side by side, so this may be another's file.
            if event["id"] == self._importing:
                self._importing = None
        elif event["event"] == "collected":
            self.collected = event["ids"]
            self._unfinished_in_file = Counter(_file_of(test_id) for test_id in event["ids"])
        elif event["event"] == "deselected":
            self.deselected.update(event["ids"])
        elif event["event"] == "matched":
            self.matched_exclusions.update(event["exclusions"])
            self.matched_selectors.update(event["selectors"])
        elif event["event"] == "tearing_down":
            self._shared_teardowns += 1
        elif event["event"] == "torn_down":
            self._shared_teardowns -= 1
        elif event["event"] == "warning":
            self.warnings.append(event["text"])
        elif event["event"] == "output":
            self.output_files.append(event)
        elif event["event"] == "fault":
            self._faults.append(event["text"])
        elif event["event"] == "finished":
            self._session_finished = True
            self.source_imports.update(event["source_imports"])
        elif event["event"] == "worker_finished":
            self.source_imports.update(event["source_imports"])

    def add_properties(self, test_id: str, properties: Mapping[str, str]) -> None:
        """Judge a test that has ended once more, with those of these that it lacks."""
        test = self.results.get(test_id)
        if test and properties.keys() - test.properties.keys():
            test = replace(test, properties={**properties, **test.properties})
            self.results[test_id] = self._check(test) if self._check else test

    def end_pytest(self, end: ProcessEnd) -> None:
        """Add a failure for whatever the exit shows that the events do not."""
        self.timed_out = end.timed_out
        what_happened = f"The test process {end.description}"

        if self._overdue:
            self._fail_overdue_tests(end)
        elif self._importing:
            self.collected = None
            self._fail_in_test(self._importing, end, what_happened)
        elif self._running:
            for test_id in list(self._running):
                self._fail_in_test(test_id, end, what_happened)
        elif not self._ended_normally(end):
            self._fail(self._batch_name, Reason.PROCESS_FAILED, what_happened, end)
        elif self.unfinished and not self.failures:
            message = f"pytest left {plural(len(self.unfinished), 'test')} unrun"
            self._fail(self._batch_name, Reason.PROCESS_FAILED, message, end)

        if self._shared_teardowns > 0:
            message = "A teardown that is not the quarantined test's own crashed or timed out"
            self._fail(self._batch_name, Reason.PROCESS_FAILED, message, end)
        self._add_fault(end)

    def end_command(self, tests: Sequence[TestResult], end: ProcessEnd) -> None:
        """A command sends no events. Its results come all at once, from its JUnit files."""
        succeeded = end.code == 0 and not end.timed_out
        if not succeeded and all(test.outcome is not Outcome.FAILED for test in tests):
            # The files lack the failure, as when each rank has overwritten those of the others.
            tests = []
        for test in tests:
            earlier = self.results.get(test.id)
            has_failed = earlier is not None and earlier.outcome is Outcome.FAILED
            if earlier and has_failed and succeeded and test.outcome is Outcome.PASSED:
                # The command has retried the test itself, and has written a file for each attempt.
                self.results[test.id] = replace(earlier, outcome=Outcome.FLAKY)
            else:
                self._add_result(test)

        self._add_fault(end)
        if self.failures or succeeded:
            return

        message = f"The command {end.description}"
        started_by_googletest = re.findall(r"\[ RUN +\] (\S+)", end.log_tail)
        if started_by_googletest:
            message += f" in {started_by_googletest[-1]}"
        self._fail(self._batch_name, Reason.PROCESS_FAILED, message, end)

    def _add_fault(self, end: ProcessEnd) -> None:
        if self._faults and not self.failures:
            self._fail(self._batch_name, Reason.PROCESS_FAILED, self._faults[0].rstrip("."), end)

    def _ended_normally(self, end: ProcessEnd) -> bool:
        if end.timed_out or not self._session_finished:
            return False
        if end.code in (TESTS_FAILED, INTERRUPTED):
            return bool(self.failures)
        return end.code in SUCCESS_CODES

    def _add_report(self, report: ReportEvent) -> None:
        """Add one phase to its test's result, which is complete after the last phase."""
        test_id = report["id"]
        test = self._running.get(test_id) or TestResult(test_id, Outcome.PASSED)
        is_subtest = report["phase"] == "subtest"
        reason = Reason(report["reason"]) if report["reason"] else None

        if not is_subtest:
            seconds = test.seconds + report["seconds"]
            test = replace(test, seconds=seconds, properties=report["properties"])

        if report["outcome"] in ("failed", "rerun"):
            outcome = Outcome.FAILED if report["outcome"] == "failed" else Outcome.FLAKY
            # The first failure names the test's problem, and later ones only add detail.
            message = test.message if test.outcome is Outcome.FAILED else report["message"]
            detail = join_details(test.detail, report["detail"])
            test = replace(test, outcome=outcome, message=message, detail=detail, reason=reason)
        elif reason is Reason.QUARANTINED and test.outcome is not Outcome.FAILED:
            message = test.message if test.reason is reason else report["message"]
            detail = join_details(test.detail, report["detail"])
            test = replace(
                test, outcome=Outcome.SKIPPED, message=message, detail=detail, reason=reason
            )
        elif report["outcome"] == "skipped" and not is_subtest and test.outcome is Outcome.PASSED:
            test = replace(test, outcome=Outcome.SKIPPED, message=report["message"], reason=reason)

        if report["phase"] in ("setup", "call", "subtest"):
            self._running[test_id] = test
        else:
            self._running.pop(test_id, None)
            self._add_result(test)

    def _fail_overdue_tests(self, end: ProcessEnd) -> None:
        """The tests that ran beside them stay unfinished, except those that had already failed."""
        self.ended_in.update(self._overdue)
        message = f"The test timed out: it took more than test-timeout, {end.test_timeout:g} s"
        for test_id in self._overdue:
            self._fail(test_id, Reason.TIMED_OUT, message, end)

        for test in self._running.values():
            if test.outcome is Outcome.FAILED:
                self._add_result(test)

    def _fail_in_test(self, test_id: str, end: ProcessEnd, what_happened: str) -> None:
        self.ended_in.add(test_id)
        if end.timed_out:
            message = f"{what_happened} while it ran (the limit is for the whole process)"
            self._fail(test_id, Reason.TIMED_OUT, message, end)
        else:
            self._fail(test_id, Reason.CRASHED, f"{what_happened} while it ran", end)

    def _fail(self, test_id: str, reason: Reason, message: str, end: ProcessEnd) -> None:
        detail = end.log_tail
        unfinished = self._running.pop(test_id, None)
        if unfinished:
            detail = f"{unfinished.detail}\n\n{detail}"

        failure = TestResult(
            test_id, Outcome.FAILED, message=f"{message}.", detail=detail.strip(), reason=reason
        )
        self._add_result(failure)

    def _add_result(self, test: TestResult) -> None:
        if self._check:
            test = self._check(test)
        test = self._details.shorten(test)

        # A plugin may report one test several times. Its passes must not hide its failures.
        earlier = self.results.get(test.id)
        if earlier and earlier.outcome in (Outcome.FAILED, Outcome.FLAKY):
            if test.outcome is Outcome.FAILED:
                self.results[test.id] = test
            return
        self.results[test.id] = test

        if test.outcome is not Outcome.FAILED:
            self._clean_tests.setdefault(test.file, []).append(test)
            self._unfinished_in_file[test.file] -= 1
            if self._unfinished_in_file[test.file] == 0:
                self._newly_clean_files.append(test.file)


def _file_of(test_id: str) -> str:
    return test_id.partition("::")[0]
