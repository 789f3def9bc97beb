"""Enflame's cards, read from efsmi. Each has a heading "DEV ID 0", and sections of named values."""

import re

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.rows import Row, make_cards, named_values, with_unit
from cardrun.hardware.vendor import Vendor

_HEADING = re.compile(r"(?m)^\s*DEV ID +(?=\d)")
# Other sections, such as those on the PCI windows, have a "Total Size" too.
_MEMORY_SECTION = re.compile(r"Device Mem Info *\n((?:.*:.*\n?)*)")


def probe(tools: Tools) -> list[Card]:
    return tools.read([tools.find("efsmi"), "-q", "-d", "TEMP,MEMORY,USAGE,PCIE"], parse)


def parse(output: str) -> list[Card]:
    rows = []
    for section in _HEADING.split(output.replace("\r\n", "\n"))[1:]:
        values = named_values(section)
        memory = named_values("".join(_MEMORY_SECTION.findall(section)))
        domain, bus, device, function = map(values.get, ("domain", "bus", "dev", "func"))
        row = Row(
            index=int(section.split()[0]),
            # Older tools have the second names, and count the driver's own memory as used.
            used=with_unit(memory.get("used size", memory.get("mem usage"))),
            total=memory.get("total size", memory.get("mem size")),
            name=f"GCU {values.get('device id', '')}".strip(),
            bus=f"{domain}:{bus}:{device}.{function}",
        )
        rows.append(row)
    return make_cards("enflame", rows, counted=output.count("Device Mem Info"))


ENFLAME = Vendor(
    name="enflame",
    maker="enflame",
    resource="enflame.com/gcu",
    probe=probe,
    variables=("TOPS_VISIBLE_DEVICES",),
    idle_mib=1280,
    reset="efsmi -F -r -i {index}",
    devices=("/dev/gcuctl", "/dev/gcu{index}"),
)
