"""Reading the values that all vendors' tools print: numbers, bus ids and the names of cards."""

import re
from collections.abc import Sequence

_LEADING_NUMBER = re.compile(r"\s*(\d+(?:\.\d+)?)")
_PCI_ADDRESS = re.compile(
    r"""(?:(?P<domain>[0-9a-f]+):)?
        (?P<slot>[0-9a-f]{2}:[0-9a-f]{2}\.\w)   # The bus, the device and the function.
    """,
    re.VERBOSE,
)


def parse_number(value: object) -> float | None:
    """Read the number at the start of a value such as "64 MiB". "[N/A]" gives None."""
    match = _LEADING_NUMBER.match(str(value))
    return float(match[1]) if match else None


def bus_key(value: object) -> str | None:
    """Spell a PCI address in one way, since tools differ in case and in the domain's width."""
    match = _PCI_ADDRESS.fullmatch(str(value).lower())
    if not match:
        return None

    domain = int(match["domain"] or "0", 16)
    return f"pci-{domain:04x}:{match['slot']}"


def unique_names(*preferred: Sequence[str | None], fallback: Sequence[str]) -> list[str]:
    """Give each card the first kind of name that it has, and that no other card shares.

    Each argument holds one kind of name for all cards, such as their UUIDs. The choice is made
    card by card, so that a faulty neighbour does not change the key under which a card is leased.
    """
    if len(set(fallback)) < len(fallback):
        raise ValueError("two cards have the same index")

    chosen = []
    for position, name in enumerate(fallback):
        for names in preferred:
            candidate = names[position]
            if candidate and names.count(candidate) == 1:
                name = candidate
                break
        chosen.append(name)
    return chosen
