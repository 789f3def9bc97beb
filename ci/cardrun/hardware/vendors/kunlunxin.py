"""Reading Kunlunxin cards from xpu-smi."""

import contextlib
import shlex

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, HungTool, Tools, amount, bus_key
from cardrun.hardware.groups import Groups
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_BUS, _INDEX, _USED, _TOTAL, _NAME = 0, 1, 17, 18, 21


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("xpu-smi", "xpu_smi")
    try:
        return tools.read([tool, "-m"], parse)
    except Unavailable as error:
        if isinstance(error, HungTool) or not _is_intels(tools, tool):
            raise
    with contextlib.suppress(Unavailable):
        return tools.read([tools.find("xpu_smi"), "-m"], parse)
    raise Unavailable(
        f"{tool} is Intel's xpu-smi, and the xpu backend needs Kunlunxin's tool of the same name. "
        "Put Kunlunxin's first on PATH."
    )


def parse(output: str) -> list[Card]:
    cards = []
    for fields in filter(None, map(shlex.split, output.splitlines())):
        if not (key := bus_key(fields[_BUS])):
            raise ValueError("no bus id")
        used, total = amount(fields[_USED]), amount(fields[_TOTAL])
        cards.append(
            Card(int(fields[_INDEX]), key, fields[_INDEX], fields[_NAME], None, used, total)
        )
    if not cards:
        raise ValueError("no cards")
    return cards


def _is_intels(tools: Tools, tool: str) -> bool:
    _, output, complaint = tools.run([tool])
    return (output or complaint).lstrip().startswith("Intel")


XPU = Vendor(
    name="xpu",
    maker="kunlunxin",
    probe=probe,
    # Paddle's launcher and the PyTorch port read the CUDA variable.
    variables=("XPU_VISIBLE_DEVICES", CUDA_VARIABLE),
    groups=Groups(aligned=True),
    reset="xpu-smi -r -i {indices}",
    devices=("/dev/xpuctrl", "/dev/xpu{index}"),
)
