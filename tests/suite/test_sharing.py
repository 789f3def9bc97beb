"""Sharing cards and giving them back, on generated jobs whose processes and clock are simulated."""

import heapq
import random
from dataclasses import replace

import pytest

from cardrun.hardware.groups import Groups
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import CardAllocator, CardMemory, Demand, Sharing
from cardrun.suite.schedule.order import allocate_next

GIB = 1024
GROUPS = [Groups(), Groups(aligned=True), Groups(listed=((0, 2, 4, 6), (1, 3), (0, 2), (5, 7)))]


def allocator_of(count, *, processes=8, used_gib=0):
    memory = dict.fromkeys(range(count), CardMemory(80 * GIB, used_gib * GIB))
    return CardAllocator(range(count), Groups(), sharing=Sharing(memory, processes, processes))


def batches_of(*demands):
    return [Batch(f"f{number}", demand, 1) for number, demand in enumerate(demands)]


def started(allocator, *demands):
    return [cards for _, cards in allocate_next(batches_of(*demands), allocator)]


def random_demand(rng):
    if rng.random() < 0.6:
        return Demand(1, rng.choice([0.5, 4, 20, 35, 60, 78, 200, rng.uniform(0.1, 80)]))
    return Demand(rng.choice([0, 0, 1, 1, 2, 4, 8]))


def check_cards(running, sharing, held):
    without_cards = [batch for *_, batch, cards in running if not cards]
    assert len(without_cards) <= sharing.processes_without_cards
    assert all(batch.demand.cards == 0 for batch in without_cards)

    for card in range(8):
        demands = [batch.demand for *_, batch, cards in running if card in cards]
        assert card in held or not demands
        if len(demands) > 1:
            assert all(demand.memory_gib and not demand.is_rerun for demand in demands)
            assert len(demands) <= sharing.processes_per_card
            memory = sharing.memory[card]
            assert sum(d.memory_gib for d in demands) * GIB + memory.used_mib < memory.total_mib


@pytest.mark.parametrize("seed", range(150))
def test_no_card_is_over_its_memory_and_every_batch_runs_while_cards_go_back(seed):
    rng = random.Random(seed)
    known = rng.sample(range(8), rng.choice([8, 8, 5, 0]))
    memory = {card: CardMemory(rng.choice([24, 80]) * GIB, rng.choice([0, 3000])) for card in known}
    sharing = Sharing(memory, rng.choice([1, 3, 8]), rng.choice([1, 8]))
    allocator = CardAllocator(range(8), GROUPS[seed % 3], sharing=sharing)
    batches = batches_of(*[random_demand(rng) for _ in range(rng.randint(1, 50))])

    waiting, running, finished, now = list(batches), [], [], 0
    while waiting or running:
        for batch, cards in allocate_next(waiting, allocator):
            assert len(cards) == batch.demand.cards
            waiting.remove(batch)
            heapq.heappush(running, (now + rng.expovariate(1), batch.name, batch, cards))
        allocator.held -= allocator.unneeded(batch.demand for batch in waiting)

        assert running, "a batch can never start"
        check_cards(running, sharing, allocator.held)
        if not waiting:
            assert allocator.held == {card for *_, cards in running for card in cards}

        now, _, batch, cards = heapq.heappop(running)
        allocator.release(cards, batch.demand)
        if rng.random() < 0.2:
            failed_on = (*batch.demand.failed_on, cards)
            demand = replace(batch.demand, is_rerun=True, failed_on=failed_on)
            waiting.append(replace(batch, demand=demand))
        else:
            finished.append(batch.name)

    assert sorted(finished) == sorted(batch.name for batch in batches)


@pytest.mark.parametrize("seed", range(40))
def test_an_endless_stream_of_small_cases_does_not_starve_an_unmarked_one(seed):
    rng = random.Random(seed)
    count = rng.choice([1, 2, 8])
    allocator = allocator_of(count)
    stream = [Batch(f"s{n}", Demand(1, rng.choice([2, 9, 30])), 1) for n in range(100)]
    unmarked = Batch("unmarked", Demand(rng.randint(1, count)), 0)

    # Each process ends within one second of its start.
    running = [(rng.random(), *pair) for pair in allocate_next(stream, allocator)]
    now = 0
    while True:
        running.sort(key=lambda entry: entry[0])
        now, batch, cards = running.pop(0)
        assert now <= 1
        allocator.release(cards, batch.demand)

        chosen = allocate_next([unmarked, *stream], allocator)
        if any(batch is unmarked for batch, _ in chosen):
            break
        running += [(now + rng.random(), *pair) for pair in chosen]


@pytest.mark.parametrize(
    ("gib", "options", "expected"),
    [
        (20, {}, 3),
        (10, {}, 7),
        (1, {}, 8),
        (1, {"processes": 1}, 1),
        (20, {"used_gib": 20}, 2),
        (79, {}, 1),
        (200, {}, 1),
    ],
)
def test_how_many_cases_fit_on_a_card(gib, options, expected):
    assert started(allocator_of(1, **options), *[Demand(1, gib)] * 20) == [(0,)] * expected


def test_one_card_is_filled_before_the_next_and_the_rest_is_unneeded():
    allocator = allocator_of(4)

    assert started(allocator, *[Demand(1, 20)] * 4) == [(0,), (0,), (0,), (1,)]
    assert allocator.unneeded([]) == {2, 3}


def test_a_case_waits_for_a_card_that_is_large_enough():
    memory = {0: CardMemory(24 * GIB), 1: CardMemory(80 * GIB)}
    allocator = CardAllocator(range(2), Groups(), sharing=Sharing(memory, 8))

    assert started(allocator, Demand(1, 60), Demand(1, 60)) == [(1,)]


def test_cards_that_only_equally_wide_cases_are_left_for_are_unneeded():
    allocator = allocator_of(6)
    started(allocator, Demand(4))

    assert allocator.unneeded([Demand(4), Demand(0)]) == {4, 5}


def test_an_idle_card_is_kept_for_a_case_that_can_use_it_later():
    allocator = allocator_of(8)
    started(allocator, Demand(5), Demand(2))

    assert allocator.unneeded([Demand(3)]) == set()


def test_a_retry_waits_for_other_cards_and_falls_back_on_its_own():
    allocator = allocator_of(2)
    retry = Demand(1, is_rerun=True, failed_on=((1,),))
    assert started(allocator, Demand(1)) == [(0,)]

    assert started(allocator, retry) == []
    allocator.release((0,))
    allocator.held -= {0}
    assert started(allocator, retry) == [(1,)]
