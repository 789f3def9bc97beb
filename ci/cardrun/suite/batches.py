"""From a job's pieces to the processes that it runs."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cardrun.model.results import Shard
from cardrun.suite.routing import Piece
from cardrun.suite.schedule import split

# Stands for what only pytest knows to be a unit test, such as a doctest. One process takes it.
REST = "(other files)"
UNIT, BENCH = "unit tests", "benchmarks"
_UNKNOWN_SECONDS = 60.0


@dataclass(frozen=True)
class Batch:
    """What one process runs: pytest on some pieces, or a command."""

    name: str
    cards: int
    seconds: float
    pieces: Sequence[Piece] = ()
    rest: bool = False
    command: str | None = None

    @property
    def key(self) -> str:
        """Its name in shards and in the stored durations."""
        return self.pieces[0].name if self.pieces else self.name


def weigh(
    pieces: Sequence[Piece], commands: Mapping[str, str], cards: int, measured: Mapping[str, float]
) -> list[Batch]:
    """A batch for each piece and each command, with its measured, estimated or typical time."""
    estimates = {each.name: each.estimate for each in pieces if each.runs} | dict.fromkeys(commands)
    known = {name: measured.get(name, estimate) for name, estimate in estimates.items()}
    times = [seconds for seconds in known.values() if seconds is not None]
    typical = statistics.median(times) if times else _UNKNOWN_SECONDS
    seconds = {name: typical if time is None else time for name, time in known.items()}
    return [
        *(Batch(each.file, each.cards, seconds.get(each.name, 0), [each]) for each in pieces),
        *(Batch(name, cards, seconds[name], command=text) for name, text in commands.items()),
    ]


def take_shard(batches: Sequence[Batch], index: int, count: int) -> tuple[list[Batch], Shard]:
    """One shard's part, balanced by card time, and the record by which the report checks it."""
    weights = {each.key: each.cards * each.seconds for each in batches}
    names = split(weights, count)[index - 1]
    return [each for each in batches if each.key in names], Shard(
        index, count, names, sorted(weights)
    )


def share_processes(batches: Sequence[Batch], name: str, processes: int, cards: int) -> list[Batch]:
    """Let files share at most so many processes, each with so many cards."""
    files = {each.key: each for each in batches if each.command is None}
    weights = {key: each.seconds for key, each in files.items() if key != REST}
    shares = [share for share in split(weights, processes) if share] or [[]] * (REST in files)
    return [
        *(each for each in batches if each.command is not None),
        *(
            Batch(
                name=name + (f" {number}" if len(shares) > 1 else ""),
                cards=cards,
                seconds=sum(weights[key] for key in share),
                pieces=[files[key].pieces[0] for key in share],
                rest=REST in files and number == len(shares),
            )
            for number, share in enumerate(shares, 1)
        ),
    ]
