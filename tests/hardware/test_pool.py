import os
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.leasing import pool as pool_module
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendors import VENDORS
from throwaway import eventually

OWNER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")
EIGHT_IDLE = [0] * 8


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "locks")


def simulated_pool(name="xpu", **environ):
    return Pool(name, VENDORS[name], simulate=8, tools=Tools(environ, Path(), timeout=1))


def pool_with_probe(probe):
    vendor = replace(VENDORS["xpu"], probe=probe)
    return Pool("xpu", vendor, simulate=0, tools=Tools({}, Path(), timeout=1))


def mock_pool(used_mib, keys="abcdefgh"):
    """Make a pool whose probe shows one card for each of these memory figures."""
    cards = []
    for index, used in enumerate(used_mib):
        key = keys[index]
        cards.append(Card(index=index, key=key, selector=str(index), uuid=key, used_mib=used))
    return pool_with_probe(lambda tools: cards)


def lease(pool, count, ledger, timeout=0.01):
    return pool.lease(count, ledger, OWNER, timeout, say=lambda text: None)


def indices(holding):
    return [card.index for card in holding.cards]


def queue_length(ledger):
    with ledger.locked() as tickets:
        return len([ticket for ticket in tickets if ticket.needs])


def test_vendors_of_one_maker_share_their_cards(ledger):
    with (
        lease(simulated_pool("rocm"), 4, ledger),
        lease(simulated_pool("migraphx"), 2, ledger) as second,
    ):
        assert indices(second) == [4, 5]


def test_other_makers_and_simulated_cards_are_leased_apart(ledger):
    with (
        lease(simulated_pool("rocm"), 4, ledger),
        lease(simulated_pool("xpu"), 8, ledger),
        lease(mock_pool(EIGHT_IDLE), 8, ledger) as holding,
    ):
        assert len(holding.cards) == 8


def test_a_job_that_gives_up_says_who_holds_what(ledger):
    pool = simulated_pool("rocm")
    holders = r"cards 0,1,2,3: held by a_job \(someone, pid 1, in /checkout\)\n  cards 4,5"

    with (
        lease(pool, 4, ledger),
        lease(pool, 2, ledger),
        pytest.raises(Unavailable, match=holders),
        lease(pool, 4, ledger),
    ):
        pass


def test_a_lease_goes_by_key_where_indices_differ(ledger):
    renumbered = mock_pool(EIGHT_IDLE, keys="efghabcd")

    with lease(mock_pool(EIGHT_IDLE), 4, ledger), lease(renumbered, 4, ledger) as holding:
        assert [card.key for card in holding.cards] == list("efgh")


def test_busy_cards_are_passed_over(ledger):
    with lease(mock_pool([0, 900, 0, 0, 0, 0, 0, 0]), 4, ledger) as holding:
        assert indices(holding) == [4, 5, 6, 7]


def test_cards_of_unknown_memory_use_come_last(ledger):
    pool = mock_pool([None, 0])

    with lease(pool, 1, ledger) as first, lease(pool, 1, ledger) as second:
        assert indices(first) == [1]
        assert indices(second) == [0]


def test_a_job_that_gives_up_names_the_busy_card(ledger):
    pool = mock_pool([900])

    with pytest.raises(Unavailable, match="900 MiB in use outside"), lease(pool, 1, ledger):
        pass


def test_a_job_that_can_never_fit_does_not_wait(ledger):
    pool = simulated_pool(XPU_VISIBLE_DEVICES="2,3,4,5")

    with (
        pytest.raises(Unavailable, match=r"never fit.*no allowed group"),
        lease(pool, 4, ledger, timeout=999),
    ):
        pass


def test_small_jobs_do_not_starve_a_large_one(ledger):
    served = []

    def job(count):
        with lease(simulated_pool(), count, ledger, timeout=120):
            served.append(count)

    large = threading.Thread(target=job, args=[8])
    small = threading.Thread(target=job, args=[4])
    with lease(simulated_pool(), 4, ledger):
        large.start()
        eventually(lambda: queue_length(ledger) == 1 or served)
        small.start()
        eventually(lambda: queue_length(ledger) == 2 or served)
    large.join()
    small.join()

    assert served == [8, 4]


def test_a_job_waits_out_a_busy_card_and_a_failing_probe(ledger, monkeypatch):
    monkeypatch.setattr(pool_module, "_MAX_PROBE_AGE", 0.05)
    answers = [900, Unavailable("the driver is resetting")]

    def probe(tools):
        answer = answers.pop(0) if answers else 0
        if isinstance(answer, Exception):
            raise answer
        return [Card(index=0, key="a", selector="0", used_mib=answer)]

    with lease(pool_with_probe(probe), 1, ledger, timeout=60) as holding:
        assert holding.cards[0].used_mib == 0
    assert list(ledger.folder.iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_users_share_the_folder_whatever_their_umask():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.chmod(folder, 0o1777)
        ledger = Ledger(Path(folder, "locks"))
        old_umask = os.umask(0o077)
        stack.callback(os.umask, old_umask)
        stack.callback(os.seteuid, 0)

        held = []
        for user in (60001, 60002):
            os.seteuid(0)
            os.seteuid(user)
            holding = stack.enter_context(lease(simulated_pool(), 4, ledger))
            held += indices(holding)

        assert held == list(range(8))


@pytest.mark.parametrize(
    ("shown", "given", "usable"),
    [
        (4, "GPU-2,GPU-3", [2, 3]),
        (4, "1,3", [1, 3]),
        (4, "all", [0, 1, 2, 3]),
        (4, "void", [0, 1, 2, 3]),
        (2, "6,7", [0, 1]),
        (1, "MIG-7", [0]),
    ],
    ids=[
        "ids",
        "numbers",
        "all",
        "void",
        "the host's numbers, where the others are hidden",
        "a slice",
    ],
)
def test_a_pod_keeps_to_the_cards_of_its_device_plugin(ledger, shown, given, usable):
    cards = [Card(i, key=f"GPU-{i}", selector=str(i), uuid=f"GPU-{i}") for i in range(shown)]
    vendor = replace(VENDORS["cuda"], probe=lambda tools: cards, probe_slices=None)
    tools = Tools({"NVIDIA_VISIBLE_DEVICES": given}, Path(), timeout=1)
    pool = Pool("cuda", vendor, simulate=0, tools=tools)

    with lease(pool, len(usable), ledger) as holding:
        assert indices(holding) == usable
    with pytest.raises(Unavailable, match=f"needs {len(usable) + 1}"):
        lease(pool, len(usable) + 1, ledger).__enter__()
