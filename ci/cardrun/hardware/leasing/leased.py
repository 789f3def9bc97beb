"""The cards that a job has leased, of which it may give some back early.

The job rewrites its ticket for that. A lock says only that a ticket is alive, so it does not matter
how many keepers have inherited the descriptor, and every release reads the shorter list.
"""

import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.claims import HostCards
from cardrun.hardware.leasing.leases import Lease, Ledger, Ticket
from cardrun.hardware.leasing.waiting import Waiter
from cardrun.hardware.vendor import Vendor


@dataclass(frozen=True)
class LedgerEntry:
    """A job's place in the ledger, with all that is needed to change it."""

    ledger: Ledger
    lease: Lease
    ticket: Ticket
    vendor: Vendor
    host: HostCards
    # Lists the healthy cards that the job may use, with their memory use at this moment.
    probe: Callable[[], list[Card]]

    def write(self, cards: Sequence[Card]) -> None:
        """Call this while the ledger is locked."""
        self.lease.write(self.host.holding(self.ticket, cards))


class LeasedCards:
    def __init__(self, cards: list[Card], entry: LedgerEntry | None = None) -> None:
        """Without `entry`, there are no cards, or they are slots that need no lease."""
        # All that the job was given, also those that it has given back.
        self.cards = cards
        # The descriptors that keep the cards leased for as long as any process has them open.
        self.locks = (entry.lease.fd,) if entry else ()

        self._entry = entry
        self._held_since = {card.index: time.monotonic() for card in cards}
        self._earlier_seconds = 0.0

    @property
    def card_seconds(self) -> float:
        """The time for which each card has been held so far, added up."""
        if self._entry is None:
            return 0.0

        now = time.monotonic()
        return self._earlier_seconds + sum(now - since for since in self._held_since.values())

    def give_back(self, indices: Collection[int]) -> None:
        """Let other jobs have these cards. No process of this job may still use them."""
        if self._entry is None:
            return

        with self._entry.ledger.locked(ignore=self._entry.lease):
            self._entry.write(self._cards_at(self._held_since.keys() - set(indices)))

        self.stop_clock(indices)

    def stop_clock(self, indices: Collection[int] | None = None) -> None:
        """These cards, or else all, no longer count as held."""
        now = time.monotonic()
        for index in list(self._held_since if indices is None else indices):
            self._earlier_seconds += now - self._held_since.pop(index)

    def busy_cards(self, indices: Collection[int]) -> list[Card]:
        """Those of these cards that the probe now shows in use."""
        entry = self._entry
        if entry is None or not indices:
            return []
        busy_keys = {card.key for card in entry.probe() if entry.vendor.is_busy(card)}
        return [card for card in self._cards_at(indices) if card.key in busy_keys]

    def take_back(self, indices: Collection[int]) -> set[int]:
        """Lease those of these cards again that are idle, and that no other job holds or awaits."""
        entry = self._entry
        if entry is None:
            return set()

        idle_keys = {card.key for card in entry.probe() if not entry.vendor.is_busy(card)}
        idle = [card for card in self._cards_at(indices) if card.key in idle_keys]
        last_in_queue = Waiter(entry.vendor, needs=1, number=sys.maxsize, host=entry.host)

        with entry.ledger.locked(ignore=entry.lease) as others:
            taken = {card.index for card in last_in_queue.unclaimed(idle, others, time.time())}
            entry.write(self._cards_at(self._held_since.keys() | taken))

        for index in taken:
            self._held_since.setdefault(index, time.monotonic())
        return taken

    def _cards_at(self, indices: Collection[int]) -> list[Card]:
        return [card for card in self.cards if card.index in indices]
