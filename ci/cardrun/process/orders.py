"""The JSON that `run.py` and the keeper exchange. The keeper imports this only for type checks."""

from typing import TypedDict


class EngineOrder(TypedDict):
    """How to start and remove the container in which a command runs."""

    # A folder that is mounted in the container, through which the two keepers talk.
    control: str
    # The variables of the engine's client.
    env: dict[str, str]
    # The client's command lines.
    run: list[str]
    remove: list[str]


class LimitPerTest(TypedDict):
    """The setting `test-timeout`, for one process."""

    seconds: float
    # Each running test has a file here.
    folder: str


class LogOrder(TypedDict):
    """How to publish a command's output if cardrun is gone at its end."""

    draft: str
    log: str
    secrets: list[str]


class Order(TypedDict):
    """What the keeper is to run."""

    argv: list[str]
    env: dict[str, str]
    timeout: float
    test_limit: LimitPerTest | None
    # Gets the file of each test that has reached its limit, and then the event "stopping".
    events_file: str | None
    # While this file exists, the time does not count, since a user is at a prompt.
    pause_file: str | None
    # The folder in which each measured process has a signal file, named by its process id.
    signal_folder: str | None
    # cardrun's process id. If that process is gone at the end, the keeper removes `temporary`.
    parent: int
    temporary: str | None
    log: LogOrder
    # None means that the command runs where the keeper does.
    engine: EngineOrder | None


class KeeperAnswer(TypedDict):
    """How the command ended. `run.ProcessResult` has the same fields, and explains them."""

    code: int | None
    timed_out: bool
    stacks: str
    leaked: list[str]
    stuck: list[str]
    engine_failed: bool
