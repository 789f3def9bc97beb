"""Kunlunxin's cards, read from xpu-smi.

With -m, the tool prints one line for each card and no header. Spaces separate the columns, and
the card's name is in quotes.
"""

import shlex

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolTimeout
from cardrun.hardware.cards import Card, OtherVendorsTool, Tools
from cardrun.hardware.groups import Groups
from cardrun.hardware.parsing import bus_key
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor
from cardrun.hardware.vendors.intel import is_intels_tool

_BUS_COLUMN = 0
_INDEX_COLUMN = 1
_USED_MIB_COLUMN = 17
_TOTAL_MIB_COLUMN = 18
_NAME_COLUMN = 21


def probe(tools: Tools) -> list[Card]:
    # Intel has an xpu-smi too, but only Kunlunxin's tool has a second name.
    return tools.with_own_tool(["xpu-smi", "xpu_smi"], lambda tool: _probe_with(tools, tool))


def _probe_with(tools: Tools, tool: str) -> list[Card]:
    try:
        return tools.read([tool, "-m"], parse)
    except ToolTimeout:
        raise  # Asking a hung tool who made it would only hang again.
    except Unavailable as error:
        if not is_intels_tool(tools, tool):
            raise
        raise OtherVendorsTool(
            f"{tool} is Intel's xpu-smi, and the xpu backend needs Kunlunxin's tool of the same "
            "name. For Intel's cards, use the backend 'intel'."
        ) from error


def parse(output: str) -> list[Card]:
    rows = []
    other_lines = []
    for line in output.splitlines():
        try:
            rows.append(_parse_row(shlex.split(line)))
        except (ValueError, IndexError):
            if line.strip():
                other_lines.append(line.strip())

    return make_cards("kunlunxin", rows, other_lines=other_lines)


def _parse_row(cells: list[str]) -> Row:
    if not bus_key(cells[_BUS_COLUMN]):
        raise ValueError("no bus id")

    return Row(
        index=int(cells[_INDEX_COLUMN]),
        used=cells[_USED_MIB_COLUMN],
        total=cells[_TOTAL_MIB_COLUMN],
        name=cells[_NAME_COLUMN],
        bus=cells[_BUS_COLUMN],
    )


XPU = Vendor(
    name="xpu",
    maker="kunlunxin",
    resource="kunlunxin.com/xpu",
    probe=probe,
    # Paddle's launcher and the PyTorch port read the CUDA variable.
    variables=("XPU_VISIBLE_DEVICES", CUDA_VARIABLE),
    groups=Groups(aligned=True),
    reset="xpu-smi -r -i {indices}",
    devices=("/dev/xpuctrl", "/dev/xpu{index}"),
)
