"""Replay two real suites through the scheduler and the sharding, in simulated time."""

import heapq
import random
import statistics
import sys
from dataclasses import replace

from cardrun.hardware.groups import Groups
from cardrun.suite.batches import Batch, take_shard
from cardrun.suite.demand import CardAllocator, Demand
from cardrun.suite.schedule import allocate_next
from suites import SUITES
from timing import verdict

CARDS, SHARDS, TRIALS, ERROR = 8, 8, 200, 0.3


def finish(believed: list[Batch], true: dict[str, float]) -> float:
    waiting = list(believed)
    allocator = CardAllocator(range(CARDS), Groups(aligned=True))
    now = 0.0
    running: list[tuple[float, tuple[int, ...]]] = []
    while waiting or running:
        for batch, group in allocate_next(waiting, allocator):
            waiting.remove(batch)
            heapq.heappush(running, (now + true[batch.name], group))
        now, group = heapq.heappop(running)
        allocator.release(group)
    return now


def replay(name: str) -> list[bool]:
    batches = [
        Batch(f"{cards}-{n}", Demand(cards), seconds)
        for cards, times in SUITES[name].items()
        for n, seconds in enumerate(times)
    ]
    true = {batch.name: batch.seconds for batch in batches}
    weights = [batch.card_seconds for batch in batches]
    bound, rng = sum(weights) / CARDS, random.Random(1)

    def misjudged() -> list[Batch]:
        return [replace(b, seconds=b.seconds * rng.uniform(1 - ERROR, 1 + ERROR)) for b in batches]

    noisy = statistics.median(finish(misjudged(), true) for _ in range(TRIALS))
    shards = (take_shard(batches, index, SHARDS)[0] for index in range(1, SHARDS + 1))
    heaviest = max(sum(batch.card_seconds for batch in shard) for shard in shards)
    return [
        verdict(f"{name}: finish / lower bound", finish(batches, true) / bound, most=1.02),
        verdict(f"{name}: the median with wrong durations", noisy / bound, most=1.03),
        verdict(
            f"{name}: heaviest shard / bound",
            heaviest / max(sum(weights) / SHARDS, *weights),
            most=1.02,
        ),
    ]


if __name__ == "__main__":
    verdicts = [met for name in SUITES for met in replay(name)]
    sys.exit(not all(verdicts))
