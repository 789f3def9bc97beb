"""One job's place in the queue for cards: what it may take now, and what it has first call on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from cardrun.base.text import plural
from cardrun.hardware.cards import Card
from cardrun.hardware.leases import Ticket
from cardrun.hardware.vendor import Vendor

# Drivers free memory a little after a job ends. Until then its cards keep their queue.
DRAIN = 15.0


@dataclass
class Waiter:
    vendor: Vendor
    needs: int
    number: int
    # When each card was last seen idle, or held by a job of ours.
    _last_fine: dict[str, float] = field(default_factory=dict)

    def unclaimed(self, cards: Sequence[Card], others: Sequence[Ticket], now: float) -> list[Card]:
        taken = {key for each in others for key in each.cards}
        taken.update(key for each in self._ahead(others, now) for key in each.wants)
        return [card for card in cards if card.key not in taken]

    def choose(self, unclaimed: Sequence[Card]) -> list[Card]:
        """A group of idle cards, if there is one. Cards of unknown memory use come last."""
        idle = [card for card in unclaimed if not self.vendor.is_busy(card)]
        known = [card for card in idle if card.used_mib is not None]
        return self.vendor.pick(self.needs, known) or self.vendor.pick(self.needs, idle)

    def wants(self, cards: Sequence[Card], others: Sequence[Ticket], now: float) -> list[str]:
        """None while outsiders keep it from fitting, so that it holds up nobody behind it."""
        held = {key for each in others for key in each.cards}
        self._last_fine |= {
            c.key: now for c in cards if c.key in held or not self.vendor.is_busy(c)
        }
        hoped = [card for card in cards if now - self._last_fine.get(card.key, -math.inf) < DRAIN]
        return [card.key for card in hoped] if self.vendor.pick(self.needs, hoped) else []

    def obstacles(self, cards: Sequence[Card], others: Sequence[Ticket], now: float) -> list[str]:
        holders = [(each, [card for card in cards if card.key in each.cards]) for each in others]
        held = [card for _, theirs in holders for card in theirs]
        return [
            *(f"{listed(theirs)}: held by {each}" for each, theirs in holders if theirs),
            *(
                f"ahead in the queue, for {plural(each.needs, 'card')}: {each}"
                for each in self._ahead(others, now)
                if any(card.key in each.wants for card in cards)
            ),
            *(
                f"{listed([card])}: {card.used_mib:.0f} MiB in use outside cardrun "
                f"('idle-memory' is {self.vendor.idle_mib})"
                for card in cards
                if self.vendor.is_busy(card) and card not in held
            ),
        ]

    def _ahead(self, others: Sequence[Ticket], now: float) -> list[Ticket]:
        """A suspended job stops renewing its ticket, and so loses its first call."""
        return [each for each in others if each.number < self.number and now < each.until]


def listed(cards: Sequence[Card]) -> str:
    return f"card{'s' * (len(cards) > 1)} {','.join(str(card.index) for card in cards)}"
