"""What the nodes are told, and the keys under which they leave things for each other."""

from dataclasses import dataclass
from typing import Any, ClassVar

from cardrun.model.results import Shard
from cardrun.suite.arguments import PytestArguments

ADDRESS_KEY = "node-0/address.json"
JOB_FOLDER_KEY = "results/job-folder.tgz"


@dataclass(frozen=True)
class NodeOrder:
    FORMAT: ClassVar[int] = 1

    job: str
    # With this, the nodes sign their messages.
    key: str
    # The folder of the settings, each node's state folder, and the store.
    root: str
    states: list[str]
    store: str
    # A store of this job alone, which all nodes and the client reach.
    exchange: str

    # The name of the CI service, and the other fields of the client's CiRun.
    service: str | None
    run: dict[str, Any]
    shows_details: bool

    archive_url: str
    wheel_url: str
    artifacts_url: str | None
    assignments: list[str]
    fresh: bool
    shard: Shard | None
    is_only_job: bool
    arguments: PytestArguments
    rerun: list[str]


@dataclass(frozen=True)
class Address:
    """Where node 0 waits for the others. The port is 0 if it has ended without needing them."""

    FORMAT: ClassVar[int] = 1

    host: str
    port: int
