"""Starting a batch under its launcher, and ending ranks that wait for each other in vain."""

import json
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.guest.protocol import LOGS_VARIABLE, RANK_SCRIPT, RANKS_FOLDER, RankOrder
from cardrun.guest.testing import start_rank
from cardrun.job.execute.variables import expand

# After a rank's error or death, the others get this long to come to the same point.
_PATIENCE_SECONDS = 5.0


def rank_log_name(rank: int | str) -> str:
    return f"rank-{rank}.log"


def launcher_command(
    command: str,
    pytest_argv: Sequence[str],
    words: Mapping[str, str],
    env: Mapping[str, str],
    events_file: Path,
) -> list[str]:
    """Write the script of the ranks beside the process's events, and return what starts them."""
    script = events_file.with_name(RANK_SCRIPT)
    shutil.copyfile(start_rank.__file__, script)
    order: RankOrder = {
        "argv": list(pytest_argv),
        "variables": list(env),
        "events_file": str(events_file),
        "ranks_folder": str(make_empty(events_file.with_name(RANKS_FOLDER))),
        "log": f"{env[LOGS_VARIABLE]}/{rank_log_name('{rank}')}",
    }
    script.with_suffix(".json").write_text(json.dumps(order))

    quoted = {word: shlex.quote(text) for word, text in {**words, "pytest": str(script)}.items()}
    return ["/bin/sh", "-c", expand(command, quoted)]


class Patience:
    """Tells when one trouble has lasted too long."""

    def __init__(self) -> None:
        self._trouble: object = None
        self._since = 0.0

    def has_run_out(self, trouble: object) -> bool:
        if trouble is None or trouble != self._trouble:
            self._trouble, self._since = trouble, time.monotonic()
        return time.monotonic() - self._since > _PATIENCE_SECONDS
