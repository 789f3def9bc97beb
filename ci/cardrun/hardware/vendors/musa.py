"""Moore Threads' cards, read from the table of mthreads-gmi. A card's first line is:

INDEX  NAME  |BUS  |LOAD  USED(TOTAL)
"""

import re

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import Vendor

_CARD = re.compile(r"(?m)^ ?(?P<index>\d+) +(?P<name>[^|\n]*)\|(?P<bus>[^|\n]*)\|(?P<rest>.*)")
_SECOND_LINE = re.compile(r"(?m)^ +(Physical|Virtual)\b")
_USED_AND_TOTAL = re.compile(r"(\S+)\((\S+)\)")


def probe(tools: Tools) -> list[Card]:
    return tools.read([tools.find("mthreads-gmi")], parse)


def parse(output: str) -> list[Card]:
    rows = []
    for card in _CARD.finditer(output.partition("Processes:")[0]):
        memory = _USED_AND_TOTAL.search(card["rest"])
        used, total = memory.groups() if memory else (None, None)
        name = card["name"].strip()
        rows.append(Row(int(card["index"]), used, total, name=name, bus=card["bus"].strip()))
    return make_cards("musa", rows, counted=len(_SECOND_LINE.findall(output)))


MUSA = Vendor(
    name="musa",
    maker="musa",
    resource="mthreads.com/gpu",
    probe=probe,
    variables=("MUSA_VISIBLE_DEVICES",),
    plugin_variable="MTHREADS_VISIBLE_DEVICES",
    runtime_options=("--runtime=mthreads", "--env=MTHREADS_VISIBLE_DEVICES={indices}"),
)
