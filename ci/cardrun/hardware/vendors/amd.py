"""AMD's cards, read from rocm-smi, or from amd-smi where that is the only tool.

Both print JSON. rocm-smi prints an object, and amd-smi a list:

    {"card0": {"VRAM Total Used Memory (B)": "6291456", "PCI Bus": "0000:8A:00.0", ...}}
    [{"gpu": 0, "mem_usage": {"used_vram": {"value": 6, "unit": "MB"}, ...}}]
"""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.parsing import bus_key, parse_number, unique_names
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_ROCM_SMI_QUERY = ["--showmeminfo", "vram", "--showuniqueid", "--showbus", "--showproductname"]
_BYTES_PER_MIB = 1 << 20
# The group leaves out leading zeros. An id of zero does not match, since it identifies nothing.
_UNIQUE_ID = re.compile(r"0x0*([1-9a-f][0-9a-f]*)")
_JSON_START = re.compile(r"^\s*([{\[])", re.MULTILINE)


@dataclass(frozen=True)
class _Row:
    """What either tool says about one card."""

    index: int
    used_mib: float | None
    total_mib: float | None
    bus: str | None
    # The driver's node id, by which the runtime orders the cards.
    node: float | None
    name: str = ""
    uuid: str | None = None


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("rocm-smi", "amd-smi")
    if os.path.basename(tool) == "rocm-smi":
        return tools.read([tool, *_ROCM_SMI_QUERY, "--json"], parse_rocm_smi)

    try:
        identities = tools.read([tool, "list", "--json"], _entries_by_index)
    except Unavailable:
        # Leases then go by index. If the tool is broken, the next call says so.
        identities = {}

    argv = [tool, "metric", "--mem-usage", "--json"]
    return tools.read(argv, lambda output: parse_amd_smi(output, identities))


def parse_rocm_smi(output: str) -> list[Card]:
    rows = []
    for title, entry in _parse_json(output).items():
        if title == "system":
            continue

        # The case of the keys differs between versions.
        values = {key.lower(): value for key, value in entry.items()}
        row = _Row(
            index=int(title.removeprefix("card")),
            used_mib=_bytes_to_mib(values.get("vram total used memory (b)")),
            total_mib=_bytes_to_mib(values.get("vram total memory (b)")),
            bus=bus_key(values.get("pci bus")),
            node=parse_number(values.get("node id")),
            name=values.get("card series", ""),
            uuid=_uuid(values.get("unique id", "")),
        )
        rows.append(row)

    return _make_cards(rows)


def parse_amd_smi(output: str, identities: dict[int, Any]) -> list[Card]:
    """Read the output of `amd-smi metric`. `identities` are the entries of `amd-smi list`."""
    rows = []
    for index, entry in _entries_by_index(output).items():
        identity = identities.get(index, {})
        row = _Row(
            index=index,
            used_mib=_amd_smi_mib(entry["mem_usage"], "used_vram"),
            total_mib=_amd_smi_mib(entry["mem_usage"], "total_vram"),
            bus=bus_key(identity.get("bdf")),
            node=parse_number(identity.get("node_id")),
        )
        rows.append(row)

    return _make_cards(rows)


def _make_cards(rows: list[_Row]) -> list[Card]:
    buses = [row.bus for row in rows]
    uuids = [row.uuid for row in rows]
    positions = _runtime_positions(rows)
    keys = unique_names(buses, uuids, fallback=[f"amd-{row.index}" for row in rows])
    selectors = unique_names(uuids, fallback=[str(position) for position in positions])

    cards = []
    for row, key, selector, position in zip(rows, keys, selectors, positions, strict=True):
        card = Card(
            index=row.index,
            key=key,
            selector=selector,
            name=row.name,
            uuid=row.uuid,
            used_mib=row.used_mib,
            total_mib=row.total_mib,
            position=position,
        )
        cards.append(card)
    return cards


def _runtime_positions(rows: list[_Row]) -> list[int]:
    """Number the cards as the runtime does, which need not be as the tool does."""
    nodes = [row.node for row in rows if row.node is not None]
    if len(set(nodes)) < len(rows):
        # Without a node id for each card, the tool's order is the best guess.
        return [row.index for row in rows]

    ordered = sorted(nodes)
    return [ordered.index(node) for node in nodes]


def _parse_json(output: str) -> Any:
    """Read the document in an output that may begin with warnings."""
    match = _JSON_START.search(output)
    start = match.start(1) if match else 0
    document, _ = json.JSONDecoder().raw_decode(output, start)
    return document


def _entries_by_index(output: str) -> dict[int, Any]:
    """Read amd-smi's list, which some versions put under a key."""
    document = _parse_json(output)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return {int(entry["gpu"]): entry for entry in entries}


def _amd_smi_mib(memory: object, key: str) -> float | None:
    """Read a figure that may be bare, come with its unit, or be "N/A" at either level."""
    if not isinstance(memory, dict):
        return None

    figure = memory.get(key)
    if isinstance(figure, dict):
        figure = figure["value"]
    return parse_number(figure)


def _bytes_to_mib(value: object) -> float | None:
    size = parse_number(value)
    return None if size is None else size / _BYTES_PER_MIB


def _uuid(unique_id: str) -> str | None:
    """Spell rocm-smi's unique id as the runtime does: "0xab" becomes "GPU-00000000000000ab"."""
    match = _UNIQUE_ID.fullmatch(unique_id.lower())
    return f"GPU-{match[1]:0>16}" if match else None


ROCM = Vendor(
    name="rocm",
    maker="amd",
    probe=probe,
    variables=("ROCR_VISIBLE_DEVICES",),
    subfilters=("HIP_VISIBLE_DEVICES", CUDA_VARIABLE),
    fixed={"GPU_DEVICE_ORDINAL": None},
    idle_mib=512,
    reset="amd-smi reset --gpureset --gpu {index}",
    devices=("/dev/kfd", "/dev/dri"),
)
MIGRAPHX = replace(ROCM, name="migraphx")
