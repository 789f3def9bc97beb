"""Which of the cards that we see another job's ticket holds. Doubt means held.

Two jobs may know one card by different names: a probe may lose an id, two probes may give different
kinds of id, and a container may count its cards from 0.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cardrun.hardware.cards import SLICE_PREFIX, Card
from cardrun.hardware.leasing.leases import Claim, Ticket
from cardrun.hardware.vendor import Vendor


class HostCards:
    """All of one vendor's cards on this host, as one probe has shown them."""

    def __init__(self, vendor: Vendor, cards: Sequence[Card], *, simulated: bool = False) -> None:
        self.cards = list(cards)
        self._vendor = vendor
        self._simulated = simulated

        # Partitions of one card may share an id, which then tells nothing.
        counts = Counter(name for card in cards for name in (card.uuid, card.bus))
        self._shared_ids = {name for name, count in counts.items() if count > 1}

    def holding(self, ticket: Ticket, cards: Sequence[Card]) -> Ticket:
        """Write these cards into a ticket."""
        keys = [key for card in cards for key in (card.key, *card.part_of)]
        return replace(
            ticket,
            cards=list(dict.fromkeys(keys)),
            claims=[self._claim(card) for card in cards],
            kinds=[] if self._simulated else self._kinds,
            host_cards=len(self.cards),
        )

    def held_by(self, ticket: Ticket, cards: Iterable[Card]) -> list[Card]:
        """Those of these cards that a ticket holds, or may hold."""
        if ticket.is_unreadable:
            return list(cards)

        if self._simulated:
            return [card for card in cards if card.key in ticket.cards]

        if ticket.cards and not ticket.claims:
            return list(cards)  # Its names alone do not tell whose cards they are.
        return [card for card in cards if self._holds(ticket, card)]

    def _holds(self, ticket: Ticket, card: Card) -> bool:
        claims = ticket.claims
        if card.part_of:
            # Slices of one card do not exclude each other, so only a claim of the whole counts.
            whole_claims = [claim for claim in claims if not _is_slice(claim)]
            wholes = [whole for whole in self.cards if whole.key in card.part_of]
            return card.key in ticket.cards or any(
                self._may_be(whole, claim, ticket) for whole in wholes for claim in whole_claims
            )

        if card.key in ticket.cards and any(map(_is_slice, claims)):
            return True
        return any(self._may_be(card, claim, ticket) for claim in claims)

    @property
    def _kinds(self) -> list[str]:
        """Two backends drive the same kind of card if they share their maker or a variable."""
        return [self._vendor.maker, *self._vendor.variables[:1], *self._vendor.subfilters[:1]]

    def _claim(self, card: Card) -> Claim:
        # A simulated card, and a slice of a real one, have an index that says nothing to others.
        is_whole = not self._simulated and any(card.key == other.key for other in self.cards)
        return {
            "uuid": None if card.uuid in self._shared_ids else card.uuid,
            "bus": None if card.bus in self._shared_ids else card.bus,
            "index": card.index if is_whole else None,
        }

    def _may_be(self, card: Card, claim: Claim, ticket: Ticket) -> bool:
        own = self._claim(card)
        if _share_an_id(own, claim) or (card.key in _ids(claim).values()):
            return True

        is_other_kind = set(ticket.kinds).isdisjoint(self._kinds)
        has_other_id = bool(_ids(own).keys() & _ids(claim).keys())
        is_another_card = any(_share_an_id(self._claim(other), claim) for other in self.cards)
        if is_other_kind or has_other_id or is_another_card:
            return False

        # An index means the same to both only if both see the same number of cards.
        if claim["index"] is not None and ticket.host_cards == len(self.cards):
            return claim["index"] == card.index
        return True


def _ids(claim: Claim) -> dict[str, str]:
    ids = {"uuid": claim["uuid"], "bus": claim["bus"]}
    return {kind: value for kind, value in ids.items() if value}


def _is_slice(claim: Claim) -> bool:
    return (claim["uuid"] or "").startswith(SLICE_PREFIX)


def _share_an_id(one: Claim, other: Claim) -> bool:
    return bool(_bare_ids(one) & _bare_ids(other))


def _bare_ids(claim: Claim) -> set[tuple[str, str]]:
    """Users' probes may spell a UUID in capitals, or without the tool's prefix."""
    return {(kind, value.lower().removeprefix("gpu-")) for kind, value in _ids(claim).items()}
