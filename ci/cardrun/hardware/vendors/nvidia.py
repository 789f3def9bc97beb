"""NVIDIA's cards, read from nvidia-smi.

The tool prints one line of CSV for each card:

    0, GPU-5f3c9a1e-..., NVIDIA H100, 3, 81559
"""

import csv
import re
from dataclasses import replace

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_COLUMNS = ["index", "uuid", "name", "memory.used", "memory.total"]
_LOST_CARD = r"Unable to determine the device handle.*"
_LISTED_UUID = re.compile(r"\(UUID: ([^\s)]+)\)")


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("nvidia-smi")
    argv = [tool, f"--query-gpu={','.join(_COLUMNS)}", "--format=csv,noheader,nounits"]
    return tools.read(argv, parse, sick_card_line=_LOST_CARD)


def probe_slices(tools: Tools) -> dict[str, str]:
    return tools.read([tools.find("nvidia-smi"), "-L"], parse_slices, sick_card_line=_LOST_CARD)


def parse_slices(output: str) -> dict[str, str]:
    """`nvidia-smi -L` lists each card's MIG devices below it."""
    slices = {}
    card = None
    for uuid in _LISTED_UUID.findall(output):
        if uuid.startswith("GPU-"):
            card = uuid
        elif card:
            slices[uuid] = card
    return slices


def parse(output: str) -> list[Card]:
    table, other_lines = _parse_rows(output)
    has_uuids = any(map(_uuid, table))
    # CUDA may not count a lost card, and a number would then name a neighbour's card.
    has_lost_card = re.search(_LOST_CARD, output) is not None

    rows = []
    for cells in table:
        index, uuid = int(cells["index"]), _uuid(cells)
        row = Row(
            index=index,
            used=cells["memory.used"],
            total=cells["memory.total"],
            name=cells["name"],
            uuid=uuid,
            fault=f"its id reads {cells['uuid']!r}" if has_uuids and not uuid else None,
        )
        rows.append(replace(row, selector=uuid, position=index) if has_lost_card else row)
    return make_cards("nvidia", rows, other_lines=other_lines)


def _parse_rows(output: str) -> tuple[list[dict[str, str]], list[str]]:
    """The cards' rows, and the lines that stand in the place of a sick card's."""
    # Warnings, such as that of a damaged infoROM, come on standard output among the rows.
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("WARN")]
    table = list(csv.reader(lines, skipinitialspace=True))

    # If there is a header, it gives the order. Its titles have units, as in "memory.used [MiB]".
    columns = _COLUMNS
    if "index" in table[0]:
        header = table.pop(0)
        columns = [title.split()[0] for title in header]

    rows = []
    other_lines = []
    for cells in table:
        if len(cells) == len(columns) and cells[columns.index("index")].isdecimal():
            rows.append(dict(zip(columns, cells, strict=True)))
        else:
            other_lines.append(", ".join(cells))

    return rows, other_lines


def _uuid(row: dict[str, str]) -> str | None:
    """Return None where the tool shows "[N/A]" or an error in place of the UUID."""
    uuid = row.get("uuid", "")
    return uuid if uuid.startswith("GPU-") else None


CUDA = Vendor(
    name="cuda",
    maker="nvidia",
    resource="nvidia.com/gpu",
    probe=probe,
    probe_slices=probe_slices,
    variables=(CUDA_VARIABLE,),
    plugin_variable="NVIDIA_VISIBLE_DEVICES",
    # CUDA counts the fastest card first, unless it is told to count as nvidia-smi does.
    fixed={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    reset="nvidia-smi -r -i {indices}",
    devices=("/dev/nvidiactl",),
    cdi="nvidia.com/gpu",
    card_options=r"/dev/nvidia\d|NVIDIA_VISIBLE_DEVICES",
)
