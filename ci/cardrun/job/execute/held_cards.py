"""A job's cards while its tests run: handing them out, and giving back those that have no work."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, describe_cards
from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.model.jobs import Job
from cardrun.suite.schedule.demand import CardAllocator, CardMemory, Demand, Sharing

MAX_MEMORY_SECONDS = 60
SECONDS_BETWEEN_PROBES = 0.5


class HeldCards:
    def __init__(
        self, job: Job, leased: LeasedCards, cards: list[Card], console: Console, *, may_share: bool
    ) -> None:
        """`cards` are those of the lease that belong to this node."""
        self._job = job
        self._leased = leased
        self._console = console
        self._by_index = {card.index: card for card in cards}
        self._may_give_back = self._may_probe = bool(leased.locks)
        self._expected_idle = set(self._by_index)
        # For the cards whose memory is awaited: since when, and the time of the last probe.
        self._busy_since: dict[tuple[int, ...], tuple[float, float]] = {}

        models = {card.index: card.name for card in cards}
        groups = job.backend.vendor.groups
        sharing = _sharing(job, cards, may_share=may_share)
        self.allocator = CardAllocator(self._by_index, groups, models, sharing)

    @property
    def all(self) -> list[Card]:
        """Those that were given back are among them."""
        return list(self._by_index.values())

    def at(self, indices: Iterable[int]) -> list[Card]:
        return [self._by_index[index] for index in indices]

    def are_idle(self, indices: Sequence[int]) -> bool:
        """Ask until this is true. That comes after a limit, also if the memory stays in use."""
        if not indices or self._job.is_simulated or not self._may_probe:
            return True

        now = time.monotonic()
        since, asked = self._busy_since.get(tuple(indices), (now, 0.0))
        if now - asked < SECONDS_BETWEEN_PROBES:
            return False
        try:
            busy = self._leased.busy_cards(self._expected_idle.intersection(indices))
        except Unavailable:
            self._may_probe = False  # A tool that hangs must not hold up every test.
            return True

        if busy and now - since < MAX_MEMORY_SECONDS:
            if not asked:
                self._console.detail(f"Waiting for the memory of {describe_cards(busy)}.")
            self._busy_since[tuple(indices)] = (since, time.monotonic())
            return False
        if busy:
            self._expected_idle -= {card.index for card in busy}
            self._console.warn(
                f"The memory of {describe_cards(busy)} is still in use {MAX_MEMORY_SECONDS} s "
                "after its test has ended. The next tests start all the same."
            )
        self._busy_since.pop(tuple(indices), None)
        return True

    def give_back_unneeded(self, waiting: Iterable[Demand], *, quietly: bool = False) -> None:
        if not self._may_give_back:
            return
        unneeded = self.allocator.unneeded(waiting)
        if not unneeded:
            return

        try:
            self._leased.give_back(unneeded)
        except Unavailable as error:
            self._may_give_back = False
            self._console.warn(f"{self._job.name} keeps its idle cards until it ends. {error}")
            return

        self.allocator.held -= unneeded
        if not quietly:
            cards = describe_cards(self.at(sorted(unneeded)))
            self._console.detail(f"{self._job.name} gives back {cards}.")

    def find_other_cards(self, demand: Demand) -> None:
        """For a retry, lease again what the job has given back, if that is still free."""
        allocator = self.allocator
        given_back = self._by_index.keys() - allocator.held
        wanted = given_back.difference(*demand.failed_on)
        # Another job may have used a card meanwhile, so it would need another reset.
        if not wanted or self._job.settings.reset or allocator.has_other_cards(demand):
            return

        with suppress(Unavailable):
            taken = self._leased.take_back(wanted)
            allocator.held |= taken
            if taken:
                cards = describe_cards(self.at(sorted(taken)))
                self._console.say(f"{self._job.name} takes {cards} again, for a retry.")


def _sharing(job: Job, cards: Sequence[Card], *, may_share: bool) -> Sharing:
    memory = {}
    for card in cards:
        if card.total_mib and card.used_mib is not None and not card.takes_one_process:
            memory[card.index] = CardMemory(card.total_mib, card.used_mib)

    most = job.settings.processes_per_card
    return Sharing(
        memory=memory,
        processes_per_card=most if may_share and job.shares_cards else 1,
        processes_without_cards=most,
    )
