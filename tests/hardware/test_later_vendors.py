"""The backends from `ascend` to `musa`, against mocks of their tools."""

import json

import pytest

import vendor_tools as mocks
from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolNotFound
from cardrun.config.load import load_settings
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.numbering import in_container
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS
from cardrun.hardware.visibility import environ_for_cards, granted
from cardrun.model.jobs import make_backend
from throwaway import mock_program

each_vendor = pytest.mark.parametrize("name", mocks.MOCKS)


@pytest.fixture
def probe(tmp_path):
    """Each dict of scripts is one folder on PATH."""

    def run(name, *folders, **environ):
        for number, scripts in enumerate(folders):
            for tool, script in scripts.items():
                mock_program(tmp_path / str(number), tool, script)

        path = ":".join(str(tmp_path / str(number)) for number in range(len(folders)))
        cards = VENDORS[name].probe(Tools({"PATH": path, **environ}, tmp_path, 60))
        return sorted(cards, key=lambda card: card.index)

    return run


@each_vendor
def test_each_card_has_its_bus_and_memory(probe, name):
    cards = probe(name, mocks.MOCKS[name]([2, 30000]))

    assert [
        (card.index, card.key, card.used_mib, card.total_mib, card.fault) for card in cards
    ] == [
        (0, "pci-0000:0a:00.0", 2, 65536, None),
        (1, "pci-0000:0b:00.0", 30000, 65536, None),
    ]
    assert [VENDORS[name].is_busy(card) for card in cards] == [False, True]


@each_vendor
def test_a_figure_that_makes_no_sense_costs_only_its_card(probe, name):
    cards = probe(name, mocks.MOCKS[name]([2, "ERR"]))

    assert [bool(card.fault) for card in cards] == [False, True]


@each_vendor
@pytest.mark.parametrize("script", ["exit 0", "echo 'driver not loaded'", "echo '{}'", "exit 3"])
def test_output_without_cards_is_an_error(probe, name, script):
    with pytest.raises(Unavailable):
        probe(name, dict.fromkeys(mocks.MOCKS[name]([]), script))


@pytest.mark.parametrize("name", sorted(mocks.MOCKS.keys() - {"intel"}))
def test_output_that_is_cut_before_a_cards_memory_never_frees_that_card(probe, name):
    ((tool, script),) = mocks.MOCKS[name]([30000]).items()
    whole = script.partition("<<'END'\n")[2].partition("\nEND")[0]

    for length in range(0, whole.index("30000") + 3, 3):
        try:
            cards = probe(name, {tool: mocks.prints(whole[:length])})
        except Unavailable:
            continue
        assert all(card.fault for card in cards), whole[:length]


@pytest.mark.parametrize(
    ("name", "scripts", "fault"),
    [
        (
            "ascend",
            {
                "npu-smi": mocks.prints(
                    mocks.ascend_table(mocks.ascend_chip(0, 0, "1 / 9", "Alarm"))
                )
            },
            "its health reads 'Alarm'",
        ),
        ("intel", mocks.intel([2], state="survivability"), "its state reads 'survivability'"),
        ("iluvatar", mocks.iluvatar([2], errors=3), "3 uncorrectable"),
        ("cambricon", mocks.cambricon([2], errors=3), "3 ECC errors"),
        ("metax", mocks.metax([2], attached=2), "does not list it"),
    ],
)
def test_a_tools_word_on_health_makes_a_card_sick(probe, name, scripts, fault):
    assert fault in probe(name, scripts)[-1].fault


def edited(scripts, old, new):
    assert any(old in script for script in scripts.values())
    return {tool: script.replace(old, new) for tool, script in scripts.items()}


@each_vendor
def test_a_banner_is_no_card(probe, name):
    scripts = edited(mocks.MOCKS[name]([2]), "<<'END'\n", "<<'END'\nWelcome to <lab 3>\n")

    assert [(card.used_mib, card.fault) for card in probe(name, scripts)] == [(2, None)]


