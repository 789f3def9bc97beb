"""Intel's Gaudi cards, read from hl-smi, which prints a line of CSV for each.

The visibility variable and the groups go by module ids, so those are the cards' indices here. Only
the container runtime takes the tool's own index.
"""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools, unlisted_cards
from cardrun.hardware.groups import Groups
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import Vendor

_COLUMNS = ("index", "module_id", "bus_id", "memory.used", "memory.total")
# A part of a row, or an error in a row's place. Any other line is a banner.
_SIGN_OF_A_CARD = re.compile(r"(?i)^(\d+|N/A)(,|$)|\w\w:\w\w\.\d\b|err|fail|unable|lost|not ")


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("hl-smi")
    cards = tools.read([tool, "-Q", ",".join(_COLUMNS), "-f", "csv,noheader"], parse)

    # Only the setting `model` needs the names.
    with suppress(Unavailable):
        names = tools.read([tool, "-Q", "index,name", "-f", "csv,noheader"], _parse_names)
        cards = [replace(card, name=names.get(card.device_number, "")) for card in cards]
    return cards


def parse(output: str) -> list[Card]:
    rows = []
    other_lines = []
    for cells in _read_csv(output):
        if len(cells) == len(_COLUMNS) and cells[0].isdecimal() and cells[1].isdecimal():
            index, module, bus, used, total = cells
            rows.append(Row(int(module), used, total, bus=bus, device_number=int(index)))
        else:
            other_lines.append(", ".join(cells))

    cards = make_cards("gaudi", rows)
    faults = [line for line in other_lines if _SIGN_OF_A_CARD.search(line)]
    return cards + unlisted_cards(cards, faults)


def _parse_names(output: str) -> dict[int | None, str]:
    return {int(cells[0]): cells[1] for cells in _read_csv(output) if cells[0].isdecimal()}


def _read_csv(output: str) -> list[Sequence[str]]:
    table = csv.reader(output.splitlines(), skipinitialspace=True)
    return [cells for cells in table if cells and cells[0] != "index"]


GAUDI = Vendor(
    name="gaudi",
    maker="gaudi",
    resource="habana.ai/gaudi",
    probe=probe,
    # FastDeploy reads the second.
    variables=("HABANA_VISIBLE_MODULES", "HPU_VISIBLE_DEVICES"),
    plugin_variable="HABANA_VISIBLE_DEVICES",
    groups=Groups(aligned=True),
    shares_cards=False,
    idle_mib=1024,
    reset="hl-smi -r -i {bus}",
    runtime_options=("--runtime=habana", "--env=HABANA_VISIBLE_DEVICES={indices}"),
    keeps_numbers_in_container=True,
)
