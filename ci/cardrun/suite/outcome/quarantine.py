"""The setting `quarantine`: tests that run, and whose failures do not fail their job.

The guest excuses the failures that pytest reports. This excuses those that only the host sees, such
as a crash.
"""

from collections.abc import Mapping
from dataclasses import replace

from cardrun.guest.shared.selection import Selectors
from cardrun.model.results import Outcome, Reason, TestResult

_SEEN_BY_THE_HOST = {
    Reason.CRASHED,
    Reason.TIMED_OUT,
    Reason.PROCESS_FAILED,
    Reason.NOT_RUN,
    Reason.SLOWER_THAN_BASELINE,
    Reason.METRIC_REGRESSED,
}


class Quarantine:
    def __init__(self, reasons: Mapping[str, str]) -> None:
        self._reasons = reasons
        self._selectors = Selectors(reasons)

    def apply(self, test: TestResult, *, from_command: bool = False) -> TestResult:
        """Mark a test that the setting names, and excuse its failure."""
        matches = self._selectors.matching(test.id)
        if not matches:
            return test

        test = replace(test, quarantine=self._reasons[matches[0]])
        if test.outcome is Outcome.FAILED and (from_command or test.reason in _SEEN_BY_THE_HOST):
            return replace(test, outcome=Outcome.SKIPPED, reason=Reason.QUARANTINED)
        return test
