"""Cambricon's cards, read from cnmon's table, which has two lines for each:

| INDEX  VF  NAME  FIRMWARE | BUS          | LOAD    ECC_ERRORS   |
| FAN  TEMPERATURE  POWER   | USED / TOTAL | SR-IOV  COMPUTE_MODE |
"""

import itertools
import re

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.parsing import parse_number
from cardrun.hardware.rows import Row, make_cards, table_rows
from cardrun.hardware.vendor import Vendor

_INDEX_AND_NAME = re.compile(r"(\d+)\s+\S+\s+(MLU\S*)")
_POWER = re.compile(r"\d W/")
_CELLS_OF_A_CARD = 3


def probe(tools: Tools) -> list[Card]:
    return tools.read([tools.find("cnmon")], parse)


def parse(output: str) -> list[Card]:
    table = table_rows(output.partition("Processes:")[0])
    lines = [cells for cells in table if len(cells) == _CELLS_OF_A_CARD]

    rows = []
    for first, second in itertools.pairwise([*lines, [""] * _CELLS_OF_A_CARD]):
        card = _INDEX_AND_NAME.match(first[0])
        if not card:
            continue

        used, slash, total = second[1].partition("/")
        errors = parse_number(first[2].rpartition(" ")[2])
        row = Row(
            index=int(card[1]),
            used=used if slash else None,
            total=total,
            name=card[2],
            bus=first[1],
            fault=f"it has had {errors:g} ECC errors" if errors else None,
            takes_one_process="Exclusive" in second[2],
        )
        rows.append(row)

    second_lines = [cells for cells in lines if _POWER.search(cells[0])]
    return make_cards("cambricon", rows, counted=len(second_lines))


CAMBRICON = Vendor(
    name="cambricon",
    maker="cambricon",
    resource="cambricon.com/mlu",
    probe=probe,
    variables=("MLU_VISIBLE_DEVICES",),
    devices=("/dev/cambricon_ctl", "/dev/cambricon_dev{index}", "/dev/cambricon_ipcm{index}"),
    optional_devices=("/dev/cambricon_ipcm{index}",),
)
