"""The numbers under which a container knows its cards. They depend on which cards it can see."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cardrun.hardware.cards import Card
from cardrun.hardware.vendor import Vendor

_ALL_DEVICES = re.compile(
    r"""(^|\s)(
          --privileged(=(true|t|1))?
        | --gpus[=\s]["']?all\S*
        | --device[=\s]\S+=all                         # By the Container Device Interface.
    )(?=\s|$)""",
    re.VERBOSE | re.IGNORECASE,
)
# The engine may still forbid the devices in this folder, and a runtime then does not count them.
_DEVICE_FOLDER = re.compile(
    r"""(^|\s)(
          (--volume|-v|--device)[=\s]?/dev/?(:\S*)?
        | --mount[=\s]\S*(source|src)=/dev/?(,\S*)?
    )(?=\s|$)""",
    re.VERBOSE,
)
_FURTHER_CARDS_BY_TOOLKIT = re.compile(r"(^|\s)(--gpus\b|--device[=\s]\S+=)")


def in_container(vendor: Vendor, cards: Sequence[Card], options: Sequence[str]) -> list[Card]:
    """`options` are the user's own for the engine, which may let further cards in."""
    words = _engine_words(vendor, options)
    if not _is_by_card(vendor) or vendor.keeps_numbers_in_container or _ALL_DEVICES.search(words):
        return list(cards)

    if vendor.cdi and _may_add_cards(vendor, words):
        # We cannot tell which cards those are, and an id is right in any order.
        return [replace(card, selector=card.uuid or card.selector) for card in cards]
    if _DEVICE_FOLDER.search(words):
        return list(cards)

    visible = {card.device for card in cards} | _further_devices(vendor, words)
    positions = {index: position for position, index in enumerate(sorted(visible))}
    return [
        replace(card, selector=str(positions[card.device])) if card.selector.isdecimal() else card
        for card in cards
    ]


def reaches_further_cards(vendor: Vendor, options: Sequence[str]) -> bool:
    """Whether a container may reach other cards than those that it is given."""
    words = _engine_words(vendor, options)
    return bool(
        not _is_by_card(vendor)
        or _ALL_DEVICES.search(words)
        or _may_add_cards(vendor, words)
        or _further_devices(vendor, words)
    )


def _engine_words(vendor: Vendor, options: Sequence[str]) -> str:
    fixed = [f"--device={device}" for device in vendor.devices if "{index}" not in device]
    return " ".join([*options, *fixed])


def _device_templates(vendor: Vendor) -> list[str]:
    return [device.partition(":")[0] for device in vendor.devices if "{index}" in device]


def _is_by_card(vendor: Vendor) -> bool:
    """Whether the engine hands the cards out one by one."""
    return bool(vendor.cdi or _device_templates(vendor) or vendor.runtime_options)


def _further_devices(vendor: Vendor, words: str) -> set[int]:
    numbers: set[int] = set()
    for template in _device_templates(vendor):
        pattern = re.escape(template).replace(r"\{index\}", r"(\d+)")
        numbers.update(int(index) for index in re.findall(pattern, words))
    return numbers


def _may_add_cards(vendor: Vendor, words: str) -> bool:
    """Whether these options may let in more cards than we ask of the vendor's toolkit."""
    if _FURTHER_CARDS_BY_TOOLKIT.search(words) or _DEVICE_FOLDER.search(words):
        return True
    return bool(vendor.card_options and re.search(vendor.card_options, words))
