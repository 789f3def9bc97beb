import json

import pytest

from cardrun.base.errors import Unavailable
from cardrun.config.schema import BackendSettings
from cardrun.hardware.cards import Tools
from cardrun.model.jobs import make_backend
from throwaway import stand_in

MIB = 1 << 20


def xpu_row(index, used):
    return f'00000000:{index + 10:02X}:00.0 {index} {index} S{index} {"0 " * 12}96 {used} 98304 0 1.0 "P800 OAM" 0 0'


def rocm_card(used, **more):
    vram = {"VRAM Total Memory (B)": str(64 * MIB), "VRAM Total Used Memory (B)": str(used * MIB)}
    return vram | {"VIS_VRAM Total Used Memory (B)": "1"} | more


def amd_metric(gpu, used):
    memory = {"total_vram": {"value": 64, "unit": "MB"}, "used_vram": {"value": used, "unit": "MB"}}
    return {"gpu": gpu, "mem_usage": memory}


def prints(text):
    return f"/bin/cat <<'END'\n{text}\nEND"


def probed(tmp_path, backend, tools, timeout=30, **settings):
    for name, script in tools.items():
        stand_in(tmp_path, name, script)
    probe = make_backend(backend, BackendSettings(**settings)).vendor.probe
    return probe(Tools({"PATH": str(tmp_path)}, tmp_path, timeout))


@pytest.mark.parametrize(
    ("backend", "tools", "expected"),
    [
        (
            "cuda",
            {"nvidia-smi": prints("0, GPU-aa, NVIDIA A, 3, 64\n1, [N/A], NVIDIA B, [N/A], 64")},
            [(0, "GPU-aa", "0", 3, 64), (1, "nvidia-1", "1", None, 64)],
        ),
        (
            "cuda",
            {
                "nvidia-smi": prints(
                    "name, index, memory.total [MiB], memory.used [MiB]\nA, 0, 64 MiB, 9 MiB"
                )
            },
            [(0, "nvidia-0", "0", 9, 64)],
        ),
        (
            "rocm",
            {
                "rocm-smi": prints(
                    "WARNING: low power\n"
                    + json.dumps(
                        {
                            "card0": rocm_card(
                                6, **{"Unique ID": "0xab", "PCI Bus": "0000:8A:00.0"}
                            ),
                            "card1": rocm_card(
                                7, **{"Unique ID": "0xcd", "PCI Bus": "0000:8B:00.0"}
                            ),
                            "system": {"Driver version": "6"},
                        }
                    )
                )
            },
            [
                (0, "pci-0000:8a:00.0", "GPU-00000000000000ab", 6, 64),
                (1, "pci-0000:8b:00.0", "GPU-00000000000000cd", 7, 64),
            ],
        ),
        (
            "migraphx",
            {
                "rocm-smi": prints(
                    json.dumps(
                        {
                            f"card{i}": rocm_card(1, **{"Unique ID": "N/A", "Node ID": n})
                            for i, n in enumerate("32")
                        }
                    )
                )
            },
            [(0, "amd-0", "1", 1, 64), (1, "amd-1", "0", 1, 64)],
        ),
        ("rocm", {"amd-smi": prints(json.dumps([amd_metric(0, 5)]))}, [(0, "amd-0", "0", 5, 64)]),
        (
            "rocm",
            {
                "amd-smi": """[ "$1" = list ] && echo '[{"gpu": 0, "bdf": "0000:8a:00.0"}]' && exit\n"""
                + prints(json.dumps({"gpu_data": [amd_metric(0, "N/A")]}))
            },
            [(0, "pci-0000:8a:00.0", "0", None, 64)],
        ),
        (
            "xpu",
            {
                "xpu-smi": "echo 'Intel(R) XPU'",
                "xpu_smi": prints(f"{xpu_row(0, 0)}\n{xpu_row(1, 900)}"),
            },
            [(0, "pci-0000:0a:00.0", "0", 0, 98304), (1, "pci-0000:0b:00.0", "1", 900, 98304)],
        ),
    ],
)
def test_each_tools_output_is_read(tmp_path, backend, tools, expected):
    cards = probed(tmp_path, backend, tools)
    assert [(c.index, c.key, c.selector, c.used_mib, c.total_mib) for c in cards] == expected


def test_a_vendor_is_added_in_settings_alone(tmp_path):
    rows = [
        {"index": 0, "id": 6, "uuid": "u0", "used_mib": 672},
        {"index": 1, "id": 2, "uuid": "u1"},
    ]
    cards = probed(
        tmp_path, "hpu", {"list": prints(json.dumps(rows))}, probe="./list --json", variable="V"
    )
    assert [(c.key, c.selector, c.used_mib) for c in cards] == [("u0", "6", 672), ("u1", "2", None)]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "xpu-smi or xpu_smi was not found"),
        ("/bin/sleep 60", "hung: it timed out after 2 s"),
        ("echo 'no driver' >&2; exit 9", "failed with exit code 9: no driver"),
        ("echo 'something new'", "cannot be read: 'something new'"),
        (
            """[ $# = 0 ] && echo 'Intel(R) XPU System Management' || exit 109""",
            "is Intel's xpu-smi",
        ),
    ],
)
def test_each_trouble_has_its_own_message(tmp_path, script, message):
    with pytest.raises(Unavailable, match=message):
        probed(tmp_path, "xpu", {"xpu-smi": script} if script else {}, timeout=2)
