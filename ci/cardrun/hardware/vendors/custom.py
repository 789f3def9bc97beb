"""The cards of a vendor that the settings describe, read from the user's own command.

The command prints a JSON list, alone or under the key "cards". Only "index" is required:

    [{"index": 0, "id": 6, "uuid": "a1", "bus": "0000:8a:00.0", "name": "X1",
      "used_mib": 0, "total_mib": 81920}]
"""

import json
import shlex

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.parsing import bus_key, parse_number, unique_names


def probe(backend: str, command: str, tools: Tools) -> list[Card]:
    name, *arguments = shlex.split(command)
    tool = tools.find(name)
    return tools.read([tool, *arguments], lambda output: parse(backend, output))


def parse(backend: str, output: str) -> list[Card]:
    document = json.loads(output)
    rows = document["cards"] if isinstance(document, dict) else document

    uuids = [row.get("uuid") for row in rows]
    buses = [bus_key(row.get("bus")) for row in rows]
    keys = unique_names(uuids, buses, fallback=[f"{backend}-{row['index']}" for row in rows])

    cards = []
    for row, uuid, key in zip(rows, uuids, keys, strict=True):
        card = Card(
            index=int(row["index"]),
            key=str(key),
            selector=str(row.get("id", row["index"])),
            name=str(row.get("name", "")),
            uuid=None if uuid is None else str(uuid),
            used_mib=parse_number(row.get("used_mib")),
            total_mib=parse_number(row.get("total_mib")),
        )
        cards.append(card)
    return cards
