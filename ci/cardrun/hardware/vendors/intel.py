"""Intel's GPUs, read from its xpu-smi. Kunlunxin has a tool of the same name.

One call lists the cards as JSON. Two more for each card give its size and its memory in use.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolTimeout
from cardrun.hardware.cards import Card, OtherVendorsTool, Tools
from cardrun.hardware.parsing import parse_json, parse_number
from cardrun.hardware.rows import Row, make_cards, named_values, table_rows
from cardrun.hardware.vendor import Vendor

_MASK = "ZE_AFFINITY_MASK"
_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
_WHOLE_CARDS = "COMPOSITE"
_USED_MEMORY = "GPU Memory Used (MiB)"
_TILE = re.compile(r"Tile \d+:")


def probe(tools: Tools) -> list[Card]:
    return tools.with_own_tool(["xpu-smi"], lambda tool: _probe_with(tools, tool))


def is_intels_tool(tools: Tools, tool: str) -> bool:
    _, stdout, stderr = tools.run([tool])
    return "Intel" in (stdout or stderr)


def _probe_with(tools: Tools, tool: str) -> list[Card]:
    try:
        rows = tools.read([tool, "discovery", "-j"], parse_list)
    except ToolTimeout:
        raise
    except Unavailable as error:
        if is_intels_tool(tools, tool):
            raise
        raise OtherVendorsTool(f"{tool} is not Intel's xpu-smi. {error}") from error

    rows_and_tiles = [_with_details(tools, tool, row) for row in rows]
    _check_inherited_mask(tools, [tiles for _, tiles in rows_and_tiles])
    return make_cards("intel", [row for row, _ in rows_and_tiles])


def parse_list(output: str) -> list[Row]:
    entries: list[dict[str, Any]] = parse_json(output)["device_list"]
    if not entries:
        raise ValueError("it lists no card")

    # Tests get a variable that makes the runtime count the cards in this order.
    buses = sorted(entry["pci_bdf_address"].lower() for entry in entries)
    return [
        Row(
            index=int(entry["device_id"]),
            used=None,
            total=None,
            name=entry.get("device_name", ""),
            bus=entry["pci_bdf_address"],
            fault=_state_fault(entry.get("device_state")),
            position=buses.index(entry["pci_bdf_address"].lower()),
        )
        for entry in entries
    ]


def parse_details(output: str) -> dict[str, str]:
    return named_values("\n".join(cells[-1] for cells in table_rows(output)))


def parse_used_memory(output: str, tiles: int) -> str | None:
    """Read "24", or a figure for each tile as in "Tile 0: 1080; Tile 1: 198".

    Some versions give each figure as "avg: 9, min: 8, max: 10, current: 9", and each tile a line.
    """
    values: dict[str, str] = {}
    name = ""
    for cells in table_rows(output):
        name = cells[0] or name
        values[name] = f"{values.get(name, '')} {cells[-1]}"
    if _USED_MEMORY not in values:
        return None

    parts = _TILE.split(values[_USED_MEMORY])
    whole, *by_tile = [part.rpartition("current:")[2].strip(" ;,") for part in parts]
    if not by_tile:
        return whole
    if len(by_tile) < tiles:
        return None
    if set(by_tile) == {"N/A"}:
        return "N/A"
    return str(sum(map(float, by_tile)))


def _with_details(tools: Tools, tool: str, row: Row) -> tuple[Row, int]:
    """Also return its number of tiles. If the tool fails for one card, that card is sick."""
    try:
        details = tools.read([tool, "discovery", "-d", str(row.index)], parse_details)
        tiles = int(parse_number(details.get("number of tiles")) or 1)
        stats = [tool, "stats", "-d", str(row.index)]
        used = tools.read(stats, lambda output: parse_used_memory(output, tiles))
    except ToolTimeout:
        raise
    except Unavailable as error:
        return replace(row, fault=row.fault or str(error).partition("\n")[0]), 1

    fault = row.fault or _state_fault(details.get("device state"))
    row = replace(row, used=used, total=details.get("memory physical size"), fault=fault)
    return row, tiles


def _state_fault(state: str | None) -> str | None:
    """Older tools show no state."""
    if state and state.lower() != "normal":
        return f"its state reads {state!r}"
    return None


def _check_inherited_mask(tools: Tools, tile_counts: Sequence[int]) -> None:
    """By default the mask counts tiles, and read as cards it would name those of other jobs."""
    has_tiles = max(tile_counts) > 1
    if has_tiles and _MASK in tools.environ and tools.environ.get(_HIERARCHY) != _WHOLE_CARDS:
        raise Unavailable(
            f"{_MASK} counts tiles here, and cardrun leases whole cards. Name cards in it, and "
            f"set {_HIERARCHY}={_WHOLE_CARDS}."
        )


INTEL = Vendor(
    name="intel",
    maker="intel",
    resource="gpu.intel.com/i915",
    probe=probe,
    variables=(_MASK,),
    fixed={_HIERARCHY: _WHOLE_CARDS, "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"},
    idle_mib=256,
    reset="xpu-smi config -d {index} --reset",
    devices=("/dev/dri",),
    has_driver_device=False,
    # An engine copies no links with a folder of devices, and oneCCL opens the cards by these.
    driver_files=("/dev/dri/by-path",),
)
