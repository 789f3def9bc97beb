import heapq
import random

import pytest

from cardrun.hardware.groups import Groups
from cardrun.suite.schedule.batches import Batch, take_shard
from cardrun.suite.schedule.demand import CardAllocator, Demand
from cardrun.suite.schedule.order import allocate_next

HALVES = ((0, 2, 4, 6), (1, 3, 5, 7), (0, 2), (4, 6), (1, 3))
GROUPS = [
    (Groups(), lambda group: True),
    (
        Groups(aligned=True),
        lambda g: (
            g == tuple(range(g[0], g[0] + len(g))) and g[0] % len(g) == 0 and len(g) in (1, 2, 4, 8)
        ),
    ),
    (Groups(listed=HALVES), lambda group: group in HALVES or len(group) in (1, 8)),
]


def suite(rng):
    times = (rng.choice([0, 1, rng.uniform(1, 500)]) for _ in range(rng.randint(0, 40)))
    return [
        Batch(f"f{n}", Demand(rng.choice([1, 1, 1, 2, 3, 4, 8])), time)
        for n, time in enumerate(times)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_each_batch_runs_once_on_an_allowed_group_of_free_cards(seed):
    rng = random.Random(seed)
    groups, allowed = GROUPS[seed % 3]
    batches = suite(rng)
    waiting, running, started = list(batches), [], []
    allocator = CardAllocator(range(8), groups)
    while waiting:
        free = set(range(8)).difference(*(group for _, group in running))
        for batch, group in allocate_next(waiting, allocator):
            assert len(group) >= batch.demand.cards
            assert allowed(group)
            assert free.issuperset(group)
            free -= set(group)
            waiting.remove(batch)
            started.append(batch.name)
            heapq.heappush(running, (rng.random(), group))
        assert not any(groups.pick(batch.demand.cards, free) for batch in waiting), (
            "cards idle needlessly"
        )
        _, finished = heapq.heappop(running)
        allocator.release(finished)
    assert sorted(started) == sorted(batch.name for batch in batches)


@pytest.mark.parametrize("seed", range(40))
def test_shards_partition_the_suite_in_any_order_and_are_balanced(seed):
    rng = random.Random(seed)
    batches, count = suite(rng), rng.choice([1, 2, 3, 8, 50])
    shards = [
        take_shard(rng.sample(batches, len(batches)), i, count)[0] for i in range(1, count + 1)
    ]
    assert sorted(batch.name for shard in shards for batch in shard) == sorted(
        batch.name for batch in batches
    )
    loads = [sum(batch.card_seconds for batch in shard) for shard in shards]
    assert (
        max(loads) - min(loads) <= max((batch.card_seconds for batch in batches), default=0) + 1e-6
    )
