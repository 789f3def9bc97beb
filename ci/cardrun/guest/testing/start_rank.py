"""The script that a launcher starts on each rank. It runs pytest, and reports its exit code.

It exits with 0 whatever happens, since a launcher would otherwise end the ranks that are still
reporting. The host copies it beside its order, and it imports nothing of the guest.
"""

from __future__ import annotations

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol import RankOrder

# The variables in which launchers give a process its rank, and the number of ranks.
_RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PADDLE_TRAINER_ID": "PADDLE_TRAINERS_NUM",
    "SLURM_PROCID": "SLURM_NTASKS",
}


def main() -> None:
    order: RankOrder = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    rank, ranks = _take_rank(order)

    signals: list[int] = []
    env = os.environ | {"CARDRUN_RANK": str(rank), "CARDRUN_RANKS": str(ranks)}
    with open(order["log"].replace("{rank}", str(rank)), "wb") as log:
        _tell_host(order, event="rank_started", rank=rank, ranks=ranks)
        # MPICH gives a rank its connection as an open descriptor.
        pytest = subprocess.Popen(
            [*order["argv"], *sys.argv[1:]],
            env=env,
            stdout=log,
            stderr=log,
            close_fds=False,
            start_new_session=True,
        )

    def on_signal(signum: int, frame: object) -> None:
        # Launchers end a rank with either signal. Only after SIGINT do `finally` blocks run, and a
        # second one would interrupt them.
        if not signals:
            with suppress(ProcessLookupError):
                os.killpg(pytest.pid, signal.SIGINT)
        signals.append(signum)

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, on_signal)
    code = pytest.wait()
    if not signals:
        _tell_host(order, event="rank_exited", rank=rank, code=code)


def _take_rank(order: RankOrder) -> tuple[int, int]:
    """Return this rank and the number of ranks, which is 0 if the launcher does not tell."""
    folder = Path(order["ranks_folder"])
    given = [name for name in _RANK_VARIABLES if os.environ.get(name, "").isdecimal()]
    if not given:
        for rank in itertools.count():
            with suppress(FileExistsError):
                (folder / str(rank)).touch(exist_ok=False)
                return rank, 0

    # A variable that the launcher has inherited may be that of a job around it.
    name = min(given, key=lambda name: name in order["variables"])
    rank = int(os.environ[name])
    (folder / str(rank)).touch()
    return rank, int(os.environ.get(_RANK_VARIABLES[name]) or 0)


def _tell_host(order: RankOrder, **event: object) -> None:
    with open(order["events_file"], "a") as events:
        events.write(json.dumps(event) + "\n")


if __name__ == "__main__":
    main()