@each_vendor
def test_a_card_of_size_zero_is_sick(probe, name):
    scripts = edited(mocks.MOCKS[name]([0]), "67108864" if name == "metax" else "65536", "0")

    assert probe(name, scripts)[0].fault == "its memory size reads 0"


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("ascend", "| 1   910Z"),
        ("ascend", f"| 0 | {mocks.bus(1)}"),
        ("cambricon", "| 1  /"),
        ("enflame", "DEV ID 1"),
        ("metax", "GPU#1"),
        ("musa", "1    MTT"),
    ],
)
def test_a_card_that_has_lost_a_line_is_sick_and_not_missing(probe, name, start):
    cards = probe(name, edited(mocks.MOCKS[name]([2, 2]), start, "?"))

    assert [(card.index, bool(card.fault)) for card in cards] == [(0, False), (1, True)]


def test_iluvatars_cards_do_not_move_up_into_the_place_of_a_missing_one(probe):
    with pytest.raises(Unavailable, match="counts 2 cards, and lists 1"):
        probe("iluvatar", mocks.iluvatar([2], attached=2))


def test_gaudis_error_in_place_of_a_row_is_a_sick_card(probe):
    scripts = edited(mocks.gaudi([2]), "<<'END'\n", "<<'END'\nFailed to open a device\n")

    assert [card.fault for card in probe("gaudi", scripts)] == [None, "Failed to open a device"]


def test_hygons_json_may_lack_commas(probe):
    assert probe("hygon", edited(mocks.hygon([2]), '", "', '""'))[0].used_mib == 2


@pytest.mark.parametrize(
    ("figure", "used_mib"),
    [
        ("avg: 1, min: 1, max: 9, current: 7", 7),
        ("Tile 0: avg: 1, max: 9, current: 7 |\n|  | Tile 1: avg: 1, max: 900, current: 900", 907),
        ("Tile 0: 7", None),
        ("3\n", None),
    ],
)
def test_intels_memory_use_is_read_whole_or_not_at_all(probe, figure, used_mib):
    (card,) = probe("intel", mocks.intel([figure], tiles=2))

    assert (card.used_mib, bool(card.fault)) == (used_mib, used_mib is None)


def test_ascends_950_is_read(probe):
    cards = probe("ascend", mocks.ascend_950([4, 6], processes="| 6 | 77 | python | 5 |"))

    assert [(card.selector, card.device, card.used_mib, card.has_processes) for card in cards] == [
        ("0", 4, 3000, False),
        ("1", 6, 3000, True),
    ]


def test_a_chip_that_only_ascends_mapping_lists_is_sick(probe):
    scripts = edited(mocks.ascend_950([0]), "Chip Name\n", "Chip Name\n1 41 0 1 Ascend950Z\n")

    assert [bool(card.fault) for card in probe("ascend", scripts)] == [False, True]


def test_ascends_chips_beyond_a_cut_in_the_processes_are_not_free(probe):
    processes = "| No running processes found in NPU 0 |"
    scripts = edited(mocks.ascend_950([0, 1], processes), f"{processes}\n+===+", processes)

    assert [bool(card.fault) for card in probe("ascend", scripts)] == [False, True]


def test_ascend_goes_by_logical_ids_and_passes_physical_devices(probe):
    chips = [
        mocks.ascend_chip(900, "0  4", "10 / 44000"),
        mocks.ascend_chip(900, "1  5", "0 / 44000"),
    ]
    table = mocks.ascend_table(*chips, processes="| 900   1 | 77 | python | 5 |")
    mapping = (
        "NPU ID  Chip ID  Chip Logic ID  Chip Name\n900  0  0  A 1\n900  1  1  A 1\n900  2  -  Mcu"
    )

    cards = probe("ascend", {"npu-smi": mocks.answers({"info": table, "info -m": mapping})})

    ascend = VENDORS["ascend"]
    assert [(card.selector, ascend.is_busy(card)) for card in cards] == [("0", False), ("1", True)]
    assert ascend.device_files(cards[1:])[-1] == "/dev/davinci5"
    with pytest.raises(Unavailable, match="logical id"):
        probe("ascend", {"npu-smi": mocks.answers({"info": table})})


def test_gaudi_groups_by_module_and_gives_the_runtime_its_own_indices(probe):
    gaudi = VENDORS["gaudi"]
    cards = probe("gaudi", mocks.gaudi([0] * 8))

    pair = gaudi.pick(2, cards[1:4])

    assert (
        environ_for_cards(gaudi, in_container(gaudi, pair, []), {})["HABANA_VISIBLE_MODULES"]
        == "2,3"
    )
    assert gaudi.options_for_runtime(pair)[1] == "--env=HABANA_VISIBLE_DEVICES=4,5"
    assert gaudi.reset_commands(pair[:1]) == [["hl-smi", "-r", "-i", "0000:0c:00.0"]]


