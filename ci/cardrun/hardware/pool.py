"""A backend's cards on this host: finding them, and waiting for a group of them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

from cardrun.base.errors import Unavailable
from cardrun.base.text import plural
from cardrun.hardware.cards import Card, MissingTool, Tools
from cardrun.hardware.leases import Lease, Ledger, Ticket
from cardrun.hardware.slurm import granted_indices
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.visibility import granted, inherited
from cardrun.hardware.waiting import DRAIN, Waiter, listed

_IDS = ("GPU-", "MIG-")
_POLL = 0.1
_PROBE_PAUSE = 2.0
_NEWS, _REMINDER = 10.0, 300.0


@dataclass(frozen=True)
class Holding:
    cards: list[Card]
    locks: tuple[int, ...] = ()


class Pool:
    def __init__(
        self, name: str, vendor: Vendor, simulate: int, tools: Tools, gres: str = "gpu"
    ) -> None:
        self._slurms = cache(partial(granted_indices, tools, gres))
        self.name, self.vendor, self._tools, self.environ = name, vendor, tools, tools.environ
        self.simulated = simulate if vendor.probe else 0
        self.noun = f"{name} card" if vendor.probe else f"{name} slot"
        self.noun = f"simulated {self.noun}" if self.simulated else self.noun

    def all_cards(self) -> list[Card]:
        """Every card of the host, with its memory use of this moment."""
        if self.simulated or not self.vendor.probe:
            prefix = f"simulated-{self.vendor.maker}"
            return [
                Card(i, f"{prefix}-{i}", str(i), "simulated", used_mib=0)
                for i in range(self.simulated)
            ]
        try:
            return sorted(self.vendor.probe(self._tools), key=lambda card: card.index)
        except MissingTool as error:
            raise MissingTool(
                f"No {self.name} cards: {error} For simulated cards, set CARDRUN_SIMULATE=8."
            ) from None

    def usable(self, needed: int) -> list[Card]:
        """The cards that we may use. Fails at once if they can never make a group of `needed`."""
        if not self.vendor.probe:
            return [Card(i, f"slot-{i}", str(i)) for i in range(needed)]
        found = self.all_cards()
        # A real card's UUID says nothing about simulated ones.
        environ = {k: v for k, v in self.environ.items() if not (self.simulated and v[:4] in _IDS)}
        cards = granted(self.vendor, found, environ)
        names = inherited(self.vendor, environ)
        # Where Slurm hides the other cards, those that show may have new numbers.
        if not names and (grant := self._slurms()) and len(cards) > len(grant):
            cards = [card for card in cards if card.index in grant]
        if self.vendor.pick(needed, cards):
            return cards
        message = f"The job needs {plural(needed, self.noun)} and can never fit"
        message += f": this host has {len(found)}"
        if names:
            variables = " and ".join(f"{name}={self.environ[name]}" for name in names)
            message += f", of which {variables} leaves {len(cards)}"
        elif len(cards) < len(found):
            message += f", of which Slurm granted {len(cards)}"
        if len(cards) >= needed:
            message += f"; {listed(cards)} hold no allowed group of that size (see 'groups')"
        raise Unavailable(message + ".")

    @contextmanager
    def lease(
        self,
        needed: int,
        ledger: Ledger,
        owner: Ticket,
        patience: float,
        say: Callable[[str], None],
    ) -> Iterator[Holding]:
        """Hold an allowed group of idle cards. First come, first served."""
        cards = self.usable(needed)
        if not self.vendor.probe:
            yield Holding(cards)
            return
        with ledger.locked() as others:
            lease = Lease(ledger.folder)
            number = 1 + max((each.number for each in others), default=0)
            keys = [card.key for card in cards]
            ticket = replace(owner, since=time.time(), number=number, needs=needed, among=keys)
            lease.write(replace(ticket, wants=keys, until=self._renewed()))
        try:
            yield Holding(self._wait(ledger, lease, ticket, cards, patience, say), (lease.fd,))
        finally:
            lease.close()

    def _wait(
        self,
        ledger: Ledger,
        lease: Lease,
        ticket: Ticket,
        cards: list[Card],
        patience: float,
        say: Callable[[str], None],
    ) -> list[Card]:
        waiter = Waiter(self.vendor, ticket.needs, ticket.number)
        deadline, probed, probe_error = time.monotonic() + patience, time.monotonic(), ""
        said, said_at = "", -math.inf
        while True:
            with ledger.locked(lease) as others:
                now, age = time.time(), time.monotonic() - probed
                unclaimed = waiter.unclaimed(cards, others, now)
                fresh = not probe_error and (self.simulated or age < _PROBE_PAUSE)
                if fresh and (group := waiter.choose(unclaimed)):
                    lease.write(replace(ticket, cards=[c.key for c in group], needs=0, since=now))
                    return group
                wants = waiter.wants(cards, others, now)
                lease.write(replace(ticket, wants=wants, until=self._renewed()))
            obstacles = filter(None, [*waiter.obstacles(cards, others, now), probe_error])
            why, what = (
                "".join(f"\n  {each}" for each in obstacles),
                plural(ticket.needs, self.noun),
            )
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Gave up waiting for {what} after {patience:g} s ('lease-timeout'):{why}"
                )
            if why and now - said_at > (_REMINDER if why == said else _NEWS):
                say(f"Waiting for {what}:{why}")
                said, said_at = why, now
            time.sleep(_POLL)
            if age > (_PROBE_PAUSE if self.vendor.pick(ticket.needs, unclaimed) else DRAIN / 2):
                try:
                    cards, probe_error = self.usable(ticket.needs), ""
                except Unavailable as error:
                    probe_error = str(error)  # A neighbour's reset must not empty the queue.
                probed = time.monotonic()

    def _renewed(self) -> float:
        """By when a waiter will have written its ticket again, even after a slow probe."""
        return time.time() + 3 * self._tools.timeout + 10
