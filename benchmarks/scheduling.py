"""Replay two real suites through the scheduler and the sharding, in simulated time."""

import heapq
import random
import statistics
import sys
from dataclasses import replace

from cardrun.hardware.groups import Groups
from cardrun.suite.schedule.batches import Batch, take_shard
from cardrun.suite.schedule.demand import CardAllocator, Demand
from cardrun.suite.schedule.order import allocate_next
from suites import SUITES
from timing import verdict

CARDS = 8
SHARDS = 8
TRIALS = 200
# A wrong duration is off by up to this fraction.
ERROR = 0.3


def finish_time(believed: list[Batch], true_seconds: dict[str, float]) -> float:
    waiting = list(believed)
    allocator = CardAllocator(range(CARDS), Groups(aligned=True))
    now = 0.0
    running: list[tuple[float, tuple[int, ...]]] = []

    while waiting or running:
        for batch, group in allocate_next(waiting, allocator):
            waiting.remove(batch)
            heapq.heappush(running, (now + true_seconds[batch.name], group))

        now, group = heapq.heappop(running)
        allocator.release(group)
    return now


def with_wrong_durations(batches: list[Batch], rng: random.Random) -> list[Batch]:
    misjudged = []
    for batch in batches:
        factor = rng.uniform(1 - ERROR, 1 + ERROR)
        misjudged.append(replace(batch, seconds=batch.seconds * factor))
    return misjudged


def heaviest_shard(batches: list[Batch]) -> float:
    loads = []
    for index in range(1, SHARDS + 1):
        shard = take_shard(batches, index, SHARDS)[0]
        loads.append(sum(batch.card_seconds for batch in shard))
    return max(loads)


def replay(name: str) -> list[bool]:
    batches = []
    for cards, times in SUITES[name].items():
        for number, seconds in enumerate(times):
            batches.append(Batch(f"{cards}-{number}", Demand(cards), seconds))

    true_seconds = {batch.name: batch.seconds for batch in batches}
    weights = [batch.card_seconds for batch in batches]
    bound = sum(weights) / CARDS
    shard_bound = max(sum(weights) / SHARDS, *weights)

    rng = random.Random(1)
    trials = [finish_time(with_wrong_durations(batches, rng), true_seconds) for _ in range(TRIALS)]
    noisy = statistics.median(trials)
    exact = finish_time(batches, true_seconds)
    heaviest = heaviest_shard(batches)

    return [
        verdict(f"{name}: finish / lower bound", exact / bound, most=1.02),
        verdict(f"{name}: the median with wrong durations", noisy / bound, most=1.03),
        verdict(f"{name}: heaviest shard / bound", heaviest / shard_bound, most=1.02),
    ]


def main() -> int:
    met = []
    for name in SUITES:
        met += replay(name)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