def test_intels_tiles_add_up_and_a_mask_of_tiles_is_refused(probe):
    scripts = mocks.intel(["Tile 0: 200; Tile 1: 100"], tiles=2)

    assert probe("intel", scripts)[0].used_mib == 300
    with pytest.raises(Unavailable, match="counts tiles"):
        probe("intel", scripts, ZE_AFFINITY_MASK="1")


def test_an_optional_device_that_the_host_lacks_is_left_out(tmp_path):
    devices = tuple(f"{tmp_path}/{name}" for name in ("ctl", "dev{index}", "ipc{index}"))
    vendor = Vendor("v", "v", devices=devices, optional_devices=devices[2:])
    (tmp_path / "dev3").touch()

    assert vendor.device_files([Card(3, "a", "3")]) == [f"{tmp_path}/ctl", f"{tmp_path}/dev3"]


def test_enflames_older_names_are_read(probe):
    (card,) = probe("enflame", mocks.enflame([1100], names=("Mem Size", "Mem Usage")))

    assert (card.total_mib, VENDORS["enflame"].is_busy(card)) == (65536, False)


def test_cambricons_exclusive_mode_is_noticed(probe):
    assert probe("cambricon", mocks.cambricon([0], mode="Exclusive"))[0].takes_one_process


@pytest.mark.parametrize(
    ("name", "inherited", "variable"),
    [
        ("metax", "CUDA_VISIBLE_DEVICES", "MACA_VISIBLE_DEVICES"),
        ("hygon", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    ],
)
def test_another_variable_that_the_runtime_obeys_is_obeyed(probe, name, inherited, variable):
    vendor = VENDORS[name]
    environ = {inherited: "2,3"}

    cards = granted(vendor, probe(name, mocks.MOCKS[name]([0] * 4)), environ)
    changed = environ_for_cards(vendor, cards[1:], environ)

    assert (changed[variable], changed.get(inherited, "3")) == ("3", "3")


AMD = {"rocm-smi": mocks.prints(json.dumps({"card0": {"VRAM Total Used Memory (B)": "0"}}))}
KUNLUNXIN = {"xpu-smi": f"[ \"$1\" = -m ] && echo '0000:0A:00.0 0 {'0 ' * 19}P800'"}


@pytest.mark.parametrize(
    ("name", "own", "other"),
    [
        ("hygon", mocks.hygon([0]), AMD),
        ("rocm", AMD, mocks.hygon([0, 0])),
        ("intel", mocks.intel([0]), KUNLUNXIN),
        ("xpu", KUNLUNXIN, mocks.intel([0, 0])),
    ],
)
def test_tools_that_share_a_name_are_told_apart(probe, name, own, other):
    with pytest.raises(ToolNotFound):
        probe(name, other)

    assert len(probe(name, other, own)) == 1


def test_a_table_of_a_built_in_name_changes_that_vendor(project):
    settings = '[backends.gaudi]\nvariable = "MY_CARDS"\nprobe = "list-cards"'
    loaded = load_settings(project.write({"cardrun.toml": settings}).root, {})

    vendor = make_backend(loaded, "gaudi").vendor

    assert (vendor.variables, vendor.shares_cards) == (("MY_CARDS",), False)


@pytest.mark.slow
def test_init_and_doctor_find_every_vendor_and_a_job_gets_an_idle_card(project, tmp_path):
    for mock in mocks.MOCKS.values():
        for tool, script in mock([30000, 2]).items():
            path = mock_program(tmp_path / "bin", tool, script)
    test = "import os\ndef test(): assert os.environ['ASCEND_RT_VISIBLE_DEVICES'] == '1'"
    project.package("", {"tests/test_a.py": test})

    found = project.run("cardrun", "doctor", code=None, PATH=path).text
    (project.root / "cardrun.toml").unlink()
    project.run("cardrun", "init", PATH=path)
    project.nox("ascend_unit", PATH=path)

    for name in mocks.MOCKS:
        assert f"add [backends.{name}]" in found
        assert f"[backends.{name}]" in project.read("cardrun.toml")
