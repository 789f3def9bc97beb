"""What every place for a job's nodes is asked, and what it tells. It only starts and ends them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cardrun.config.schema import Settings
from cardrun.model.jobs import Job
from cardrun.process.run import Shell

# Python's arguments on each node. The order's file, the rank and the node's address follow them.
NODE_PROGRAM = ("-m", "cardrun.job.nodes.main")


@dataclass(frozen=True)
class Request:
    job: Job
    settings: Settings
    environ: Mapping[str, str]
    # The file that tells each node what to do. It holds secrets.
    order: Path

    def log(self, rank: int | str) -> Path:
        """Where the place is to put what a node prints."""
        return self.order.with_name(f"node-{rank}.log")

    def shell(self, log: Path) -> Shell:
        """For a command that lasts as long as the nodes do."""
        commands = log.with_name("commands.txt")
        return Shell(self.settings.root, self.environ, log, math.inf, command_log=commands)


@dataclass(frozen=True)
class Status:
    # Why not all nodes have started yet, and for how many seconds that may stay so.
    waiting: str = ""
    patience: float = math.inf
    # Which node has failed, with the cluster's reason.
    failure: str = ""
    # Whether node 0 has ended.
    has_ended: bool = False


class Place(Protocol):
    """Making one starts the nodes. They also end if cardrun is killed."""

    poll_seconds: float

    def status(self) -> Status: ...

    def stop(self) -> None:
        """Ask the nodes to end, without waiting."""

    def close(self) -> list[str]:
        """Call this after `stop`. The nodes' logs are then complete. Return warnings."""
