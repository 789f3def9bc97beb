"""Bounding the text that a job's results hold about its failures. The logs have all of it."""

import re
from dataclasses import replace

from cardrun.guest.shorten import cut_middle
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


def _shorten_detail(detail: str, limit: int) -> str:
    """The output gives way before the traceback does."""
    if len(detail) <= limit:
        return detail

    heading = _OUTPUT_HEADING.search(detail)
    if heading is None:
        return cut_middle(detail, limit)

    traceback = cut_middle(detail[: heading.start()], limit)
    room = max(limit - len(traceback), _LAST_LIMIT)
    return traceback + cut_middle(detail[heading.start() :], room)
