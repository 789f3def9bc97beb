"""Huawei's Ascend cards, read from npu-smi. Each chip counts as a card, and a board may have two.

`npu-smi info` has two lines for each chip, and then a table of processes:

    | BOARD  NAME     | HEALTH | ...                                       |
    | CHIP   [DEVICE] | BUS    | LOAD   USED / TOTAL   [HBM_USED / TOTAL]  |

On the 950, a board is one chip. Its name has a cell of its own, and it has no chip number.

The visibility variable takes logical ids, which `npu-smi info -m` gives.
"""

import itertools
import re
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolTimeout
from cardrun.hardware.cards import Card, Tools
from cardrun.hardware.rows import Row, make_cards, table_rows
from cardrun.hardware.vendor import Vendor

# A chip's board, and its number on that board.
_Chip = tuple[int, int]

_BOARD_AND_NAME = re.compile(r"(\d+)\s+(\S*[A-Za-z].*)")
_NUMBER_PAIR = re.compile(r"(\d+)(?:\s+(\d+))?")
_USED_AND_TOTAL = re.compile(r"(\S+?)\s*/\s*(\S+)")
_CELLS_OF_A_CHIP = 3
_MAPPING_COLUMN = re.compile(r"\w+ (?:Logic )?\S+")
_BOARD_WITHOUT_PROCESSES = re.compile(r"No running processes found in NPU (\d+) ")
# The 950 has the last two, and older chips have the first.
_MEMORY_DEVICES = ("/dev/devmm_svm", "/dev/ummu", "/dev/uburma")


def probe(tools: Tools) -> list[Card]:
    tool = tools.find("npu-smi")
    try:
        logical_ids = tools.read([tool, "info", "-m"], parse_mapping)
    except ToolTimeout:
        raise
    except Unavailable:
        logical_ids = {}  # If the tool is broken, the next call says so.

    return tools.read([tool, "info"], lambda output: parse(output, logical_ids))


def parse_mapping(output: str) -> dict[_Chip, int]:
    header, *lines = output[output.index("NPU ID") :].splitlines()
    columns = _MAPPING_COLUMN.findall(header)
    has_logical_ids = "Chip Logic ID" in columns

    ids = {}
    for line in lines:
        values = dict(zip(columns, line.split(), strict=False))
        number = values.get("Chip Logic ID" if has_logical_ids else "Chip Phy-ID", "")
        # A board's controller has no id.
        if number.isdecimal():
            ids[int(values["NPU ID"]), int(values["Chip ID"])] = int(number)

    if has_logical_ids:
        return ids

    # The 950's tool gives only physical ids. The runtime counts the chips from 0 in that order.
    in_order = sorted(ids, key=lambda chip: ids[chip])
    return {chip: position for position, chip in enumerate(in_order)}


def parse(output: str, logical_ids: dict[_Chip, int]) -> list[Card]:
    chip_table, _, process_table = output.partition("Process id")
    rows, counted = _parse_chips(chip_table)

    if not rows.keys() <= logical_ids.keys():
        if [row.index for row in rows.values()] != list(range(len(rows))):
            raise ValueError("`npu-smi info -m` does not give each chip's logical id")
        logical_ids = {chip: row.index for chip, row in rows.items()}

    # A chip may have processes and show no memory in use.
    in_use = _chips_in_use(process_table)
    is_cut_short = bool(process_table) and not process_table.rstrip().endswith(("-+", "=+"))
    idle_boards = set(map(int, _BOARD_WITHOUT_PROCESSES.findall(process_table)))

    numbered = []
    for chip, row in rows.items():
        fault = row.fault
        if is_cut_short and chip not in in_use and chip[0] not in idle_boards:
            fault = fault or "the list of its processes is cut short"
        numbered.append(
            replace(row, index=logical_ids[chip], has_processes=chip in in_use, fault=fault)
        )
    return make_cards("ascend", numbered, counted=max(counted, len(logical_ids)))


def _parse_chips(table: str) -> tuple[dict[_Chip, Row], int]:
    """Also count the chips that have any line. Each row's index is that of its device file."""
    lines = []
    for cells in table_rows(table):
        if len(cells) >= _CELLS_OF_A_CHIP:
            *names, state, usage = cells
            lines.append((" ".join(names).strip() or "0", state, usage))

    # Where chips have HBM, that comes second, and is the memory that counts.
    kinds_of_memory = 2 if "HBM" in table else 1

    rows = {}
    for (title, health, _), (numbers, bus, usage) in itertools.pairwise(lines):
        board = _BOARD_AND_NAME.fullmatch(title)
        chip = _NUMBER_PAIR.fullmatch(numbers)
        if not board or not chip:
            continue

        figures = _USED_AND_TOTAL.findall(usage)
        used, total = figures[-1] if len(figures) == kinds_of_memory else (None, None)
        device = int(chip[2] or board[1])
        rows[int(board[1]), int(chip[1])] = Row(
            index=device,
            used=used,
            total=total,
            name=board[2],
            bus=bus,
            fault=None if health == "OK" else f"its health reads {health!r}",
            device_number=device,
        )

    chip_lines = [name for name, state, _ in lines if name[0].isdecimal() and state != "Bus-Id"]
    return rows, len(chip_lines) - len(rows)


def _chips_in_use(process_table: str) -> set[_Chip]:
    chips = set()
    for cells in table_rows(process_table):
        if numbers := _NUMBER_PAIR.fullmatch(cells[0]):
            chips.add((int(numbers[1]), int(numbers[2] or 0)))
    return chips


ASCEND = Vendor(
    name="ascend",
    maker="ascend",
    resource="huawei.com/Ascend910",
    probe=probe,
    variables=("ASCEND_RT_VISIBLE_DEVICES",),
    plugin_variable="ASCEND_VISIBLE_DEVICES",
    shares_between_containers=False,
    idle_mib=4096,
    devices=("/dev/davinci_manager", "/dev/hisi_hdc", *_MEMORY_DEVICES, "/dev/davinci{index}"),
    optional_devices=_MEMORY_DEVICES,
    driver_files=(
        "/usr/local/Ascend/driver",
        "/usr/local/dcmi",
        "/usr/local/bin/npu-smi",
        "/etc/ascend_install.info",
    ),
)
