"""Staying inside inherited visibility variables, and setting them for a test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor


def granted(vendor: Vendor, cards: Sequence[Card], environ: Mapping[str, str]) -> list[Card]:
    """The cards that inherited variables leave to us."""
    every = sorted(cards, key=lambda card: card.index if card.position is None else card.position)
    left = None
    for name in inherited(vendor, environ):
        # A runtime reads no further than an entry that means "none".
        words = filter(None, map(str.strip, environ[name].split(",")))
        tokens = list(takewhile(lambda word: word not in ("-1", "NoDevFiles", "none"), words))
        relative = name in vendor.subfilters
        among = left if relative and left is not None else every
        picked = {c.key: c for c in (_named(t, among, name, tokens, relative) for t in tokens)}
        left = (
            [*picked.values()] if relative or left is None else [c for c in left if c.key in picked]
        )
    return sorted(every if left is None else left, key=lambda card: card.index)


def inherited(vendor: Vendor, environ: Mapping[str, str]) -> list[str]:
    """The variables that narrow this backend's cards, in the order in which they apply."""
    names = [name for name in vendor.variables[:1] if name in environ]
    second = [name for name in vendor.subfilters if name in environ][:1]
    # Slurm states its grant in the CUDA variable, whoever made the cards.
    if vendor.variables and not second and "SLURM_JOB_ID" in environ and CUDA_VARIABLE in environ:
        second = [CUDA_VARIABLE]
    # Slurm and many scripts put the same list in two variables, meaning it once.
    return names + [name for name in second if not names or environ[name] != environ[names[0]]]


def showing(vendor: Vendor, cards: Sequence[Card], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables under which a process sees exactly these cards."""
    # Ascend shows no card at all unless the ids ascend.
    selectors = sorted(
        (card.selector for card in cards), key=lambda s: int(s) if s.isdecimal() else 0
    )
    changed: dict[str, str | None] = {**environ, **dict.fromkeys(vendor.subfilters)}
    changed |= {**vendor.fixed, **dict.fromkeys(vendor.variables, ",".join(selectors))}
    return {name: value for name, value in changed.items() if value is not None}


def _named(token: str, cards: list[Card], variable: str, tokens: list[str], relative: bool) -> Card:
    if token.startswith("MIG-"):
        # The tool's rows are whole cards, so a slice of one is known by its id alone.
        return Card(tokens.index(token), token, token, "MIG device", token)
    if not token.isdecimal():
        matches = [card for card in cards if (card.uuid or "").lower().startswith(token.lower())]
    elif relative:
        matches = cards[int(token) : int(token) + 1]
    else:
        # A test gets the very number that we were given, so it cannot land outside the grant.
        matches = [
            replace(card, selector=token)
            for card in cards
            if (card.selector if card.position is None else str(card.position)) == token
        ]
    if len(matches) != 1:
        raise Unavailable(
            f"{variable}={','.join(tokens)} names '{token}', which is not one of the "
            f"{len(cards)} cards that it can choose from. Correct the variable or unset it."
        )
    return matches[0]
