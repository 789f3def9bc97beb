"""AMD's cards, read from rocm-smi, or from amd-smi where that is the only tool.

Both print JSON. rocm-smi prints an object, and amd-smi a list:

    {"card0": {"VRAM Total Used Memory (B)": "6291456", "PCI Bus": "0000:8A:00.0", ...}}
    [{"gpu": 0, "mem_usage": {"used_vram": {"value": 6, "unit": "MB"}, ...}}]
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, OtherVendorsTool, Tools
from cardrun.hardware.parsing import (
    Memory,
    bus_key,
    parse_json,
    parse_number,
    read_memory,
    unique_names,
)
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor
from cardrun.hardware.vendors import amd_topology, hygon

_ROCM_SMI_QUERY = ["--showmeminfo", "vram", "--showuniqueid", "--showbus", "--showproductname"]
# The group leaves out leading zeros. An id of zero does not match, since it identifies nothing.
_UNIQUE_ID = re.compile(r"0x0*([1-9a-f][0-9a-f]*)")


@dataclass(frozen=True)
class _Row:
    """What either tool says about one card."""

    index: int
    memory: Memory
    bus: str | None
    # The driver's node id, by which the runtime orders the cards.
    node: float | None
    name: str = ""
    uuid: str | None = None


def probe(tools: Tools) -> list[Card]:
    return tools.with_own_tool(["rocm-smi", "amd-smi"], lambda tool: _probe_with(tools, tool))


def _probe_with(tools: Tools, tool: str) -> list[Card]:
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
    if hygon.is_hygons_output(output):
        raise OtherVendorsTool("This rocm-smi is Hygon's, and not AMD's. Use the backend 'hygon'.")

    rows = []
    for title, entry in parse_json(output).items():
        if title == "system":
            continue

        # The case of the keys differs between versions.
        values = (
            {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
        )
        used = values.get("vram total used memory (b)") if values else entry
        row = _Row(
            index=int(title.removeprefix("card")),
            memory=read_memory(used, values.get("vram total memory (b)"), default_unit="b"),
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
            memory=_amd_smi_memory(entry.get("mem_usage", "nothing")),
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
    nodes = amd_topology.read_nodes()
    runtime_uuids = [_runtime_uuid(row, nodes) for row in rows]
    selectors = unique_names(runtime_uuids, fallback=[str(position) for position in positions])

    cards = []
    for row, key, selector, position in zip(rows, keys, selectors, positions, strict=True):
        lost_bus = "its bus id cannot be read" if any(buses) and not row.bus else None
        card = Card(
            index=row.index,
            key=key,
            selector=selector,
            name=row.name,
            uuid=row.uuid,
            used_mib=row.memory.used_mib,
            total_mib=row.memory.total_mib,
            position=position,
            bus=row.bus,
            fault=row.memory.fault or lost_bus,
            link=_link(row, nodes),
        )
        cards.append(card)
    return cards


def _node_of(row: _Row, nodes: Sequence[amd_topology.Node]) -> amd_topology.Node | None:
    matches = [node for node in nodes if node.number == row.node]
    matches = matches or [node for node in nodes if node.bus == row.bus]
    return matches[0] if len(matches) == 1 else None


def _runtime_uuid(row: _Row, nodes: Sequence[amd_topology.Node]) -> str | None:
    """On some kernels and partition modes, the runtime knows another id than rocm-smi shows."""
    if node := _node_of(row, nodes):
        return node.uuid

    is_known_to_driver = not nodes or any(node.uuid == row.uuid for node in nodes)
    return row.uuid if is_known_to_driver else None


def _link(row: _Row, nodes: Sequence[amd_topology.Node]) -> str | None:
    node = _node_of(row, nodes)
    if node is None:
        return None

    # The partitions of a card differ only in the function, which follows the dot.
    return f"hive {node.hive}" if node.hive else node.bus.partition(".")[0]


def _runtime_positions(rows: list[_Row]) -> list[int]:
    """Number the cards as the runtime does, which need not be as the tool does."""
    nodes = [row.node for row in rows if row.node is not None]
    if len(set(nodes)) < len(rows):
        # Without a node id for each card, the tool's order is the best guess.
        return [row.index for row in rows]

    ordered = sorted(nodes)
    return [ordered.index(node) for node in nodes]


def _entries_by_index(output: str) -> dict[int, Any]:
    """Read amd-smi's list, which some versions put under a key."""
    document = parse_json(output)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return {int(entry["gpu"]): entry for entry in entries}


def _amd_smi_memory(usage: object) -> Memory:
    """A figure may be bare, come with its unit, or be "N/A" at either level."""
    if not isinstance(usage, dict):
        return read_memory(usage, None)

    figures = []
    for key in ("used_vram", "total_vram"):
        figure = usage.get(key)
        if isinstance(figure, dict):
            unit = figure.get("unit", "") if parse_number(figure["value"]) is not None else ""
            figure = f"{figure['value']} {unit}"
        figures.append(figure)
    return read_memory(figures[0], figures[1])


def _uuid(unique_id: str) -> str | None:
    """Spell rocm-smi's unique id as the runtime does: "0xab" becomes "GPU-00000000000000ab"."""
    match = _UNIQUE_ID.fullmatch(unique_id.lower())
    return f"GPU-{match[1]:0>16}" if match else None


ROCM = Vendor(
    name="rocm",
    maker="amd",
    probe=probe,
    variables=("ROCR_VISIBLE_DEVICES",),
    plugin_variable="AMD_VISIBLE_DEVICES",
    subfilters=("HIP_VISIBLE_DEVICES", CUDA_VARIABLE, "GPU_DEVICE_ORDINAL"),
    # Ray refuses ROCR's variable without this one, and PyTorch 2.5 counts cards only by it.
    counting_variable="HIP_VISIBLE_DEVICES",
    idle_mib=512,
    reset="amd-smi reset --gpureset --gpu {index}",
    reset_reaches_linked_cards=True,
    devices=("/dev/kfd", "/dev/dri"),
)
MIGRAPHX = replace(ROCM, name="migraphx")
