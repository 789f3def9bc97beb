"""MetaX's cards, read from mx-smi. Each card has a heading, and lines of "name : value" below it.

GPU#0  MXC500  0000:08:00.0
"""

import re

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.rows import Row, make_cards, named_values, with_unit
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor

_HEADING = re.compile(r"(?m)^\s*GPU#(?=\d)")


def probe(tools: Tools) -> list[Card]:
    return tools.read([tools.find("mx-smi"), "--show-memory"], parse)


def parse(output: str) -> list[Card]:
    preface, *sections = _HEADING.split(output)

    rows = []
    for section in sections:
        heading, _, body = section.partition("\n")
        index, *words = heading.split()
        values = named_values(body)
        row = Row(
            index=int(index),
            used=with_unit(values.get("vram used")),
            total=values.get("vram total"),
            name=" ".join(words[:-1]),
            bus=words[-1] if words else None,
        )
        rows.append(row)

    attached = int(named_values(preface).get("attached gpus", 0))
    return make_cards("metax", rows, counted=attached)


METAX = Vendor(
    name="metax",
    maker="metax",
    resource="metax-tech.com/gpu",
    probe=probe,
    variables=("MACA_VISIBLE_DEVICES", CUDA_VARIABLE),
    obeys_each_variable=True,
    idle_mib=1024,
    reset="mx-smi -r -i {index}",
    reset_reaches_linked_cards=True,
    devices=("/dev/mxcd", "/dev/dri"),
)
