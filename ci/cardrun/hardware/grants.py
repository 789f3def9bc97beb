"""The cards that a device plugin has given to the container in which cardrun runs.

A privileged container sees all of its host's cards, and only the plugin's variable says which are
its own.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from cardrun.hardware.cards import SLICE_PREFIX, Card, Tools
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.visibility import match_uuid

# "3", "0-3", "3:1" for a slice of card 3, or with the model first, as in "Ascend910-3".
_NUMBERS = re.compile(r"(?:Ascend\w+-)?(?P<first>\d+)(?:-(?P<last>\d+)|:\d+)?")


def with_given_slices(vendor: Vendor, tools: Tools) -> Mapping[str, str]:
    """In a container that is given slices, the tool shows their whole card, which others share."""
    environ = tools.environ
    value = environ.get(vendor.plugin_variable or "", "").strip()
    if ":" in value and vendor.probe_slices:
        # Such numbers are the host's. Unless it is privileged, a container lists only its slices.
        listed = vendor.probe_slices(tools)
        value = ",".join(listed) if len(listed) == len(value.split(",")) else value
    if not value.startswith(SLICE_PREFIX):
        return environ

    # There, a number in the visibility variable names a slice too.
    variable = vendor.variables[0]
    slices = {str(number): name.strip() for number, name in enumerate(value.split(","))}
    chosen = [entry.strip() for entry in environ.get(variable, value).split(",")]
    return {**environ, variable: ",".join(slices.get(entry, entry) for entry in chosen)}


def given_by_plugin(
    vendor: Vendor, cards: Sequence[Card], all_cards: Sequence[Card], environ: Mapping[str, str]
) -> list[Card]:
    """Choose among `cards`. `all_cards` are those that the vendor's tool shows."""
    value = environ.get(vendor.plugin_variable or "", "").strip()
    if value == "none":
        return []

    entries = [entry.strip() for entry in value.split(",") if entry.strip()]
    numbers: set[int] = set()
    by_id = []
    for entry in entries:
        if match := _NUMBERS.fullmatch(entry):
            numbers.update(range(int(match["first"]), int(match["last"] or match["first"]) + 1))
        else:
            by_id += match_uuid(entry, all_cards)

    if value.startswith(SLICE_PREFIX):
        return [card for card in cards if card.key in entries]
    # Words such as "all" and "void" name no card.
    if not numbers and not by_id and not value.startswith("GPU-"):
        return list(cards)
    if not by_id and shows_only_grant(all_cards, numbers or entries):
        return list(cards)

    given = {card.key for card in all_cards if card.device in numbers or card in by_id}
    return [card for card in cards if given.intersection(card.part_of or [card.key])]


def shows_only_grant(cards: Sequence[Card], grant: Collection[object]) -> bool:
    """A grant has the host's numbers. Where the other cards are hidden, ours may have new ones."""
    return len(cards) <= len(grant)
