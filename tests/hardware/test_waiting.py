from dataclasses import replace

from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.leases import Ticket
from cardrun.hardware.leasing.waiting import DRAIN_SECONDS, Waiter, WaitMessages
from cardrun.hardware.vendors import VENDORS

OTHER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")
BUSY = Card(index=0, key="a", selector="0", used_mib=900)
IDLE = Card(index=1, key="b", selector="1", used_mib=0)


def test_a_job_reserves_nothing_while_an_outside_program_keeps_it_from_fitting():
    waiter = Waiter(VENDORS["xpu"], needs=2, number=2)

    assert waiter.keys_to_reserve([BUSY, IDLE], [], now=0) == []


def test_a_reservation_lasts_while_the_driver_frees_a_finished_jobs_memory():
    waiter = Waiter(VENDORS["xpu"], needs=2, number=2)
    holder = replace(OTHER, cards=["a"])

    assert waiter.keys_to_reserve([BUSY, IDLE], [holder], now=1) == ["a", "b"]
    assert waiter.keys_to_reserve([BUSY, IDLE], [], now=2) == ["a", "b"]
    assert waiter.keys_to_reserve([BUSY, IDLE], [], now=2 + DRAIN_SECONDS) == []


def test_a_suspended_job_loses_its_reservation():
    waiter = Waiter(VENDORS["xpu"], needs=1, number=2)
    suspended = replace(OTHER, number=1, wants=["b"], until=60)

    assert waiter.unclaimed([IDLE], [suspended], now=59) == []
    assert waiter.unclaimed([IDLE], [suspended], now=61) == [IDLE]


def test_a_new_obstacle_is_shown_soon_and_an_old_one_seldom():
    shown = []
    messages = WaitMessages("1 card", shown.append)

    messages.show(["first"], now=0)
    messages.show(["too soon"], now=5)
    messages.show(["second"], now=11)
    messages.show(["second"], now=300)
    assert shown == ["Waiting for 1 card:\n  first", "Waiting for 1 card:\n  second"]

    messages.show(["second"], now=312)
    assert shown[2:] == ["Waiting for 1 card:\n  second"]
