"""NVIDIA's cards, read from nvidia-smi.

The tool prints one line of CSV for each card:

    0, GPU-5f3c9a1e-..., NVIDIA H100, 3, 81559
"""

import csv

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.parsing import parse_number, unique_names
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_COLUMNS = ["index", "uuid", "name", "memory.used", "memory.total"]


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("nvidia-smi")
    query = ",".join(_COLUMNS)
    return tools.read([tool, f"--query-gpu={query}", "--format=csv,noheader,nounits"], parse)


def parse(output: str) -> list[Card]:
    rows = _parse_rows(output)
    uuids = [_uuid(row) for row in rows]
    keys = unique_names(uuids, fallback=[f"nvidia-{row['index']}" for row in rows])

    cards = []
    for row, key in zip(rows, keys, strict=True):
        card = Card(
            index=int(row["index"]),
            key=key,
            selector=row["index"],
            name=row["name"],
            uuid=_uuid(row),
            used_mib=parse_number(row["memory.used"]),
            total_mib=parse_number(row["memory.total"]),
        )
        cards.append(card)
    return cards


def _parse_rows(output: str) -> list[dict[str, str]]:
    # Warnings, such as that of a damaged infoROM, come on standard output among the rows.
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("WARN")]
    table = list(csv.reader(lines, skipinitialspace=True))

    # If there is a header, it gives the order. Its titles have units, as in "memory.used [MiB]".
    columns = _COLUMNS
    if "index" in table[0]:
        header = table.pop(0)
        columns = [title.split()[0] for title in header]

    return [dict(zip(columns, row, strict=True)) for row in table]


def _uuid(row: dict[str, str]) -> str | None:
    """Return None where the tool shows "[N/A]" or an error in place of the UUID."""
    uuid = row.get("uuid", "")
    return uuid if uuid.startswith("GPU-") else None


CUDA = Vendor(
    name="cuda",
    maker="nvidia",
    probe=probe,
    variables=(CUDA_VARIABLE,),
    # CUDA counts the fastest card first, unless it is told to count as nvidia-smi does.
    fixed={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    reset="nvidia-smi -r -i {indices}",
    devices=("/dev/nvidiactl",),
    cdi="nvidia.com/gpu",
)
