"""The order in which batches take cards."""

import math
from collections.abc import Sequence

from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Allocation, CardAllocator, Demand

_Size = tuple[int, bool, float]


def allocate_next(
    waiting: Sequence[Batch], allocator: CardAllocator, at_most: int | None = None
) -> list[tuple[Batch, Allocation]]:
    """Choose the batches to start now, and allocate their cards.

    The widest goes first, while whole groups are free, and a whole card goes before the largest
    share of one. Among equal ones the longest goes first, which leaves short ones to even out the
    end. Narrower ones fill the remaining cards.
    """
    demands = {batch.demand for batch in waiting}
    sizes = {demand: _size(demand, allocator) for demand in demands}
    in_order = sorted(waiting, key=lambda batch: _priority(batch, sizes[batch.demand]))

    chosen: list[tuple[Batch, Allocation]] = []
    unmet: set[Demand] = set()
    # A shared card would never become idle while each ended process is replaced by another.
    reserved: set[int] = set()
    for batch in in_order:
        if len(chosen) == at_most:
            break
        if batch.demand in unmet:
            continue

        allocation = allocator.allocate(batch.demand, reserved)
        if allocation is None:
            unmet.add(batch.demand)
            reserved.update(allocator.cards_to_drain(batch.demand))
        else:
            chosen.append((batch, allocation))
    return chosen


def _priority(batch: Batch, size: _Size) -> tuple[bool, _Size, float, str]:
    return not batch.goes_first, size, -batch.seconds, batch.name


def _size(demand: Demand, allocator: CardAllocator) -> _Size:
    """The least goes first. A rerun is early, since it tells whether a card is bad."""
    share = demand.memory_gib if allocator.may_share(demand) else None
    return (-demand.cards, not demand.is_rerun, -(share or math.inf))
