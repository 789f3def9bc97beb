"""Reading AMD cards from rocm-smi, or from amd-smi where that is the only tool."""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Any

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools, amount, bus_key, distinct
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_ROCM_SMI = ("--showmeminfo", "vram", "--showuniqueid", "--showbus", "--showproductname", "--json")


@dataclass(frozen=True)
class _Row:
    index: int
    used_mib: float | None
    total_mib: float | None
    name: str = ""
    bus: str | None = None
    uuid: str | None = None
    node: float | None = None


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("rocm-smi", "amd-smi")
    if os.path.basename(tool) == "rocm-smi":
        return tools.read([tool, *_ROCM_SMI], parse_rocm_smi)
    try:
        listed = tools.read([tool, "list", "--json"], _by_index)
    except Unavailable:
        listed = {}  # Leases then go by index. If the tool is sick, the next call says so.
    return tools.read(
        [tool, "metric", "--mem-usage", "--json"], lambda output: parse_amd_smi(output, listed)
    )


def parse_rocm_smi(output: str) -> list[Card]:
    rows = []
    for title, raw in _json(output).items():
        if title == "system":
            continue
        # The case of the keys differs between versions.
        facts = {key.lower(): value for key, value in raw.items()}
        unique = re.fullmatch(r"0x0*([1-9a-f][0-9a-f]*)", facts.get("unique id", "").lower())
        row = _Row(
            index=int(title.removeprefix("card")),
            used_mib=amount(facts.get("vram total used memory (b)"), 1 << 20),
            total_mib=amount(facts.get("vram total memory (b)"), 1 << 20),
            name=facts.get("card series", ""),
            bus=bus_key(facts.get("pci bus")),
            uuid=f"GPU-{unique[1]:0>16}" if unique else None,
            node=amount(facts.get("node id")),
        )
        rows.append(row)
    return _cards(rows)


def parse_amd_smi(output: str, listed: dict[int, Any]) -> list[Card]:
    rows = []
    for index, facts in _by_index(output).items():
        memory = facts["mem_usage"] if isinstance(facts["mem_usage"], dict) else {}
        used, total = (
            amount(field["value"] if isinstance(field, dict) else field)
            for field in (memory.get("used_vram"), memory.get("total_vram"))
        )
        ids = listed.get(index, {})
        row = _Row(index, used, total, bus=bus_key(ids.get("bdf")))
        rows.append(replace(row, node=amount(ids.get("node_id"))))
    return _cards(rows)


def _json(output: str) -> Any:
    """The document in an output that may begin with warnings."""
    start = re.search(r"^\s*([{\[])", output, re.MULTILINE)
    return json.JSONDecoder().raw_decode(output, start.start(1) if start else 0)[0]


def _by_index(output: str) -> dict[int, Any]:
    document = _json(output)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return {int(entry["gpu"]): entry for entry in entries}


def _cards(rows: list[_Row]) -> list[Card]:
    """The tool's index need not be the runtime's, which follows the driver's node ids."""
    nodes = [row.node for row in rows if row.node is not None]
    in_order = sorted(nodes) if len(set(nodes)) == len(rows) else None
    positions = [in_order.index(row.node or 0) if in_order else row.index for row in rows]
    uuids = [row.uuid for row in rows]
    keys = distinct([row.bus for row in rows], uuids, [f"amd-{row.index}" for row in rows])
    selectors = distinct(uuids, list(map(str, positions)))
    return [
        Card(row.index, key, selector, row.name, row.uuid, row.used_mib, row.total_mib, position)
        for row, key, selector, position in zip(rows, keys, selectors, positions, strict=True)
    ]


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
