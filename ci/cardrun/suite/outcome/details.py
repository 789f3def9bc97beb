"""Bounding the text that a job's results hold about its failures. The logs have all of it."""

import re
from dataclasses import replace

from cardrun.guest.testing.shorten import cut_middle
from cardrun.model.results import TestResult

MAX_DETAIL_LENGTH = 120_000
# The more characters a job has kept so far, the fewer it keeps for each further failure.
_LIMITS = ((4_000_000, MAX_DETAIL_LENGTH), (12_000_000, 4_000), (24_000_000, 600))
_LAST_LIMIT = 200
_MAX_MESSAGE_LENGTH = 2_100
# The guest puts such a line before each part of a test's output, which follows its traceback.
_OUTPUT_HEADING = re.compile(r"\n----- [^\n]+ -----\n")


class DetailBudget:
    def __init__(self) -> None:
        self._kept = 0

    def shorten(self, test: TestResult) -> TestResult:
        if not test.detail and not test.message:
            return test

        limit = next((limit for total, limit in _LIMITS if self._kept < total), _LAST_LIMIT)
        detail = _shorten_detail(test.detail, limit)
        message = cut_middle(test.message, min(limit, _MAX_MESSAGE_LENGTH))

        self._kept += len(detail) + len(message)
        return replace(test, message=message, detail=detail)


def split_detail(detail: str) -> tuple[str, str]:
    """A failure's traceback, and the test's output with its headings."""
    heading = _OUTPUT_HEADING.search(detail)
    if heading is None:
        return detail, ""
    return detail[: heading.start()], detail[heading.start() :]


def join_details(earlier: str, later: str) -> str:
    """The detail of a test that has failed twice, as in its body and then in its teardown."""
    first_traceback, first_output = split_detail(earlier)
    traceback, output = split_detail(later)

    # pytest repeats the output of a test's earlier phases.
    if not output.startswith(first_output):
        output = first_output + output

    tracebacks = f"{first_traceback}\n\n{traceback}".strip()
    return _shorten_detail(tracebacks + output.rstrip(), MAX_DETAIL_LENGTH)


def _shorten_detail(detail: str, limit: int) -> str:
    """The output gives way before the traceback does."""
    if len(detail) <= limit:
        return detail

    traceback, output = split_detail(detail)
    traceback = cut_middle(traceback, limit)
    room = max(limit - len(traceback), _LAST_LIMIT)
    return traceback + cut_middle(output, room)
