"""A backend's cards on this host: finding them, and leasing a group of them."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from cardrun.base.errors import Unavailable
from cardrun.base.text import plural
from cardrun.base.tools import ToolNotFound
from cardrun.hardware.cards import Card, Tools, by_model, describe_cards, describe_models, of_model
from cardrun.hardware.grants import given_by_plugin, shows_only_grant, with_given_slices
from cardrun.hardware.leasing.claims import HostCards
from cardrun.hardware.leasing.leased import LeasedCards, LedgerEntry
from cardrun.hardware.leasing.leases import Lease, Ledger, Ticket
from cardrun.hardware.leasing.waiting import DRAIN_SECONDS, Waiter, WaitMessages
from cardrun.hardware.slices import with_whole_cards
from cardrun.hardware.slurm import granted_indices
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.visibility import granted, inherited

_UUID_PREFIXES = ("GPU-", "MIG-")
_SIMULATED_MIB = 80 * 1024
# A waiting job reads the ledger this often.
_POLL_SECONDS = 0.1
# Cards are taken only if a probe at most this old showed them idle.
_MAX_PROBE_AGE = 2.0
# While other jobs are in the way, probes are needed only to keep the job's reservation right.
_SLOW_PROBE_SECONDS = DRAIN_SECONDS / 2


@dataclass(frozen=True)
class _Probe:
    """What a waiting job last learned about the cards that it may use."""

    cards: list[Card]
    # If the probe failed, this says why, and `cards` are those of an earlier one.
    error: str | None = None
    finished: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.finished


class Pool:
    def __init__(
        self,
        name: str,
        vendor: Vendor,
        simulate: int,
        tools: Tools,
        *,
        gres: str = "gpu",
        model: str | None = None,
    ) -> None:
        self.name = name
        self.vendor = vendor
        self.environ = tools.environ
        # The number of simulated cards, which is 0 if the cards are real.
        self.simulated = simulate if vendor.has_cards else 0
        # The pattern that the cards' names must match. Simulated cards have no model.
        self.model = model if vendor.has_cards and not self.simulated else None
        # The host's cards by the latest probe, the sick ones too.
        self.host = HostCards(vendor, [])
        self.tools = tools
        self._gres = gres

    @property
    def noun(self) -> str:
        """What messages call one of the pool's cards."""
        if not self.vendor.has_cards:
            return f"{self.name} slot"
        if self.simulated:
            return f"simulated {self.name} card"
        return f"{self.name} card"

    def all_cards(self) -> list[Card]:
        """List every card of the host, with its memory use at this moment."""
        self.host = HostCards(self.vendor, self.probe(), simulated=self.simulated > 0)
        return self.host.cards

    def sick_card_warnings(self) -> list[str]:
        return [
            f"Card {card.index} is left out: {card.fault.rstrip('.')}."
            for card in self.host.cards
            if card.fault
        ]

    def probe(self) -> list[Card]:
        """Like `all_cards`, and safe to call in another thread."""
        if self.vendor.probe is None:
            return []
        if self.simulated:
            return [self._simulated_card(index) for index in range(self.simulated)]

        try:
            cards = self.vendor.probe(self.tools)
        except ToolNotFound as error:
            raise ToolNotFound(
                f"No {self.name} cards: {error} For simulated cards, set CARDRUN_SIMULATE=8."
            ) from error
        return sorted(cards, key=lambda card: card.index)

    def usable(self, needed: int) -> list[Card]:
        """List the cards that we may use. Fail if they can never make a group of `needed`."""
        if not self.vendor.has_cards or needed == 0:
            return [_slot(index) for index in range(needed)]

        all_cards = self.all_cards()
        environ = self._visibility_environ()
        variables = inherited(self.vendor, environ)

        cards = granted(self.vendor, all_cards, environ)
        cards = with_whole_cards(self.vendor, cards, all_cards, self.tools)
        if not variables:
            cards = self._granted_by_slurm(cards)
        if not self.simulated:
            cards = given_by_plugin(self.vendor, cards, all_cards, environ)

        if not self.vendor.pick(needed, cards, may_mix=True):
            raise Unavailable(self._explain_misfit(needed, len(all_cards), cards, variables))

        cards = [card for card in cards if not card.fault]
        if not self.vendor.pick(needed, cards, may_mix=True):
            heading = f"The job needs {plural(needed, self.noun)}, and too few healthy ones fit."
            raise Unavailable("\n".join([heading, *self.sick_card_warnings()]))
        if self.model:
            cards = self._of_model(self.model, needed, cards, all_cards)

        # A job mixes models only if no one model has enough cards for it.
        models = [name for name, same in by_model(cards).items() if self.vendor.pick(needed, same)]
        return [card for card in cards if card.name in models] or cards

    def _of_model(
        self, model: str, needed: int, cards: list[Card], all_cards: list[Card]
    ) -> list[Card]:
        matching = of_model(cards, model)
        if self.vendor.pick(needed, matching, may_mix=True):
            return matching

        message = (
            f"The job needs {plural(needed, self.noun)} whose name matches '{model}' ('model'), "
            f"and can never fit: this host has {describe_models(all_cards)}"
        )
        if cards != all_cards:
            message += f", of which the job may use {describe_models(cards)}"
        if len(matching) >= needed:
            message += f"; {describe_cards(matching)} hold no allowed group (see 'groups')"
        raise Unavailable(message + ".")

    @contextmanager
    def lease(
        self,
        needed: int,
        ledger: Ledger,
        owner: Ticket,
        timeout: float,
        say: Callable[[str], None],
    ) -> Iterator[LeasedCards]:
        """Hold an allowed group of idle cards. Jobs are served in the order in which they ask."""
        cards = self.usable(needed)
        if not self.vendor.has_cards or needed == 0:
            yield LeasedCards(cards)
            return

        keys = [card.key for card in cards]
        with ledger.locked() as others:
            last_number = max((other.number for other in others), default=0)
            ticket = replace(
                owner, since=time.time(), number=last_number + 1, needs=needed, among=keys
            )
            lease = Lease(ledger.folder)
            try:
                self._reserve(lease, ticket, keys)
            except OSError:
                lease.close()
                raise

        try:
            messages = WaitMessages(plural(needed, self.noun), say)
            group = self._wait(ledger, lease, ticket, cards, timeout=timeout, messages=messages)
            held = replace(ticket, needs=0, since=time.time())
            probe = partial(self.usable, 1)
            yield LeasedCards(
                group, LedgerEntry(ledger, lease, held, self.vendor, self.host, probe)
            )
        finally:
            lease.close()

    def _wait(
        self,
        ledger: Ledger,
        lease: Lease,
        ticket: Ticket,
        cards: list[Card],
        *,
        timeout: float,
        messages: WaitMessages,
    ) -> list[Card]:
        """Stay in the queue until a group is free, and write that group into the ticket."""
        may_mix = not self.vendor.pick(ticket.needs, cards)
        waiter = Waiter(self.vendor, needs=ticket.needs, number=ticket.number, may_mix=may_mix)
        probe = _Probe(cards)
        deadline = time.monotonic() + timeout

        while True:
            with ledger.locked(ignore=lease) as others:
                now = time.time()
                waiter.host = self.host
                unclaimed = waiter.unclaimed(probe.cards, others, now)

                group = waiter.choose(unclaimed)
                if group and self._is_current(probe):
                    lease.write(self.host.holding(replace(ticket, needs=0, since=now), group))
                    return group

                self._reserve(lease, ticket, waiter.keys_to_reserve(probe.cards, others, now))

            obstacles = waiter.obstacles(probe.cards, others, now)
            if probe.error:
                obstacles.append(probe.error)

            if time.monotonic() > deadline:
                raise Unavailable(messages.timed_out(timeout, obstacles))
            messages.show(obstacles, now)

            time.sleep(_POLL_SECONDS)
            if _is_probe_due(probe, waiter, unclaimed):
                probe = self._probe_again(probe, ticket.needs)

    def _reserve(self, lease: Lease, ticket: Ticket, keys: list[str]) -> None:
        """Keep later jobs off these cards, for long enough that a slow probe can finish."""
        expiry = time.time() + 3 * self.tools.timeout + 10
        lease.write(replace(ticket, wants=keys, until=expiry))

    def _is_current(self, probe: _Probe) -> bool:
        """Tell whether a probe can be trusted to say which cards are idle."""
        if probe.error:
            return False
        return self.simulated > 0 or probe.age < _MAX_PROBE_AGE

    def _probe_again(self, previous: _Probe, needed: int) -> _Probe:
        try:
            return _Probe(self.usable(needed))
        except Unavailable as error:
            # The tool may fail while a neighbour resets its cards. That must not empty the queue.
            return _Probe(previous.cards, error=str(error))

    def _simulated_card(self, index: int) -> Card:
        key = f"simulated-{self.vendor.maker}-{index}"
        return Card(
            index=index,
            key=key,
            selector=str(index),
            name="simulated",
            used_mib=0,
            total_mib=_SIMULATED_MIB,
        )

    def _visibility_environ(self) -> Mapping[str, str]:
        if not self.simulated:
            return with_given_slices(self.vendor, self.tools)

        # A variable that names real cards by UUID says nothing about simulated ones.
        return {
            name: value
            for name, value in self.environ.items()
            if not value.startswith(_UUID_PREFIXES)
        }

    @cached_property
    def _slurm_indices(self) -> set[int] | None:
        return granted_indices(self.tools, self._gres)

    def _granted_by_slurm(self, cards: list[Card]) -> list[Card]:
        indices = self._slurm_indices
        if not indices or shows_only_grant(cards, indices):
            return cards
        return [card for card in cards if card.index in indices]

    def _explain_misfit(
        self, needed: int, total: int, usable: list[Card], variables: list[str]
    ) -> str:
        wanted = plural(needed, self.noun)
        message = f"The job needs {wanted} and can never fit: this host has {total}"

        if variables:
            environ = self._visibility_environ()
            assignments = " and ".join(f"{name}={environ[name]}" for name in variables)
            message += f", of which {assignments} leaves {len(usable)}"
        elif len(usable) < total and self.environ.get(self.vendor.plugin_variable or ""):
            message += f", of which {self.vendor.plugin_variable} gives {len(usable)}"
        elif len(usable) < total:
            message += f", of which Slurm granted {len(usable)}"

        if len(usable) >= needed:
            cards = describe_cards(usable)
            message += f"; {cards} hold no allowed group of that size (see 'groups')"
        if 0 < self.simulated < needed:
            message += ". 'simulate' is the number of cards, as in CARDRUN_SIMULATE=8"
        return message + "."


def _is_probe_due(probe: _Probe, waiter: Waiter, unclaimed: list[Card]) -> bool:
    if waiter.pick(unclaimed):
        # No other job is in the way, so the next probe may end the wait.
        return probe.age > _MAX_PROBE_AGE
    return probe.age > _SLOW_PROBE_SECONDS


def _slot(index: int) -> Card:
    return Card(index=index, key=f"slot-{index}", selector=str(index))
