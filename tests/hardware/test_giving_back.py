import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.leasing import leased as leased_module
from cardrun.hardware.leasing.leases import Lease, Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.peaks import MemoryWatcher
from cardrun.hardware.vendors import VENDORS

OWNER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")


def card(index, used_mib=0):
    return Card(index, f"GPU-{index}", str(index), uuid=f"GPU-{index}", used_mib=used_mib)


@pytest.fixture
def host():
    return [card(index) for index in range(3)]


@pytest.fixture
def lease(host, tmp_path):
    vendor = replace(VENDORS["cuda"], probe=lambda tools: host)

    def lease(count):
        pool = Pool("cuda", vendor, simulate=0, tools=Tools({}, Path(), timeout=1))
        return pool.lease(count, Ledger(tmp_path), OWNER, timeout=0, say=lambda text: None)

    return lease


def test_another_job_gets_what_was_given_back_although_a_child_has_the_lock(lease):
    with (
        lease(3) as first,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=first.locks),
    ):
        first.give_back({0, 2})

        with lease(2) as second:
            assert [card.index for card in second.cards] == [0, 2]
            with pytest.raises(Unavailable), lease(1):
                pass


def test_only_cards_that_are_still_free_and_idle_are_taken_back(lease, host):
    with lease(3) as first:
        first.give_back({0, 1, 2})
        host[1] = card(1, used_mib=9000)

        with lease(1) as second:
            taken = first.take_back({0, 1, 2})
            assert taken == {0, 2} - {second.cards[0].index}
            with pytest.raises(Unavailable), lease(1):
                pass


def test_a_card_that_a_job_waits_for_is_not_taken_back(lease, tmp_path):
    with lease(3) as first:
        first.give_back({0})
        waiting = Lease(tmp_path)
        waiting.write(replace(OWNER, number=9, needs=3, wants=["GPU-0"], until=1e12))

        assert first.take_back({0}) == set()
        waiting.close()


def test_card_time_is_the_sum_of_each_cards_own(lease, monkeypatch):
    now = 0
    clock = type("Clock", (), {"monotonic": lambda: now, "time": lambda: now})
    monkeypatch.setattr(leased_module, "time", clock)

    with lease(3) as held:
        now = 10
        held.give_back({1, 2})
        now = 90
        held.take_back({1})
        now = 100

        assert held.card_seconds == 100 + (10 + 10) + 10


def test_a_lease_of_no_cards_needs_no_probe(lease, host):
    host.clear()

    with lease(0) as held:
        assert (held.cards, held.locks, held.card_seconds) == ([], (), 0)


def test_a_peak_is_the_most_that_a_probe_has_shown(host):
    watcher = MemoryWatcher(lambda: host)
    peaks = watcher.start(host[:2])
    for used_mib in (100, 700, None, 300):
        host[1] = card(1, used_mib)
        watcher.sample()

    assert watcher.finish(peaks) == [0, 700]


def test_a_probe_that_began_before_a_process_says_nothing_about_it(host):
    late = []

    def probe():
        late.append(watcher.start(host[1:2]))
        return host

    watcher = MemoryWatcher(probe)
    watcher.start(host[:1])
    watcher.sample()

    assert watcher.finish(late[0]) == []
