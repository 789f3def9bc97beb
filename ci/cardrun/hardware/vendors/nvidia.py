"""Reading NVIDIA cards from nvidia-smi."""

import csv

from cardrun.hardware.cards import Card, Tools, amount, distinct
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

COLUMNS = ("index", "uuid", "name", "memory.used", "memory.total")


def probe(tools: Tools) -> list[Card]:
    query = [f"--query-gpu={','.join(COLUMNS)}", "--format=csv,noheader,nounits"]
    return tools.read([tools.find("nvidia-smi"), *query], parse)


def parse(output: str) -> list[Card]:
    # Warnings, such as that of a damaged infoROM, come on standard output among the rows.
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("WARN")]
    table = list(csv.reader(lines, skipinitialspace=True))
    columns = [title.split()[0] for title in table.pop(0)] if "index" in table[0] else COLUMNS
    rows = [dict(zip(columns, row, strict=True)) for row in table]
    uuids = [row["uuid"] if row.get("uuid", "").startswith("GPU-") else None for row in rows]
    keys = distinct(uuids, [f"nvidia-{row['index']}" for row in rows])
    return [
        Card(
            index=int(row["index"]),
            key=key,
            selector=row["index"],
            name=row["name"],
            uuid=uuid,
            used_mib=amount(row["memory.used"]),
            total_mib=amount(row["memory.total"]),
        )
        for row, uuid, key in zip(rows, uuids, keys, strict=True)
    ]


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
