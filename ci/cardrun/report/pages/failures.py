"""The failed, flaky and quarantined tests, with all that explains each, grouped by their cause."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cardrun.base.text import first_few, first_line
from cardrun.model.results import JobReason, JobResult, Outcome, Reason, TestResult
from cardrun.report.inputs.merge import Input
from cardrun.suite.outcome.details import split_detail

# Such a message says what was compared, and nothing about why it differs.
_BARE_ASSERTION = re.compile(r"(rank \d+: )?(AssertionError:? ?)?(assert\b.*)?")
# pytest ends a traceback with the place where the exception was raised.
_PLACE = re.compile(r"(?m)^(\S+:\d+): ")
# Addresses, ports, sizes and process ids differ between failures that have one cause.
_NUMBER = re.compile(r"\b0x[0-9a-fA-F]+|\b\d+(\.\d+)?")


@dataclass(frozen=True)
class ShownTest:
    """A test that the report shows by itself, in the job that ran it."""

    input: Input
    result: JobResult
    test: TestResult
    remark: str

    @property
    def outcome(self) -> Outcome:
        """What the test did, even if its quarantine makes it count as skipped."""
        return Outcome.FAILED if self.test.reason is Reason.QUARANTINED else self.test.outcome

    @property
    def is_allowed(self) -> bool:
        return self.test.outcome is Outcome.FAILED and self.result.allowed_to_fail

    @property
    def traceback(self) -> str:
        traceback, _ = split_detail(self.test.detail)
        return traceback or self.test.message

    @property
    def output(self) -> str:
        _, output = split_detail(self.test.detail)
        return output.strip("\n")

    @property
    def has_process_ended(self) -> bool:
        """If so, its traceback is the end of its process's log, and the last lines matter most."""
        return self.test.reason in (Reason.CRASHED, Reason.TIMED_OUT, Reason.PROCESS_FAILED)

    @property
    def cards(self) -> list[int]:
        """The cards on which it last failed."""
        for attempt in reversed(self.test.attempts):
            if attempt.log == self.test.log:
                return attempt.cards

        return []

    def server_log_title(self, log: str) -> str:
        attempts = self.test.attempts
        for number, attempt in enumerate(attempts, start=1):
            if len(attempts) > 1 and log.startswith(attempt.log.removesuffix(".log") + "/"):
                return f"Server log of attempt {number}"
        return "Server log"

    @property
    def rerun(self) -> str:
        """An entry that stands for a command or a shared process reruns its whole job."""
        is_selector = self.test.file.endswith(".py")
        return rerun_command(self.result, self.test.id if is_selector else None)


@dataclass
class Group:
    """Tests with one outcome and one cause."""

    tests: list[ShownTest] = field(default_factory=list)

    @property
    def first(self) -> ShownTest:
        return self.tests[0]

    @property
    def cause(self) -> str:
        return first_line(self.first.test.message)

    @property
    def jobs(self) -> str:
        return first_few(list(dict.fromkeys(shown.input.name for shown in self.tests)))

    @property
    def remarks(self) -> str:
        """How many of its tests have each remark, such as "new: 3; known to be flaky: 1"."""
        counts = Counter(shown.remark for shown in self.tests if shown.remark)
        return "; ".join(f"{remark}: {count}" for remark, count in counts.items())


def rerun_command(result: JobResult, test_id: str | None = None) -> str:
    words = list(result.rerun) or ["nox", "-s", result.job]
    if test_id:
        words += [test_id] if "--" in words else ["--", test_id]
    return shlex.join(words)


def job_cause(result: JobResult) -> str:
    """A CI service cancels a job at its time limit, and its reader wants to know what hung."""
    unfinished = [test.id for test in result.remarkable if test.reason is Reason.NOT_RUN]
    if result.reason is not JobReason.CANCELLED or not unfinished:
        return result.cause
    return f"{result.cause}\nThese tests did not finish: {first_few(unfinished)}."


def failed_and_flaky(
    inputs: Sequence[Input], remarks: Mapping[tuple[str, str], str]
) -> list[ShownTest]:
    """Those that make the run fail come first, then the allowed failures, then the flaky tests."""
    tests = []
    for item in inputs:
        if not item.result:
            continue
        for test in item.result.remarkable:
            is_flaky = test.outcome is Outcome.FLAKY and not test.quarantine
            if test.outcome is Outcome.FAILED or is_flaky:
                remark = remarks.get((item.result.name, test.id), "")
                tests.append(ShownTest(item, item.result, test, remark))

    return sorted(tests, key=lambda shown: (shown.outcome is Outcome.FLAKY, shown.is_allowed))


def quarantined(inputs: Sequence[Input], remarks: Mapping[tuple[str, str], str]) -> list[ShownTest]:
    """The quarantined tests that ran. Those that passed come last."""
    tests = []
    for item in inputs:
        if not item.result:
            continue
        for test in (*item.result.remarkable, *item.result.passed):
            has_passed = test.outcome in (Outcome.PASSED, Outcome.FLAKY)
            if test.reason is Reason.QUARANTINED or (test.quarantine and has_passed):
                remark = remarks.get((item.result.name, test.id), "")
                tests.append(ShownTest(item, item.result, test, remark))

    return sorted(tests, key=lambda shown: shown.outcome is Outcome.PASSED)


def group_by_cause(tests: Iterable[ShownTest]) -> list[Group]:
    """The groups are in the order of their first tests."""
    groups: dict[object, Group] = {}
    for shown in tests:
        key = (shown.outcome, shown.is_allowed, _cause(shown))
        groups.setdefault(key, Group()).tests.append(shown)
    return list(groups.values())


def _cause(shown: ShownTest) -> str:
    if shown.outcome is Outcome.PASSED:
        return shown.test.id

    message = first_line(shown.test.message).strip()
    if _BARE_ASSERTION.fullmatch(message):
        places = _PLACE.findall(shown.traceback)
        return places[-1] if places else shown.test.id

    # The number in such a message is an exit code or a signal.
    if shown.has_process_ended:
        return message
    return _NUMBER.sub("0", message)
