"""Keeping a job's tests off the real cards of vendors whose cards the job does not lease."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Tools
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS
from cardrun.hardware.visibility import NO_CARDS


@dataclass(frozen=True)
class Hidden:
    # What each test process gets, in place of any other value.
    variables: dict[str, str]
    # The makers whose cards this host has, among the hidden ones.
    makers: list[str]


def hide_real_cards(
    own: Vendor, vendors: Iterable[Vendor], tools: Tools, *, simulated: bool, shown: Collection[str]
) -> Hidden:
    """`vendors` are all that we know. `shown` are the variables that the job's settings give."""
    has_real_cards = own.has_cards and not simulated
    own_variables = _variables(own) if has_real_cards else set()
    by_maker = {vendor.maker: vendor for vendor in (*vendors, own) if vendor.has_cards}

    hidden = Hidden({}, [])
    for vendor in by_maker.values():
        is_shown = not _variables(vendor).isdisjoint(shown)
        if is_shown or (has_real_cards and _drives_cards_of(own, vendor)):
            continue

        # Paddle's launcher takes "-1" for a card, so a host without the cards must not get it.
        if _has_device(vendor) or (not has_real_cards and _finds_cards(vendor, tools)):
            names = {*vendor.variables, *vendor.subfilters[:1]} - own_variables
            hidden.makers.append(vendor.maker)
            hidden.variables.update(dict.fromkeys(sorted(names), NO_CARDS))
    return hidden


def _variables(vendor: Vendor) -> set[str]:
    return {*vendor.variables, *vendor.subfilters}


def _drives_cards_of(own: Vendor, other: Vendor) -> bool:
    """A vendor that the settings describe may be a built-in one, or a copy, under another name."""
    if own.maker == other.maker:
        return True
    return own.name not in VENDORS and not _variables(other).isdisjoint(own.variables)


def _has_device(vendor: Vendor) -> bool:
    """The first of a vendor's device files is that of its driver."""
    if not vendor.devices or not vendor.has_driver_device:
        return False

    driver = vendor.devices[0].partition(":")[0]
    return os.path.exists(driver.replace("{index}", "0"))


def _finds_cards(vendor: Vendor, tools: Tools) -> bool:
    assert vendor.probe is not None
    with suppress(Unavailable):
        return bool(vendor.probe(tools))
    return False
