"""Hygon's DCUs, read from hy-smi, or from its own rocm-smi. AMD has a tool of that name too.

{"card0": {"vram Total Used Memory (MiB)": "2", "PCI Bus": "0000:a0:00.0", ...}}
"""

import re
from typing import Any

from cardrun.hardware.cards import Card, OtherVendorsTool, Tools
from cardrun.hardware.parsing import parse_json
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_QUERY = ["--showmeminfo", "vram", "--showbus", "--showproductname", "--json"]
# The maker's names, and the unit in which only its tool gives the memory.
_SIGN_OF_HYGON = re.compile(r"(?i)haiguang|hygon|C-3000 IC|vram total used memory \(MiB\)")
# Some versions print no comma between two values, as in {"a": "1""b": "2"}.
_MISSING_COMMA = re.compile(r'(?<=[^\s:,{])""(?=\w)')


def probe(tools: Tools) -> list[Card]:
    def read(tool: str) -> list[Card]:
        return tools.read([tool, *_QUERY], lambda output: parse(tool, output))

    return tools.with_own_tool(["hy-smi", "rocm-smi"], read)


def is_hygons_output(output: str) -> bool:
    return _SIGN_OF_HYGON.search(output) is not None


def parse(tool: str, output: str) -> list[Card]:
    document = parse_json(_MISSING_COMMA.sub('", "', output))
    if not is_hygons_output(output) and not tool.endswith("hy-smi"):
        raise OtherVendorsTool(f"{tool} is not Hygon's rocm-smi. Put Hygon's tools on PATH.")

    rows = []
    for title, entry in document.items():
        if title == "system":
            continue

        values = {key.lower(): value for key, value in entry.items()}
        row = Row(
            index=int(title.removeprefix("card")),
            used=_memory(values, "vram total used memory"),
            total=_memory(values, "vram total memory"),
            name=values.get("card series", ""),
            # A serial number may follow the bus id.
            bus=values.get("pci bus", "").partition(" ")[0],
        )
        rows.append(row)
    return make_cards("hygon", rows)


def _memory(values: dict[str, Any], name: str) -> object:
    in_bytes = values.get(f"{name} (b)")
    return values.get(f"{name} (mib)", in_bytes and f"{in_bytes} B")


HYGON = Vendor(
    name="hygon",
    maker="hygon",
    resource="hygon.com/dcu",
    probe=probe,
    # Its runtime obeys the same variables as AMD's.
    variables=("ROCR_VISIBLE_DEVICES",),
    subfilters=("HIP_VISIBLE_DEVICES", CUDA_VARIABLE),
    sole_variable="HIP_VISIBLE_DEVICES",
    devices=("/dev/mkfd", "/dev/kfd", "/dev/dri"),
    driver_files=("/opt/hyhal",),
)
