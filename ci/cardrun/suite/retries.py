"""Turning one batch's events into results, and deciding what a fresh process must run next."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cardrun.base.text import plural
from cardrun.model.results import Outcome, Reason, TestResult

# A fixture that hangs or crashes would otherwise take each of its tests down in turn.
_MOST_TIMEOUTS, _MOST_CRASHES = 3, 50
# A busy host can slow a whole process down, so a slow benchmark is measured again.
_REMEASUREMENTS = 2
# Why a test that has passed must fail all the same.
Objection = Callable[[TestResult], str | None]


@dataclass(frozen=True)
class Ending:
    """How a process ended."""

    code: int | None
    timed_out: bool
    cause: str
    tail: str


@dataclass
class _Attempt:
    """What one process has told so far."""

    log: str
    importing: str | None = None
    collected: list[str] | None = None
    running: dict[str, TestResult] = field(default_factory=dict)
    reported: dict[str, TestResult] = field(default_factory=dict)
    finished: bool = False


class Progress:
    """One batch, across all of its processes."""

    def __init__(
        self, name: str, retries: int, stop_at_first: bool, objection: Objection | None = None
    ) -> None:
        self.name, self._retries, self._stop_at_first = name, retries, stop_at_first
        self._objection = objection
        self._objected: set[str] = set()
        self.results: dict[str, TestResult] = {}
        # What the next process is to leave out.
        self.done: set[str] = set()
        self.excluded: set[str] = set()
        self.strays: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._suspects: set[str] = set()
        self._timeouts = self._crashes = 0
        self._now = _Attempt("")

    @property
    def failed(self) -> bool:
        return any(each.outcome == "failed" for each in self.results.values())

    @property
    def log_explains(self) -> bool:
        """Whether something failed of which pytest knows."""
        return bool({t for t, e in self.results.items() if e.outcome == "failed"} - self._objected)

    @property
    def current(self) -> str:
        return next(iter(self._now.running), self.name)

    def begin(self, log: str) -> None:
        self._now = _Attempt(log)

    def feed(self, event: Mapping[str, Any]) -> None:
        now = self._now
        match event["event"]:
            case "importing":
                now.importing = event["id"]
            case "imported" if event["id"] == now.importing:
                now.importing = None
            case "collected":
                now.collected = event["ids"]
            case "started":
                now.running.setdefault(event["id"], TestResult(event["id"], Outcome.PASSED))
            case "report":
                self._report(event)
            case "excluded":
                self.excluded.add(event["pattern"])
            case "finished" | "worker":
                now.finished |= event["event"] == "finished"
                self.strays.update(event["strays"])

    def clean_files(self) -> set[str]:
        """The files whose tests have all passed or been skipped in the running process."""
        now = self._now
        files = {test_id.partition("::")[0] for test_id in now.collected or ()}
        return files - {
            test_id.partition("::")[0]
            for test_id in now.collected or ()
            if test_id not in now.reported or now.reported[test_id].outcome == "failed"
        }

    def interrupt(self, why: str) -> None:
        """The job stopped this process, so what it had not finished is not its fault."""
        self._leave_out([*self._now.running, *self._unreported()], why)

    def end_command(self, results: Sequence[TestResult], ending: Ending) -> bool:
        """As `end`, for a command: its results come all at once, and it can only be run whole."""
        for result in results:
            self._record(result)
        if not self._failed_now() and (ending.code or ending.timed_out or ending.code is None):
            during = re.findall(r"\[ RUN +\] (\S+)", ending.tail)[-1:]  # GoogleTest's line.
            self._blame(self.name, ending, " in ".join([f"The command {ending.cause}", *during]))
        elif self.name in self.results and self.name not in self._now.reported:
            self._record(TestResult(self.name, Outcome.PASSED))
        return any(map(self._may_retry, self._failed_now()))

    def end(self, ending: Ending) -> bool:
        """Close a pytest process's account, and tell whether another process is needed."""
        now, cause = self._now, f"The test process {ending.cause}"
        if now.importing:
            now.collected = None
        culprits = [now.importing] if now.importing else list(now.running)
        whose = " (the limit is for the whole process)" * ending.timed_out
        for test_id in culprits:
            self._blame(test_id, ending, f"{cause} while it ran{whose}")
        left, any_failed = self._unreported(), bool(self._failed_now())
        expected = (0, 5, *((1, 2) if any_failed else ()))
        if not culprits and (ending.code not in expected or ending.timed_out or not now.finished):
            self._blame(self.name, ending, cause)
        elif left and not any_failed:
            self._blame(self.name, ending, f"pytest left {plural(len(left), 'test')} unrun")
        if now.collected is not None:
            for test_id in self._suspects - now.reported.keys():
                self._record(TestResult(test_id, Outcome.PASSED))  # This time, the file imported.
        return self._plan_next(bool(culprits), ending, left)

    def _failed_now(self) -> set[str]:
        return {test_id for test_id, each in self._now.reported.items() if each.outcome == "failed"}

    def _may_retry(self, test_id: str) -> bool:
        least = _REMEASUREMENTS if test_id in self._objected else 0
        return self._failures[test_id] <= max(self._retries, least)

    def _plan_next(self, crashed: bool, ending: Ending, left: list[str]) -> bool:
        now, failed = self._now, self._failed_now()
        again = set(filter(self._may_retry, failed))
        self._suspects = again - set(now.collected or ())
        # A process that failed as a whole has proved nothing until its tests pass in another.
        if self.name not in again or now.collected is None:
            self.done |= now.reported.keys() - again
        self._timeouts += ending.timed_out
        self._crashes += crashed
        if self._stop_at_first and failed - again:
            self._leave_out(left, "the job stops at its first failure")
        elif again or (crashed and (left or now.collected is None)):
            if again or (self._timeouts < _MOST_TIMEOUTS and self._crashes < _MOST_CRASHES):
                return True
            for test_id in left:
                self._record(
                    TestResult(
                        test_id,
                        "failed",
                        message="Not run: too many timeouts or crashes before it.",
                    )
                )
        else:
            self._leave_out(left, "pytest stopped early")
        return False

    def _report(self, event: Mapping[str, Any]) -> None:
        test_id, phase, outcome = event["id"], event["phase"], event["outcome"]
        result = self._now.running.get(test_id) or TestResult(test_id, Outcome.PASSED)
        if phase != "subtest":
            seconds = result.seconds + event["seconds"]
            result = replace(result, seconds=seconds, properties=event["properties"])
        if outcome in ("failed", "rerun"):  # pytest-rerunfailures says "rerun".
            result = replace(
                result,
                outcome="failed" if outcome == "failed" else "flaky",
                message=result.message if result.outcome == "failed" else event["message"],
                detail=f"{result.detail}\n\n{event['detail']}".strip(),
            )
        elif outcome == "skipped" and phase != "subtest" and result.outcome == "passed":
            result = replace(result, outcome="skipped", message=event["message"])
        self._now.running[test_id] = result
        if phase not in ("setup", "call", "subtest"):
            self._record(self._now.running.pop(test_id))

    def _blame(self, test_id: str, ending: Ending, message: str) -> None:
        earlier = self._now.running.pop(test_id, None)
        detail = f"{earlier.detail if earlier else ''}\n\n{ending.tail}".strip()
        self._record(TestResult(test_id, Outcome.FAILED, message=f"{message}.", detail=detail))

    def _record(self, result: TestResult) -> None:
        result = replace(result, log=self._now.log)
        before = self.results.get(result.id)
        self._objected.discard(result.id)
        if result.outcome != "failed" and self._objection and (why := self._objection(result)):
            result = replace(result, outcome="failed", message=why)
            self._objected.add(result.id)
        if result.outcome == "failed":
            self._failures[result.id] += 1
        elif before and before.outcome in ("failed", "flaky"):
            # A pass keeps the failure's message and log. A skip is no pass.
            passed = result.outcome != "skipped"
            good = replace(before, seconds=result.seconds, properties=result.properties)
            result = replace(good, outcome="flaky") if passed else before
            self._failures[result.id] += not passed
        self.results[result.id] = self._now.reported[result.id] = result

    def _unreported(self) -> list[str]:
        return [each for each in self._now.collected or () if each not in self._now.reported]

    def _leave_out(self, test_ids: Iterable[str], why: str) -> None:
        for test_id in test_ids:
            self.results.setdefault(
                test_id,
                TestResult(
                    test_id, Outcome.SKIPPED, message=f"not run: {why}", reason=Reason.NOT_RUN
                ),
            )
