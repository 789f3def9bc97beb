"""No card is held twice, whatever names two jobs have for it."""

import fcntl
import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.leasing.claims import HostCards
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS

OWNER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")
ROCM = VENDORS["rocm"]


def card(number, ids, index=None):
    """The host's card of this number, as a probe shows it that knows these kinds of id."""
    index = number if index is None else index
    uuid = f"GPU-{number}" if "uuid" in ids else None
    bus = f"pci-0000:0{number}:00.0" if "bus" in ids else None
    return Card(index, bus or uuid or f"amd-{index}", str(index), uuid=uuid, bus=bus, used_mib=0)


def held(ticket, cards, vendor=ROCM):
    return [card.index for card in HostCards(vendor, cards).held_by(ticket, cards)]


def ticket_for(cards, position, vendor=ROCM):
    return HostCards(vendor, cards).holding(OWNER, [cards[position]])


IDS = st.lists(st.sets(st.sampled_from(["uuid", "bus"])), min_size=4, max_size=4)


@settings(derandomize=True, database=None, deadline=None)
@given(IDS, IDS, st.integers(0, 3), st.booleans())
def test_a_held_card_never_looks_free(their_ids, our_ids, number, in_container):
    ticket = ticket_for([card(each, ids) for each, ids in enumerate(their_ids)], number)
    if in_container:
        ticket = ticket_for([card(number, their_ids[number], index=0)], 0)

    assert number in held(ticket, [card(each, ids) for each, ids in enumerate(our_ids)])


@pytest.mark.parametrize("our_ids", [["uuid"], ["bus"], []])
@pytest.mark.parametrize("their_ids", [["uuid"], ["bus"], []])
def test_the_other_cards_stay_free(their_ids, our_ids):
    ticket = ticket_for([card(number, their_ids) for number in range(3)], 1)

    assert held(ticket, [card(number, our_ids) for number in range(3)]) == [1]


def test_two_containers_that_each_call_their_card_0_do_not_wait_for_each_other():
    assert held(ticket_for([card(3, ["bus"], index=0)], 0), [card(2, ["bus"], index=0)]) == []


def test_another_makers_ticket_holds_none_of_our_cards():
    ticket = ticket_for([card(0, [])], 0, VENDORS["xpu"])

    assert held(replace(ticket, cards=[]), [card(0, [])]) == []


def test_a_backend_of_the_users_with_hips_variable_holds_amds_cards():
    own = Vendor(name="mine", maker="mine", variables=("HIP_VISIBLE_DEVICES",))
    cards = [Card(index, f"mine-{index}", str(index)) for index in range(2)]

    assert held(ticket_for(cards, 1, own), [card(0, ["bus"]), card(1, ["bus"])]) == [1]


def test_a_uuid_is_the_same_in_capitals_and_without_its_prefix():
    ticket = ticket_for([Card(0, "5F3C", "0", uuid="5F3C")], 0)

    assert held(ticket, [Card(0, "GPU-5f3c", "0", uuid="GPU-5f3c")]) == [0]


def test_a_ticket_that_has_only_names_holds_every_real_card():
    assert held(replace(OWNER, cards=["rocm-1"]), [card(0, ["bus"]), card(1, ["bus"])]) == [0, 1]


@contextmanager
def locked_ticket(folder, text):
    with (folder / "other.ticket").open("w") as file:
        file.write(text)
        file.flush()
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def take_a_card(folder):
    pool = Pool("xpu", VENDORS["xpu"], simulate=2, tools=Tools({}, Path(), timeout=1))
    with pool.lease(1, Ledger(folder), OWNER, timeout=0.01, say=lambda text: None) as leased:
        return leased.cards[0].index


@pytest.mark.parametrize("more", [{}, {"number": "first", "wants": None, "claims": [{}]}])
def test_a_ticket_that_names_its_cards_holds_them_whatever_else_it_lacks(tmp_path, more):
    with locked_ticket(tmp_path, json.dumps({"cards": ["simulated-kunlunxin-0"], **more})):
        assert take_a_card(tmp_path) == 1


@pytest.mark.parametrize("text", ["", '{"job": "a"}', '{"cards": 3}', "[]", '{"cards": ['])
def test_a_locked_ticket_that_cannot_be_read_holds_every_card(tmp_path, text):
    with (
        locked_ticket(tmp_path, text),
        pytest.raises(Unavailable, match="ticket, which cannot be read"),
    ):
        take_a_card(tmp_path)

    assert take_a_card(tmp_path) == 0
