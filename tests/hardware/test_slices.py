"""A MIG device and its whole card exclude each other. The tool is a mock."""

import pytest

from cardrun.hardware.cards import Tools
from cardrun.hardware.leasing.leases import Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendors import VENDORS
from throwaway import mock_program

OWNER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")
NVIDIA_SMI = """
    if [ "$1" = -L ]; then
        echo "GPU 0: NVIDIA H100 (UUID: GPU-0)"
        echo "GPU 1: NVIDIA H100 (UUID: GPU-1)"
        echo "  MIG 3g.40gb     Device  0: (UUID: MIG-a)"
        echo "  MIG 3g.40gb     Device  1: (UUID: MIG-b)"
    else
        echo "0, GPU-0, NVIDIA H100, 0, 80000"
        echo "1, GPU-1, NVIDIA H100, 0, 80000"
    fi
"""


@pytest.fixture
def view_of(tmp_path):
    path = mock_program(tmp_path, "nvidia-smi", NVIDIA_SMI)

    def view_of(visible):
        tools = Tools({"PATH": path, "CUDA_VISIBLE_DEVICES": visible}, tmp_path, timeout=60)
        pool = Pool("cuda", VENDORS["cuda"], simulate=0, tools=tools)
        cards = pool.usable(1)
        return pool.host, cards

    return view_of


@pytest.mark.parametrize(
    ("theirs", "ours", "held"),
    [
        ("MIG-a", "0,1", ["GPU-1"]),
        ("1", "MIG-a,MIG-b", ["MIG-a", "MIG-b"]),
        ("0", "MIG-a,MIG-b", []),
        ("MIG-a", "MIG-a,MIG-b", ["MIG-a"]),
        ("MIG-unlisted", "0,1", ["GPU-0", "GPU-1"]),
        ("0", "MIG-unlisted", ["MIG-unlisted"]),
    ],
)
def test_a_lease_covers_what_overlaps_it(view_of, theirs, ours, held):
    their_host, their_cards = view_of(theirs)
    host, cards = view_of(ours)

    ticket = their_host.holding(OWNER, their_cards)

    assert [card.key for card in host.held_by(ticket, cards)] == held


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, ["MIG-a", "MIG-b"]), ("1", ["MIG-b"]), ("MIG-a", ["MIG-a"]), ("0,-1", ["MIG-a"])],
)
@pytest.mark.parametrize("given", ["MIG-a,MIG-b", "1:0,1:1"])
def test_a_pod_leases_its_slices_and_not_their_card(tmp_path, given, visible, expected):
    environ = {
        "PATH": mock_program(tmp_path, "nvidia-smi", NVIDIA_SMI),
        "NVIDIA_VISIBLE_DEVICES": given,
    }
    if visible:
        environ["CUDA_VISIBLE_DEVICES"] = visible
    pool = Pool("cuda", VENDORS["cuda"], simulate=0, tools=Tools(environ, tmp_path, timeout=60))

    assert [(card.key, card.part_of) for card in pool.usable(1)] == [
        (key, ("GPU-1",)) for key in expected
    ]
