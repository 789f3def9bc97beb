"""Telling the runner's faults from the project's, when an install or a build fails.

Neither uv nor pip nor a compiler has an exit code for them, so we must look at what they print.
"""

import os
import re
import shutil
from pathlib import Path

from cardrun.process.run import Shell

_NETWORK = re.compile(
    r"error sending request|Failed to fetch|NewConnectionError|Read timed out|ConnectTimeoutError"
    r"|Could not resolve host|Temporary failure in name resolution|Network is unreachable"
    r"|Failed to connect to|ProxyError|CERTIFICATE_VERIFY_FAILED|[Nn]etwork timeout"
    r"|HTTP status server error|too many 5\d\d error responses|HTTP error 5\d\d"
    r"|Too Many Requests|401 Unauthorized|403 Forbidden"
    r"|[Nn]etwork (connectivity is|was) disabled"
)
_RESOURCES = re.compile(
    r"No space left on device|Disk quota exceeded|Cannot allocate memory|Too many open files"
    r"|Input/output error|Stale file handle|Killed signal terminated program"
)
# A build that is denied something is most often at fault itself, so these are the installers' own
# words. uv ends the system's errors with their number: 13 is EACCES, and 30 is EROFS.
_INSTALLER = re.compile(
    r"Failed to initialize cache|Failed to (write to|read from) the \w+ cache"
    r"|\(os error (13|30)\)|Could not install packages due to an OSError: \[Errno (13|30)\]"
    r"|Failed to inspect Python interpreter|No interpreter found|Could not acquire lock"
)
# A download that was retried with success may be further up, and a parallel build prints on.
_LINES_FOR_NETWORK = 30
_LINES_FOR_RESOURCES = 300
_FULL_DISK_BYTES = 1 << 20


def is_runner_fault(shell: Shell, environment: Path | None = None) -> bool:
    """Whether the shell's last command failed because of the machine or its network."""
    # On a full disk, the message may not have reached the log.
    for folder in (shell.log.parent, shell.cwd, environment):
        if folder and os.path.isdir(folder) and _is_full(folder):
            return True

    last_lines = shell.tail(_LINES_FOR_NETWORK)
    if _NETWORK.search(last_lines) or _INSTALLER.search(last_lines):
        return True
    return bool(_RESOURCES.search(shell.tail(_LINES_FOR_RESOURCES)))


def _is_full(folder: Path) -> bool:
    usage = shutil.disk_usage(folder)
    # Some network file systems report no size at all.
    return usage.total > 0 and usage.free < _FULL_DISK_BYTES
