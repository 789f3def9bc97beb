"""The built-in vendors. To add one, write a file like `nvidia.py` and list it here.

The settings' schema names the vendors, so write it again with `cardrun schema`.
"""

from cardrun.hardware.vendors import amd, cpu, kunlunxin, nvidia

VENDORS = {
    vendor.name: vendor
    for vendor in (
        cpu.CPU,
        nvidia.CUDA,
        amd.ROCM,
        amd.MIGRAPHX,
        kunlunxin.XPU,
    )
}
