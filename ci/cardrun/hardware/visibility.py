"""Visibility variables, such as CUDA_VISIBLE_DEVICES: obeying inherited ones, and setting them.

At most two variables apply to a job. The vendor's main variable names cards of the host. A
subfilter then chooses among those by position, so ROCR_VISIBLE_DEVICES=4,5,6,7 together with
HIP_VISIBLE_DEVICES=1,3 leaves the cards 5 and 7.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import SLICE_PREFIX, Card
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

# These entries mean "no card", and a runtime ignores all that follows them.
_END_MARKS = ("-1", "NoDevFiles", "none")

# An empty value has shown all cards under some drivers.
NO_CARDS = "-1"


def granted(vendor: Vendor, cards: Sequence[Card], environ: Mapping[str, str]) -> list[Card]:
    """List the cards that the inherited variables leave to us, in the order of their indices."""
    all_cards = sorted(cards, key=runtime_position)

    visible = all_cards
    for step, variable in enumerate(inherited(vendor, environ)):
        value = environ[variable]
        if variable in vendor.subfilters:
            visible = _select(variable, value, visible, by_position=True)
        elif step == 0:
            visible = _select(variable, value, all_cards, by_position=False)
        else:
            # This is Slurm's grant. It names cards of the host too, so a card must be in both.
            allowed = _select(variable, value, all_cards, by_position=False)
            allowed_keys = {card.key for card in allowed}
            visible = [card for card in visible if card.key in allowed_keys]

    return sorted(visible, key=lambda card: card.index)


def inherited(vendor: Vendor, environ: Mapping[str, str]) -> list[str]:
    """List the variables that narrow this vendor's cards, in the order in which they apply."""
    obeyed = vendor.variables if vendor.obeys_each_variable else vendor.variables[:1]
    variables = [name for name in obeyed if name in environ][:1]

    second = _second_variable(vendor, environ)
    if second is None:
        return variables

    # Slurm and many scripts put the same list in two variables, and mean it only once.
    if variables and environ[variables[0]] == environ[second]:
        return variables
    return [*variables, second]


def environ_for_cards(
    vendor: Vendor, cards: Sequence[Card], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return a copy of `environ` under which a process sees exactly these cards."""
    changed = dict(environ)

    for variable in vendor.subfilters:
        changed.pop(variable, None)

    for variable, value in vendor.fixed.items():
        if value is None:
            changed.pop(variable, None)
        else:
            changed[variable] = value

    if vendor.sole_variable:
        for variable in vendor.variables:
            changed.pop(variable, None)
        positions = sorted(runtime_position(card) for card in cards)
        changed[vendor.sole_variable] = ",".join(map(str, positions)) or NO_CARDS
        return changed

    if vendor.counting_variable:
        changed[vendor.counting_variable] = ",".join(map(str, range(len(cards)))) or NO_CARDS

    # Huawei's Ascend runtime shows no card at all unless the numbers are in ascending order.
    selectors = sorted((card.selector for card in cards), key=_numeric_order)
    for variable in vendor.variables:
        changed[variable] = ",".join(selectors) or NO_CARDS

    return changed


def _second_variable(vendor: Vendor, environ: Mapping[str, str]) -> str | None:
    for variable in vendor.subfilters:
        if variable in environ:
            return variable

    # Slurm states its grant in the CUDA variable, whoever made the cards.
    if vendor.variables and "SLURM_JOB_ID" in environ and CUDA_VARIABLE in environ:
        return CUDA_VARIABLE
    return None


def _select(variable: str, value: str, cards: list[Card], *, by_position: bool) -> list[Card]:
    """List the cards that a variable names, each once and in the variable's order."""
    entries = _parse_entries(value)

    selected = {}
    for entry in entries:
        if entry.startswith(SLICE_PREFIX):
            matches = [_mig_device(entry, entries.index(entry))]
        elif not entry.isdecimal():
            matches = match_uuid(entry, cards)
        elif by_position:
            matches = _match_position(int(entry), cards)
        else:
            matches = _match_number(entry, cards)

        if len(matches) != 1:
            raise Unavailable(
                f"{variable}={','.join(entries)} names '{entry}', which is not one of the "
                f"{len(cards)} cards that it can choose from. Correct the variable or unset it."
            )

        card = matches[0]
        selected[card.key] = card

    return list(selected.values())


def _parse_entries(value: str) -> list[str]:
    entries = []
    for part in value.split(","):
        entry = part.strip()
        if entry in _END_MARKS:
            break
        if entry:
            entries.append(entry)
    return entries


def _mig_device(uuid: str, index: int) -> Card:
    """Make a card for a slice of an NVIDIA card. The tool lists only whole cards."""
    return Card(index=index, key=uuid, selector=uuid, name="MIG device", uuid=uuid)


def match_uuid(prefix: str, cards: Sequence[Card]) -> list[Card]:
    def has_prefix(name: str | None) -> bool:
        return name is not None and name.lower().startswith(prefix.lower())

    # The runtime may know a card by another id than the tool does.
    return [card for card in cards if has_prefix(card.uuid) or has_prefix(card.selector)]


def _match_position(position: int, cards: list[Card]) -> list[Card]:
    if position >= len(cards):
        return []
    return [cards[position]]


def _match_number(number: str, cards: list[Card]) -> list[Card]:
    matches = []
    for card in cards:
        runtime_number = card.selector if card.position is None else str(card.position)
        if runtime_number == number:
            # A test gets the very number that we were given, so it cannot land outside the grant.
            matches.append(replace(card, selector=number))
    return matches


def runtime_position(card: Card) -> int:
    return card.index if card.position is None else card.position


def _numeric_order(selector: str) -> int:
    return int(selector) if selector.isdecimal() else 0
