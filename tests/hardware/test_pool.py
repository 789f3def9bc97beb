import os
import socket
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware import pool as pool_module
from cardrun.hardware import ports
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.leases import Ledger, Ticket
from cardrun.hardware.pool import Pool
from cardrun.hardware.vendors import VENDORS
from cardrun.hardware.waiting import DRAIN, Waiter
from throwaway import eventually

OWNER = Ticket("a_job", "someone", 1, "/checkout")


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "locks")


def simulated(name="xpu", **environ):
    return Pool(name, VENDORS[name], 8, Tools(environ, Path(), 1))


def real(memory, keys="abcdefgh"):
    cards = [Card(i, keys[i], str(i), used_mib=used) for i, used in enumerate(memory)]
    return Pool("xpu", replace(VENDORS["xpu"], probe=lambda _: cards), 0, Tools({}, Path(), 1))


def lease(pool, count, ledger, patience=0.01):
    return pool.lease(count, ledger, OWNER, patience, lambda text: None)


def indices(holding):
    return [card.index for card in holding.cards]


def queue(ledger):
    with ledger.locked() as tickets:
        return [each.needs for each in tickets if each.needs]


def test_a_waiter_gives_up_and_says_who_holds_what(ledger):
    with lease(simulated("rocm"), 4, ledger), lease(simulated("migraphx"), 2, ledger) as second:
        assert indices(second) == [4, 5]
        holders = r"cards 0,1,2,3: held by a_job \(someone, pid 1, in /checkout\)\n  cards 4,5"
        with pytest.raises(Unavailable, match=holders), lease(simulated("rocm"), 4, ledger):
            pass
        with lease(simulated("xpu"), 8, ledger), lease(real([0] * 8), 8, ledger) as apart:
            assert len(apart.cards) == 8


def test_a_lease_goes_by_key_where_indices_renumber(ledger):
    with lease(real([0] * 8), 4, ledger), lease(real([0] * 8, keys="efghabcd"), 4, ledger) as other:
        assert [card.key for card in other.cards] == list("efgh")


def test_busy_cards_are_passed_over_and_unknown_ones_come_last(ledger):
    with lease(real([0, 900, 0, 0, 0, 0, 0, 0]), 4, ledger) as holding:
        assert indices(holding) == [4, 5, 6, 7]
    with lease(real([None, 0]), 1, ledger) as first, lease(real([None, 0]), 1, ledger) as second:
        assert (indices(first), indices(second)) == ([1], [0])
    with pytest.raises(Unavailable, match="900 MiB in use outside"), lease(real([900]), 1, ledger):
        pass


def test_a_job_that_can_never_fit_does_not_wait(ledger):
    pool = simulated(XPU_VISIBLE_DEVICES="2,3,4,5")
    with (
        pytest.raises(Unavailable, match=r"never fit.*no allowed group"),
        lease(pool, 4, ledger, 999),
    ):
        pass


def test_small_jobs_do_not_starve_a_large_one(ledger):
    order = []

    def job(count):
        with lease(simulated(), count, ledger, 120):
            order.append(count)

    threads = [threading.Thread(target=job, args=[count]) for count in (8, 4)]
    with lease(simulated(), 4, ledger):
        for waiting, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda n=waiting: len(queue(ledger)) == n or order)
    for thread in threads:
        thread.join()
    assert order == [8, 4]


def test_a_waiter_outlasts_a_failing_probe_and_an_outsider(ledger, monkeypatch):
    monkeypatch.setattr(pool_module, "_PROBE_PAUSE", 0.05)
    answers = [900, Unavailable("the driver is resetting"), 0]

    def probe(tools):
        if isinstance(answer := answers.pop(0) if len(answers) > 1 else answers[0], Exception):
            raise answer
        return [Card(0, "a", "0", used_mib=answer)]

    pool = Pool("xpu", replace(VENDORS["xpu"], probe=probe), 0, Tools({}, Path(), 1))
    with lease(pool, 1, ledger, 60) as holding:
        assert holding.cards[0].used_mib == 0
    assert list(ledger.folder.iterdir()) == []


def test_a_waiter_keeps_its_call_on_draining_cards_but_not_against_outsiders():
    cards, waiter = real([900, 0]).all_cards(), Waiter(VENDORS["xpu"], 2, 2)
    assert waiter.wants(cards, [], 0) == []
    assert waiter.wants(cards, [replace(OWNER, cards=["a"])], 1) == ["a", "b"]
    assert waiter.wants(cards, [], 2) == ["a", "b"]
    assert waiter.wants(cards, [], 2 + DRAIN) == []


def test_a_suspended_waiter_loses_its_call():
    cards, ahead = real([0]).all_cards(), [replace(OWNER, number=1, wants=["a"], until=60)]
    waiter = Waiter(VENDORS["xpu"], 1, 2)
    assert (waiter.unclaimed(cards, ahead, 59), waiter.unclaimed(cards, ahead, 61)) == ([], cards)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_users_share_the_folder_whatever_their_umask():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.chmod(folder, 0o1777)
        stack.callback(os.umask, os.umask(0o077))
        stack.callback(os.seteuid, 0)
        held = []
        for user in (60001, 60002):
            os.seteuid(0)
            os.seteuid(user)
            held += indices(
                stack.enter_context(lease(simulated(), 4, Ledger(Path(folder, "locks"))))
            )
        assert held == list(range(8))


def test_ports_pass_over_leased_ranges_and_other_programs(ledger, monkeypatch):
    monkeypatch.setattr(ports, "SIZE", 1)
    with socket.socket() as used:
        with socket.socket() as spare:
            for each in (used, spare):
                each.bind(("127.0.0.1", 0))
            monkeypatch.setattr(
                ports, "_STARTS", [used.getsockname()[1], free := spare.getsockname()[1]]
            )
        with ports.lease_ports(ledger, OWNER) as (got, _):
            assert list(got) == [free]
            with pytest.raises(Unavailable, match="are free"), ports.lease_ports(ledger, OWNER):
                pass
