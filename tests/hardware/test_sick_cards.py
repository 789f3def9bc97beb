"""Output that a tool prints for a sick card, and what AMD's driver says. All of it is made up."""

import json
from dataclasses import replace

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Tools
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.parsing import read_memory
from cardrun.hardware.vendors import VENDORS, amd, amd_topology, custom, nvidia
from throwaway import mock_program

LOST = "Unable to determine the device handle for GPU1: 0000:3B:00.0: Unknown Error"


@pytest.mark.parametrize(
    ("text", "mib"),
    [(64, 64), ("3,318", 3318), ("40 GiB", 40960), ("2048 KB", 2), (1e21, 1e21), ("[N/A]", None)],
)
def test_memory_is_read_with_its_unit(text, mib):
    memory = read_memory(text, None)
    assert (memory.used_mib, memory.fault) == (mib, None)


@pytest.mark.parametrize("text", ["3,5", "3 318", -1, "nan", True, "40%", "[GPU requires reset]"])
def test_memory_that_makes_no_sense_makes_the_card_sick(text):
    assert read_memory(text, None).fault


def cuda_pool(folder, middle, code=0):
    rows = f"echo '0, GPU-a, A, 0, 80'\n{middle}\necho '2, GPU-c, A, 0, 80'\nexit {code}"
    path = mock_program(folder, "nvidia-smi", rows)
    return Pool("cuda", VENDORS["cuda"], 0, Tools({"PATH": path}, folder, timeout=30))


@pytest.mark.parametrize(
    ("middle", "code", "selectors"),
    [
        (f"echo '{LOST}'", 0, ["GPU-a", "GPU-c"]),
        (f"echo '{LOST}' >&2", 15, ["GPU-a", "GPU-c"]),
        ("echo '1, GPU-b, A, [GPU requires reset], 80'", 0, ["0", "2"]),
        ("echo '1, [N/A], A, 0, 80'", 0, ["0", "2"]),
        ("echo '1, GPU-b'", 0, ["0", "2"]),
    ],
)
def test_a_sick_card_is_named_and_the_healthy_ones_go_on(tmp_path, middle, code, selectors):
    pool = cuda_pool(tmp_path, middle, code)

    assert [card.selector for card in pool.usable(2)] == selectors
    with pytest.raises(Unavailable, match="Card 1 is left out"):
        pool.usable(3)


def test_output_with_no_healthy_row_is_an_error():
    with pytest.raises(ValueError, match="nothing in it describes a card"):
        nvidia.parse(LOST)


def test_a_probe_may_start_with_a_byte_order_mark_and_name_a_fault(tmp_path):
    rows = [{"index": 0, "used_mib": 0}, {"index": 1, "fault": "ECC errors"}]
    (tmp_path / "cards.json").write_text(json.dumps(rows), encoding="utf-8-sig")

    cards = custom.probe("npu", "cat cards.json", Tools({"PATH": "/bin"}, tmp_path, timeout=30))

    assert [card.fault for card in cards] == [None, "ECC errors"]


@pytest.mark.parametrize(
    ("ids", "usable"),
    [
        ([6.0, "4", 5], ["6", "4", "5"]),
        ([None, None, None], ["0", "1", "2"]),
        ([1, None, "N/A"], ["1"]),
        ([2, 2, 0], ["0"]),
    ],
)
def test_a_card_is_used_only_if_its_id_names_it_alone(ids, usable):
    rows = [{"index": float(index), "id": card_id} for index, card_id in enumerate(ids)]

    cards = custom.parse("npu", json.dumps(rows))

    assert [card.selector for card in cards if not card.fault] == usable


@pytest.mark.parametrize("indices", [[True], [1.5], [-1], [None], ["0", "00"]])
def test_a_probe_must_give_each_card_a_whole_number_of_its_own(indices):
    with pytest.raises(ValueError, match="index"):
        custom.parse("npu", json.dumps([{"index": index} for index in indices]))


@pytest.fixture
def amd_cards(tmp_path, monkeypatch):
    """Four cards. The driver has other ids than the tool, and the first two are linked."""
    monkeypatch.setattr(amd_topology, "NODES", tmp_path)
    document = {}
    for index, (unique_id, hive) in enumerate([(0xA0, 7), (0xA1, 7), (0, 0), (0xA3, 0)]):
        (tmp_path / str(index + 2)).mkdir()
        properties = f"simd_count 304\nlocation_id {(index + 1) << 8}\nunique_id {unique_id}\n"
        (tmp_path / f"{index + 2}/properties").write_text(f"{properties}hive_id {hive}\n")
        document[f"card{index}"] = {
            "Unique ID": f"0xb{index}",
            "PCI Bus": f"0000:0{index + 1}:00.0",
        }
    return amd.parse_rocm_smi(json.dumps(document))


def test_amd_cards_are_selected_by_the_drivers_id(amd_cards):
    selectors = [card.selector.replace("0" * 14, "") for card in amd_cards]
    assert selectors == ["GPU-a0", "GPU-a1", "2", "GPU-a3"]


def test_a_reset_reaches_linked_cards_and_in_doubt_all(amd_cards):
    def reached(held, cards):
        return [card.index for card in VENDORS["rocm"].reached_by_reset(held, cards)]

    unknown = [replace(card, link=None) for card in amd_cards]

    assert reached(amd_cards[:1], amd_cards) == [1]
    assert reached(amd_cards[:3], amd_cards) == []
    assert reached(unknown[:2], unknown) == [2, 3]
    assert reached(unknown, unknown) == []
