"""The rules of the queue for cards, as one waiting job sees them.

A job that waits reserves the cards that it could use, and later jobs leave those alone. So a
stream of small jobs cannot starve a large one. But if programs outside cardrun keep a job from
fitting, it reserves nothing, since nobody knows when they will end.

The methods take the other jobs' tickets and the time as arguments. `pool.py` supplies both.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cardrun.base.text import plural
from cardrun.hardware.cards import Card, describe_cards
from cardrun.hardware.leasing.claims import HostCards
from cardrun.hardware.leasing.leases import Ticket
from cardrun.hardware.vendor import Vendor

# Drivers free a job's memory a little after it ends. Only a card that stays busy for this long
# without a lease is taken to belong to a program outside cardrun.
DRAIN_SECONDS = 15.0
# These are the shortest times between two messages, if the obstacles have changed and if not.
_UPDATE_SECONDS = 10.0
_REMINDER_SECONDS = 300.0
_SHARES_SYSTEM_MEMORY = re.compile(r"\bG[HB]\d00")


@dataclass
class Waiter:
    vendor: Vendor
    # The number of cards that the job needs.
    needs: int
    # The job's place in the queue.
    number: int
    # Whether its cards may be of several models, because no one model has enough.
    may_mix: bool = False
    # All cards of the host, by the latest probe.
    host: HostCards | None = None
    # The time at which each card was last seen idle or leased, by its key.
    _last_idle_or_leased: dict[str, float] = field(default_factory=dict)

    def pick(self, cards: Sequence[Card]) -> list[Card]:
        return self.vendor.pick(self.needs, cards, may_mix=self.may_mix)

    def unclaimed(self, cards: Sequence[Card], others: Sequence[Ticket], now: float) -> list[Card]:
        """List the cards that no job holds, and that no earlier job has reserved."""
        claimed = self._leased_keys(cards, others)
        for ticket in self._ahead(others, now):
            claimed.update(ticket.wants)

        return [card for card in cards if card.key not in claimed]

    def choose(self, unclaimed: Sequence[Card]) -> list[Card]:
        """Choose a group of idle cards, if there is one. Cards of unknown memory use come last."""
        not_busy = [card for card in unclaimed if not self.vendor.is_busy(card)]
        surely_idle = [card for card in not_busy if card.used_mib is not None]

        if group := self.pick(surely_idle):
            return group
        return self.pick(not_busy)

    def keys_to_reserve(
        self, cards: Sequence[Card], others: Sequence[Ticket], now: float
    ) -> list[str]:
        """List the cards that later jobs must leave to this one."""
        leased = self._leased_keys(cards, others)
        for card in cards:
            if card.key in leased or not self.vendor.is_busy(card):
                self._last_idle_or_leased[card.key] = now

        obtainable = [card for card in cards if not self._is_used_outside(card, now)]
        if not self.pick(obtainable):
            return []
        return [card.key for card in obtainable]

    def obstacles(self, cards: Sequence[Card], others: Sequence[Ticket], now: float) -> list[str]:
        """Describe each job and each busy card that is in the way."""
        lines = []

        for ticket in others:
            held = self._held_by(ticket, cards)
            if held:
                lines.append(f"{describe_cards(held)}: held by {ticket}")

        for ticket in self._ahead(others, now):
            if any(card.key in ticket.wants for card in cards):
                lines.append(f"ahead in the queue, for {plural(ticket.needs, 'card')}: {ticket}")

        leased = self._leased_keys(cards, others)
        for card in cards:
            if card.key in leased:
                continue
            if card.has_processes:
                lines.append(f"{describe_cards([card])}: a process outside cardrun uses it")
            elif self.vendor.is_busy(card):
                lines.append(
                    f"{describe_cards([card])}: {card.used_mib:.0f} MiB in use outside cardrun "
                    f"('idle-memory' is {self.vendor.idle_mib}){busy_hint(card)}"
                )

        return lines

    def _held_by(self, ticket: Ticket, cards: Sequence[Card]) -> list[Card]:
        return (self.host or HostCards(self.vendor, cards)).held_by(ticket, cards)

    def _leased_keys(self, cards: Sequence[Card], tickets: Sequence[Ticket]) -> set[str]:
        return {card.key for ticket in tickets for card in self._held_by(ticket, cards)}

    def _is_used_outside(self, card: Card, now: float) -> bool:
        last_seen = self._last_idle_or_leased.get(card.key)
        return last_seen is None or now - last_seen >= DRAIN_SECONDS

    def _ahead(self, others: Sequence[Ticket], now: float) -> list[Ticket]:
        """List the earlier jobs. A suspended one stops renewing its ticket, and is left out."""
        return [ticket for ticket in others if ticket.number < self.number and now < ticket.until]


class WaitMessages:
    """Tells the user what a job waits for, without filling the log."""

    def __init__(self, wanted: str, say: Callable[[str], None]) -> None:
        """`wanted` names the cards, as in "4 xpu cards"."""
        self._wanted = wanted
        self._say = say
        self._last_obstacles: list[str] = []
        self._last_shown = -math.inf

    def show(self, obstacles: list[str], now: float) -> None:
        if not obstacles:
            return

        is_repeat = obstacles == self._last_obstacles
        interval = _REMINDER_SECONDS if is_repeat else _UPDATE_SECONDS
        if now - self._last_shown <= interval:
            return

        self._say(f"Waiting for {self._wanted}:{_indented(obstacles)}")
        self._last_obstacles = obstacles
        self._last_shown = now

    def timed_out(self, timeout: float, obstacles: list[str]) -> str:
        heading = f"Gave up waiting for {self._wanted} after {timeout:g} s ('lease-timeout'):"
        return heading + _indented(obstacles)


def busy_hint(card: Card) -> str:
    """Linux uses these cards' memory as its own, for example to cache files."""
    if not _SHARES_SYSTEM_MEMORY.search(card.name):
        return ""
    return ". On this model, Linux may have put its own memory there: raise 'idle-memory'"


def _indented(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
