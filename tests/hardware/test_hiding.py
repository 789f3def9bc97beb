"""Hiding other vendors' cards must leave a job the cards that it is meant to see."""

from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.hardware.cards import Tools
from cardrun.hardware.hiding import hide_real_cards
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS

CUDA = "CUDA_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
XPU = "XPU_VISIBLE_DEVICES"


def hidden(own, makers_here, shown=()):
    vendors = [
        replace(vendor, devices=("/dev/null",) if vendor.maker in makers_here else ())
        for vendor in VENDORS.values()
    ]
    tools = Tools({"PATH": ""}, Path(), timeout=1)
    return set(hide_real_cards(own, vendors, tools, simulated=False, shown=shown).variables)


@pytest.mark.parametrize(("maker", "variable"), [("amd", ROCR), ("amd", HIP), ("kunlunxin", XPU)])
def test_cards_that_a_cpu_job_shows_are_not_hidden_through_cudas_variable(maker, variable):
    assert hidden(VENDORS["cpu"], [maker], shown=[variable]).isdisjoint({variable, CUDA})


def test_showing_one_vendors_cards_leaves_anothers_hidden():
    assert CUDA in hidden(VENDORS["cpu"], ["amd", "nvidia"], shown=[ROCR])


def test_a_backend_of_the_users_keeps_the_cards_that_its_variable_selects():
    own = Vendor(name="mine", maker="mine", probe=lambda tools: [], variables=(HIP,))

    assert hidden(own, ["amd", "nvidia"]) == {CUDA}


def test_a_cuda_job_hides_amds_cards():
    assert hidden(VENDORS["cuda"], ["amd", "nvidia"]) == {ROCR, HIP}


def test_only_cards_that_the_host_has_are_hidden():
    assert hidden(VENDORS["cpu"], []) == set()
    assert hidden(VENDORS["cpu"], ["nvidia"]) == {CUDA}
