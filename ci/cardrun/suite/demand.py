"""What a test asks for, and handing out a job's cards to meet that."""

from collections.abc import Iterable
from dataclasses import dataclass

from cardrun.hardware.groups import Groups


@dataclass(frozen=True)
class Demand:
    """Tests of one file that have the same demand run in the same process."""

    cards: int
    # The card memory that it needs. None means whole cards.
    memory_gib: float | None = None
    # The suite that it belongs to. None means that it is part of every run.
    suite: str | None = None


# The indices of the cards that were handed out for one demand.
Allocation = tuple[int, ...]


class CardAllocator:
    """Knows which of a job's cards are free. An allocation may outlast several processes."""

    def __init__(self, indices: Iterable[int], groups: Groups) -> None:
        self._free = set(indices)
        self._groups = groups

    def allocate(self, demand: Demand) -> Allocation | None:
        """Take an allowed group of free cards. None if there is none at the moment."""
        allocation = self._groups.pick(demand.cards, self._free)
        if allocation:
            self._free.difference_update(allocation)
        return allocation

    def release(self, allocation: Allocation) -> None:
        self._free.update(allocation)
