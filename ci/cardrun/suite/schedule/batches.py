"""Grouping a job's pieces into batches, and dividing those among shards and processes."""

import heapq
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.model.results import Shard
from cardrun.suite.route.routing import Piece
from cardrun.suite.schedule.demand import Demand

# The name of the batch for tests that only pytest can find, such as doctests.
OTHER_FILES = "(other files)"
# The names of the batches in which several files share a process.
UNIT_BATCH = "unit tests"
CARDLESS_UNIT_BATCH = "unit tests without cards"
BENCH_BATCH = "benchmarks"

_SECONDS_IF_UNKNOWN = 60.0
# Shards must weigh a batch alike on any host, so they assume this card and this many processes.
_USUAL_CARD_GIB = 80
_USUAL_PROCESSES_PER_CARD = 8


@dataclass(frozen=True)
class Batch:
    """What one test process is started for: pytest on some pieces, or a command."""

    name: str
    demand: Demand
    # How long it is expected to take.
    seconds: float
    pieces: Sequence[Piece] = ()
    runs_other_files: bool = False
    # Files among the cases that routing has passed over. A plugin may find tests in them.
    other_files: Sequence[str] = ()
    command: str | None = None
    # Whether it is likely to fail, in a job that stops at its first failure.
    goes_first: bool = False

    @property
    def key(self) -> str:
        """Its name in shards and in the stored durations."""
        return self.pieces[0].name if self.pieces else self.name

    @property
    def card_seconds(self) -> float:
        """Its weight in a shard. A batch without a card takes time too."""
        cards: float = self.demand.cards
        if self.demand.memory_gib:
            cards = min(self.demand.memory_gib / _USUAL_CARD_GIB, 1)
        return max(cards, 1 / _USUAL_PROCESSES_PER_CARD) * self.seconds


def is_shared_batch_name(name: str) -> bool:
    """Whether a result's id stands for a whole process of unit tests or of benchmarks."""
    names = "|".join([UNIT_BATCH, CARDLESS_UNIT_BATCH, BENCH_BATCH])
    return re.fullmatch(rf"({names})( \d+)?", name) is not None


def make_batches(
    pieces: Sequence[Piece],
    commands: Mapping[str, str],
    command_demand: Demand,
    measured: Mapping[str, float],
) -> list[Batch]:
    """One batch for each piece and each command.

    Its time is the measured one, else that of its `duration` markers, else the others' median.
    """
    known: dict[str, float] = {}
    for piece in pieces:
        seconds = measured.get(piece.name, piece.estimate)
        if piece.runs and seconds is not None:
            known[piece.name] = seconds
    for name in commands:
        if name in measured:
            known[name] = measured[name]
    typical = statistics.median(known.values()) if known else _SECONDS_IF_UNKNOWN

    batches = []
    for piece in pieces:
        seconds = known.get(piece.name, typical) if piece.runs else 0
        batches.append(Batch(piece.file, piece.demand or Demand(cards=0), seconds, [piece]))
    for name, command in commands.items():
        batches.append(Batch(name, command_demand, known.get(name, typical), command=command))
    return batches


def with_other_files(batches: Sequence[Batch], files: Sequence[str], demand: Demand) -> list[Batch]:
    """Let pytest look at these files in one process. They hardly ever need one of their own."""
    plain = [batch for batch in batches if not batch.demand.launcher]
    running = [batch for batch in plain if any(piece.runs for piece in batch.pieces)]
    if not running:
        return [*batches, Batch(OTHER_FILES, demand, seconds=0, other_files=files)]

    on_whole_cards = [each for each in running if each.demand.cards and not each.demand.memory_gib]
    chosen = (on_whole_cards or running)[0]
    return [replace(batch, other_files=files) if batch is chosen else batch for batch in batches]


def take_shard(batches: Sequence[Batch], index: int, count: int) -> tuple[list[Batch], Shard]:
    """One shard's batches, balanced by card time, and the record by which the report checks it."""
    weights = {batch.key: batch.card_seconds for batch in batches}
    keys = _split_evenly(weights, count)[index - 1]
    record = Shard(index, count, pieces=keys, whole=sorted(weights))

    taken = set(keys)
    return [batch for batch in batches if batch.key in taken], record


def share_processes(
    batches: Sequence[Batch], name: str, processes: int, demand: Demand
) -> list[Batch]:
    """Merge the batches of files into at most `processes` batches.

    Commands and the batches of launchers stay as they are.
    """
    apart = [batch for batch in batches if batch.command is not None or batch.demand.launcher]
    files = {batch.key: batch for batch in batches if batch.pieces and not batch.demand.launcher}
    has_other_files = any(batch.runs_other_files for batch in batches)

    weights = {key: batch.seconds for key, batch in files.items()}
    parts = [keys for keys in _split_evenly(weights, processes) if keys]
    if not parts and has_other_files:
        parts = [[]]

    merged = []
    for number, keys in enumerate(parts, start=1):
        batch = Batch(
            name=f"{name} {number}" if len(parts) > 1 else name,
            demand=demand,
            seconds=sum(weights[key] for key in keys),
            pieces=[files[key].pieces[0] for key in keys],
            runs_other_files=has_other_files and number == len(parts),
        )
        merged.append(batch)
    return apart + merged


def _split_evenly(weights: Mapping[str, float], count: int) -> list[list[str]]:
    """Give each name, heaviest first, to the lightest part. Equal weights give equal parts."""
    parts: list[list[str]] = [[] for _ in range(count)]
    # For each part: its weight, its number of names, and its index.
    heap = [(0.0, 0, index) for index in range(count)]

    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        weight, size, index = heapq.heappop(heap)
        parts[index].append(name)
        heapq.heappush(heap, (weight + weights[name], size + 1, index))

    return [sorted(part) for part in parts]
