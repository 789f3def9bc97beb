"""Reading the cards of a vendor that settings describe, from a command that prints JSON."""

import json
import shlex

from cardrun.hardware.cards import Card, Tools, amount, bus_key, distinct


def probe(backend: str, command: str, tools: Tools) -> list[Card]:
    name, *arguments = shlex.split(command)
    return tools.read([tools.find(name), *arguments], lambda output: parse(backend, output))


def parse(backend: str, output: str) -> list[Card]:
    document = json.loads(output)
    rows = document["cards"] if isinstance(document, dict) else document
    keys = distinct(
        [row.get("uuid") for row in rows],
        [bus_key(row.get("bus")) for row in rows],
        [f"{backend}-{row['index']}" for row in rows],
    )
    return [
        Card(
            index=int(row["index"]),
            key=str(key),
            selector=str(row.get("id", row["index"])),
            name=str(row.get("name", "")),
            uuid=row.get("uuid") and str(row["uuid"]),
            used_mib=amount(row.get("used_mib")),
            total_mib=amount(row.get("total_mib")),
        )
        for row, key in zip(rows, keys, strict=True)
    ]
