"""Telling a job's logs from its data, where an input holds a whole job folder.

Tests may leave any file among the logs, such as a damaged archive or coverage data of their own.
"""

import re
from collections.abc import Collection
from typing import IO

from cardrun.model.manifests import BUNDLE_JUNIT, BUNDLE_RESULT

LOGS = "logs"
# A test process's log, such as "cuda_unit/logs/003-test_a.log".
PROCESS_LOG = re.compile(r"(?:(?P<folder>.*)/)?(?P<log>logs/\d+-[^/]*\.log)")
# A log that a test's server has left, such as "cuda_unit/logs/003-test_a/server.log".
SERVER_LOG = re.compile(r"(?:(?P<folder>.*?)/)??(?P<log>logs/\d+-[^/]*/.+)")
# A log is shown only from its end.
_LOG_TAIL_SIZE = 64 * 1024


def read_tail(head: bytes, rest: IO[bytes]) -> str:
    tail = head
    while block := rest.read(_LOG_TAIL_SIZE):
        tail = tail[-_LOG_TAIL_SIZE:] + block
    return tail[-_LOG_TAIL_SIZE:].decode(errors="replace")


def is_job_folder(prefix: str, paths: Collection[str]) -> bool:
    """`prefix` is empty or ends in a slash. A job writes these two files before all others."""
    return prefix + BUNDLE_RESULT in paths and prefix + BUNDLE_JUNIT in paths


def possible_job_folders(path: str) -> list[str]:
    """The prefixes of the folders among whose logs a test may have left this file."""
    prefixes = [path[: match.start()] for match in re.finditer(f"(?<![^/]){LOGS}/", path)]
    if PROCESS_LOG.fullmatch(path):
        return prefixes[:-1]
    return prefixes
