"""AMD's cards, read from rocm-smi, or from amd-smi where that is the only tool.

Both print JSON. rocm-smi prints an object, and amd-smi a list:

    {"card0": {"VRAM Total Used Memory (B)": "6291456", "PCI Bus": "0000:8A:00.0", ...}}
    [{"gpu": 0, "mem_usage": {"used_vram": {"value": 6, "unit": "MB"}, ...}}]
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, OtherVendorsTool, Tools
from cardrun.hardware.parsing import (
    bus_key,
    parse_json,
    parse_number,
    unique_names,
)
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor
from cardrun.hardware.vendors import amd_topology, hygon
from cardrun.hardware.vendors.amd_topology import Node

_ROCM_SMI_QUERY = ["--showmeminfo", "vram", "--showuniqueid", "--showbus", "--showproductname"]
# The group leaves out leading zeros. An id of zero does not match, since it identifies nothing.
_UNIQUE_ID = re.compile(r"0x0*([1-9a-f][0-9a-f]*)")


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
    node_ids = []
    for title, entry in parse_json(output).items():
        if title == "system":
            continue

        # The case of the keys differs between versions.
        values = (
            {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
        )
        used = values.get("vram total used memory (b)") if values else entry
        node_ids.append(parse_number(values.get("node id")))
        row = Row(
            index=int(title.removeprefix("card")),
            used=used,
            total=values.get("vram total memory (b)"),
            bus=values.get("pci bus"),
            name=values.get("card series", ""),
            uuid=_uuid(values.get("unique id", "")),
        )
        rows.append(row)

    return make_cards("amd", _as_the_runtime_sees(rows, node_ids), unit="b")


def parse_amd_smi(output: str, identities: dict[int, Any]) -> list[Card]:
    """Read the output of `amd-smi metric`. `identities` are the entries of `amd-smi list`."""
    rows = []
    node_ids = []
    for index, entry in _entries_by_index(output).items():
        identity = identities.get(index, {})
        used, total = _amd_smi_memory(entry.get("mem_usage", "nothing"))
        rows.append(Row(index, used, total, bus=identity.get("bdf")))
        node_ids.append(parse_number(identity.get("node_id")))
    return make_cards("amd", _as_the_runtime_sees(rows, node_ids))


def _as_the_runtime_sees(rows: Sequence[Row], node_ids: Sequence[float | None]) -> list[Row]:
    """The runtime orders the cards by the driver's node ids, which need not be the tool's order."""
    # Without a node id for each card, the tool's order is the best guess.
    positions = [row.index for row in rows]
    known_ids = sorted({node_id for node_id in node_ids if node_id is not None})
    if len(known_ids) == len(rows):
        positions = [known_ids.index(node_id) for node_id in node_ids if node_id is not None]

    all_nodes = amd_topology.read_nodes()
    nodes = [_node_of(row, node_id, all_nodes) for row, node_id in zip(rows, node_ids, strict=True)]
    uuids = [_runtime_uuid(row, node, all_nodes) for row, node in zip(rows, nodes, strict=True)]
    selectors = unique_names(uuids, fallback=[str(position) for position in positions])
    return [
        replace(row, selector=selector, position=position, link=_link(node) if node else None)
        for row, node, selector, position in zip(rows, nodes, selectors, positions, strict=True)
    ]


def _node_of(row: Row, node_id: float | None, nodes: Sequence[Node]) -> Node | None:
    matches = [node for node in nodes if node.number == node_id]
    matches = matches or [node for node in nodes if node.bus == bus_key(row.bus)]
    return matches[0] if len(matches) == 1 else None


def _runtime_uuid(row: Row, node: Node | None, nodes: Sequence[Node]) -> str | None:
    """On some kernels and partition modes, the runtime knows another id than rocm-smi shows."""
    if node:
        return node.uuid

    is_known_to_driver = not nodes or any(other.uuid == row.uuid for other in nodes)
    return row.uuid if is_known_to_driver else None


def _link(node: Node) -> str:
    # The partitions of a card differ only in the function, which follows the dot.
    return f"hive {node.hive}" if node.hive else node.bus.partition(".")[0]


def _entries_by_index(output: str) -> dict[int, Any]:
    """Read amd-smi's list, which some versions put under a key."""
    document = parse_json(output)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return {int(entry["gpu"]): entry for entry in entries}


def _amd_smi_memory(usage: object) -> list[object]:
    """The used and the total. Each may be bare, come with its unit, or be "N/A" at either level."""
    if not isinstance(usage, dict):
        return [usage, None]

    figures: list[object] = []
    for key in ("used_vram", "total_vram"):
        figure = usage.get(key)
        if isinstance(figure, dict):
            unit = figure.get("unit", "") if parse_number(figure["value"]) is not None else ""
            figure = f"{figure['value']} {unit}"
        figures.append(figure)
    return figures


def _uuid(unique_id: str) -> str | None:
    """Spell rocm-smi's unique id as the runtime does: "0xab" becomes "GPU-00000000000000ab"."""
    match = _UNIQUE_ID.fullmatch(unique_id.lower())
    return f"GPU-{match[1]:0>16}" if match else None


ROCM = Vendor(
    name="rocm",
    maker="amd",
    resource="amd.com/gpu",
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
