"""What a test asks for, and handing out a job's cards to meet that."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cardrun.hardware.groups import Groups

MIB_PER_GIB = 1024
# This part of a card's memory is never handed out, since start-up peaks may overlap.
_HEADROOM = 0.05
# What the runtime takes in each process, beside the memory that the test allocates.
_RUNTIME_MIB = 512

# The indices of the cards that were handed out for one demand.
Allocation = tuple[int, ...]


@dataclass(frozen=True)
class Demand:
    """Tests of one file that have the same demand run in the same process."""

    cards: int
    # The memory that it needs on its one card, which it may then share. None means whole cards.
    memory_gib: float | None = None
    # The suite that it belongs to. None means that it is part of every run.
    suite: str | None = None
    # The name of the launcher that starts it on several ranks.
    launcher: str | None = None
    # Each node has `cards`.
    nodes: int = 1
    # A process that runs again after a failure never shares its card.
    is_rerun: bool = False
    # The cards of each earlier process whose failure has counted.
    failed_on: tuple[Allocation, ...] = ()


class CardMemory(NamedTuple):
    total_mib: float
    # What was in use when the job got the card.
    used_mib: float = 0.0

    @property
    def room_mib(self) -> float:
        """What the processes that share the card may take together."""
        return self.total_mib * (1 - _HEADROOM) - self.used_mib


@dataclass(frozen=True)
class Sharing:
    """How far a job's processes may run side by side without a card each."""

    # By a card's index. A card whose memory is unknown is missing, and is never shared.
    memory: Mapping[int, CardMemory] = field(default_factory=dict)
    processes_per_card: int = 1
    processes_without_cards: int = 1


class CardAllocator:
    """Knows which of a job's cards are free. An allocation may outlast several processes."""

    def __init__(
        self,
        indices: Iterable[int],
        groups: Groups,
        models: Mapping[int, str] | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """`models` has each card's model, by its index. One allocation never mixes them."""
        # The cards that the job holds at present. Only idle ones may be taken out.
        self.held = set(indices)

        self._groups = groups
        self._sharing = sharing or Sharing()
        self._whole: set[Allocation] = set()
        # For each card that is being shared, the MiB of each of its processes.
        self._shares: dict[int, list[float]] = {}
        self._without_cards = 0

        self._by_model: dict[str, set[int]] = {}
        for index in sorted(self.held):
            self._by_model.setdefault(models[index] if models else "", set()).add(index)

    def may_share(self, demand: Demand) -> bool:
        if demand.memory_gib is None or demand.is_rerun or self._sharing.processes_per_card == 1:
            return False
        return any(self._has_room(card, demand, []) for card in self._sharing.memory)

    def allocate(self, demand: Demand, reserved: Collection[int] = ()) -> Allocation | None:
        """Take an allowed group of cards. None if there is none at the moment.

        The `reserved` cards are to drain, so they get no process that would share them.
        """
        if demand.cards == 0:
            if self._without_cards >= self._sharing.processes_without_cards:
                return None
            self._without_cards += 1
            return ()

        eligible = self._eligible(demand)
        may_share = self.may_share(demand)
        if may_share:
            eligible = eligible.difference(reserved)
            if allocation := self._join_shared_card(demand, eligible):
                return allocation

        allocation = self._pick(demand.cards, eligible - self._busy)
        if allocation and may_share and self._has_room(allocation[0], demand, []):
            self._shares[allocation[0]] = [_share_mib(demand)]
        elif allocation:
            self._whole.add(allocation)
        return allocation

    def release(self, allocation: Allocation, demand: Demand | None = None) -> None:
        """`demand` is needed if the allocation may be a share of a card."""
        if not allocation:
            self._without_cards -= 1
        elif allocation in self._whole:
            self._whole.remove(allocation)
        else:
            assert demand is not None
            (card,) = allocation
            self._shares[card].remove(_share_mib(demand))
            if not self._shares[card]:
                del self._shares[card]

    def cards_to_drain(self, demand: Demand) -> Allocation:
        """The cards that a demand for whole ones would get, if no process shared them."""
        if not self._shares or not demand.cards or self.may_share(demand):
            return ()

        taken_whole = set().union(*self._whole)
        return self._pick(demand.cards, self._eligible(demand) - taken_whole) or ()

    def has_other_cards(self, demand: Demand) -> bool:
        """Whether the job holds a group on which the demand has not failed."""
        others = self.held.difference(*demand.failed_on)
        return self._pick(demand.cards, others) is not None

    def unneeded(self, waiting: Iterable[Demand]) -> set[int]:
        """The idle cards that none of the waiting demands can use, now or later."""
        busy = self._busy
        unneeded = self.held - busy
        if not unneeded:
            return unneeded

        demands = {demand for demand in waiting if demand.cards}
        widths = {demand.cards for demand in demands} | {len(group) for group in self._whole}
        if self._shares:
            widths.add(1)

        for demand in demands:
            eligible = self._eligible(demand)
            # Among equally wide processes, each waiting one takes the place of one that ends.
            if len(widths) > 1 or not self._pick(demand.cards, eligible & busy):
                unneeded -= eligible
        return unneeded

    @property
    def _busy(self) -> set[int]:
        return set(self._shares).union(*self._whole)

    def _eligible(self, demand: Demand) -> set[int]:
        """The cards that a demand is to wait for. Each wish is dropped if it cannot be met."""
        eligible = self.held
        for unwanted in (self._too_small(demand), *reversed(demand.failed_on)):
            others = eligible.difference(unwanted)
            if unwanted and self._pick(demand.cards, others):
                eligible = others
        return eligible

    def _too_small(self, demand: Demand) -> set[int]:
        needed_mib = (demand.memory_gib or 0) * MIB_PER_GIB
        memory = self._sharing.memory
        return {card for card in memory if memory[card].total_mib < needed_mib}

    def _pick(self, count: int, cards: set[int]) -> Allocation | None:
        # The model with the fewest free cards is tried first, which keeps room for wider tests.
        by_model = [indices & cards for indices in self._by_model.values()]
        for same_model in sorted(by_model, key=len):
            if allocation := self._groups.pick(count, same_model):
                return allocation
        return None

    def _join_shared_card(self, demand: Demand, eligible: set[int]) -> Allocation | None:
        """The fullest card that has room is taken, so that the others can be given back."""
        shares = self._shares
        for card in sorted(eligible & shares.keys(), key=lambda card: (-sum(shares[card]), card)):
            if self._has_room(card, demand, shares[card]):
                shares[card].append(_share_mib(demand))
                return (card,)
        return None

    def _has_room(self, card: int, demand: Demand, shares: Collection[float]) -> bool:
        memory = self._sharing.memory.get(card)
        if memory is None or len(shares) >= self._sharing.processes_per_card:
            return False
        return sum(shares) + _share_mib(demand) <= memory.room_mib


def _share_mib(demand: Demand) -> float:
    assert demand.memory_gib is not None
    return demand.memory_gib * MIB_PER_GIB + _RUNTIME_MIB
