"""Turning what a vendor's tool says about each card into cards."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardrun.hardware.cards import Card, unlisted_cards
from cardrun.hardware.parsing import bus_key, read_memory, unique_names


@dataclass(frozen=True)
class Row:
    """One card, with its values as the tool has printed them."""

    index: int
    # None if the output lacks it. That makes the card sick, unlike the tool's own "N/A".
    used: object
    total: object
    name: str = ""
    bus: str | None = None
    uuid: str | None = None
    fault: str | None = None
    # These are as in Card.
    device_number: int | None = None
    position: int | None = None
    selector: str | None = None
    link: str | None = None
    has_processes: bool = False
    takes_one_process: bool = False


def make_cards(
    maker: str,
    rows: Sequence[Row],
    *,
    counted: int = 0,
    other_lines: Sequence[str] = (),
    unit: str = "m",
) -> list[Card]:
    """A card without a row is sick: one of `other_lines` stands in its place, or it is among those
    that the tool has `counted`. `unit` is that of a bare figure.
    """
    if not rows:
        raise ValueError("nothing in it describes a card")

    buses = [bus_key(row.bus) for row in rows]
    uuids = [row.uuid for row in rows]
    keys = unique_names(buses, uuids, fallback=[f"{maker}-{row.index}" for row in rows])

    cards = []
    for row, key, bus in zip(rows, keys, buses, strict=True):
        memory = read_memory(row.used, row.total, default_unit=unit)
        fault = row.fault or memory.fault
        if row.used in (None, ""):
            fault = fault or "its memory use cannot be read"
        if memory.total_mib == 0:
            fault = fault or "its memory size reads 0"
        if any(buses) and not bus:
            fault = fault or "its bus id cannot be read"

        card = Card(
            index=row.index,
            key=key,
            selector=row.selector or str(row.index if row.position is None else row.position),
            name=row.name,
            uuid=row.uuid,
            used_mib=memory.used_mib,
            total_mib=memory.total_mib,
            position=row.position,
            bus=bus,
            fault=fault,
            device_number=row.device_number,
            link=row.link,
            has_processes=row.has_processes,
            takes_one_process=row.takes_one_process,
        )
        cards.append(card)

    missing = range(len(cards), counted)
    faults = ["the tool counts it, and does not list it in full" for _ in missing]
    return cards + unlisted_cards(cards, [*faults, *other_lines])


def with_unit(figure: str | None) -> str | None:
    """For a tool that always prints a unit. A figure without one has been cut short."""
    return figure if figure and figure[-1].isalpha() else None


def table_rows(output: str) -> list[list[str]]:
    """The cells of each line of a table that is drawn with | and -, except a line cut short."""
    lines = [line.strip() for line in output.splitlines()]
    rows = [line[1:-1].split("|") for line in lines if line.startswith("|") and line.endswith("|")]
    return [[cell.strip() for cell in row] for row in rows]


def named_values(text: str) -> dict[str, str]:
    """The lines "name : value" by their names in lower case. The first of a name counts."""
    values: dict[str, str] = {}
    for line in text.splitlines():
        name, colon, value = line.partition(":")
        if colon:
            values.setdefault(" ".join(name.lower().split()), value.strip())
    return values
