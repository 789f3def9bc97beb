"""Iluvatar's cards, read from the XML of ixsmi. It lists them in the order of their indices."""

from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.parsing import parse_number
from cardrun.hardware.rows import Row, make_cards
from cardrun.hardware.vendor import CUDA_VARIABLE, Vendor


def probe(tools: Tools) -> list[Card]:
    return tools.read([tools.find("ixsmi"), "-q", "-x"], parse)


def parse(output: str) -> list[Card]:
    # This is slow to import, and every command loads all vendors.
    from xml.etree import ElementTree

    try:
        document = ElementTree.fromstring(output[output.index("<ixsmi_log") :])
    except ElementTree.ParseError as error:
        raise ValueError(error) from error

    # If one is missing, the later cards would get the indices of their neighbours.
    listed = document.findall("gpu")
    attached = parse_number(document.findtext("attached_gpus")) or 0
    if len(listed) < attached:
        raise ValueError(f"it counts {attached:g} cards, and lists {len(listed)}")

    rows = []
    for index, card in enumerate(listed):
        uuid = card.findtext("uuid", "")
        minor = parse_number(card.findtext("minor_number"))
        errors = parse_number(card.findtext("ecc_errors/double_bit"))
        row = Row(
            index=index,
            used=card.findtext("memory_usage/used"),
            total=card.findtext("memory_usage/total"),
            name=card.findtext("product_name", ""),
            bus=card.get("id"),
            uuid=uuid if uuid.startswith("GPU-") else None,
            fault=f"it has had {errors:g} uncorrectable memory errors" if errors else None,
            device_number=None if minor is None else int(minor),
        )
        rows.append(row)
    return make_cards("iluvatar", rows)


ILUVATAR = Vendor(
    name="iluvatar",
    maker="iluvatar",
    resource="iluvatar.com/gpu",
    probe=probe,
    variables=(CUDA_VARIABLE,),
    idle_mib=256,
    reset="ixsmi -r -i {index}",
    devices=("/dev/itrctl", "/dev/iluvatar{index}"),
    optional_devices=("/dev/itrctl",),
)
