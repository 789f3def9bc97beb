"""Hosts whose cards are of several models."""

from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.groups import Groups
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendors import VENDORS
from cardrun.suite.schedule.demand import CardAllocator, Demand

NAMES = ["NVIDIA H100", "NVIDIA B200", "NVIDIA H100", "NVIDIA B200", "NVIDIA H100"]


@pytest.fixture
def lease(tmp_path):
    """Ask for a lease on a mock of such a host."""
    cards = [Card(i, f"key{i}", str(i), name, used_mib=0) for i, name in enumerate(NAMES)]
    vendor = replace(VENDORS["cuda"], probe=lambda tools: cards)
    owner = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")

    def ask(count, model=None, simulate=0):
        pool = Pool("cuda", vendor, simulate, Tools({}, Path(), timeout=1), model=model)
        return pool.lease(count, Ledger(tmp_path), owner, 0.01, say=lambda text: None)

    return ask


def indices(leased):
    return [card.index for card in leased.cards]


def test_a_model_keeps_a_job_to_its_cards(lease):
    with lease(2, "*h100") as leased:
        assert indices(leased) == [0, 2]


def test_a_model_that_cannot_fit_names_the_hosts_models(lease):
    with pytest.raises(Unavailable, match="3 x NVIDIA H100, 2 x NVIDIA B200"), lease(3, "*B200*"):
        pass


def test_simulated_cards_suit_every_model(lease):
    with lease(2, "*B200*", simulate=2) as leased:
        assert indices(leased) == [0, 1]


def test_a_lease_is_of_one_model(lease):
    with lease(3) as leased:
        assert indices(leased) == [0, 2, 4]


def test_a_job_waits_for_one_model_although_mixed_cards_are_free(lease):
    with lease(1, "*H100"), pytest.raises(Unavailable, match="Gave up waiting"), lease(3):
        pass


def test_a_lease_mixes_models_if_none_has_enough_cards(lease):
    with lease(5) as leased:
        assert indices(leased) == [0, 1, 2, 3, 4]


def test_a_test_never_gets_cards_of_two_models():
    allocator = CardAllocator(range(5), Groups(), dict(enumerate(NAMES)))

    allocations = [allocator.allocate(Demand(cards)) for cards in (4, 2, 2, 2)]

    assert allocations == [None, (1, 3), (0, 2), None]
