"""The built-in vendors. To add one, write a file like `musa.py` and list it here.

The settings' schema names the vendors, so write it again with `cardrun schema`.
"""

from cardrun.hardware.vendors import (
    amd,
    ascend,
    cambricon,
    cpu,
    enflame,
    gaudi,
    hygon,
    iluvatar,
    intel,
    kunlunxin,
    metax,
    musa,
    nvidia,
)

VENDORS = {
    vendor.name: vendor
    for vendor in (
        cpu.CPU,
        nvidia.CUDA,
        amd.ROCM,
        amd.MIGRAPHX,
        kunlunxin.XPU,
        ascend.ASCEND,
        gaudi.GAUDI,
        intel.INTEL,
        hygon.HYGON,
        metax.METAX,
        iluvatar.ILUVATAR,
        enflame.ENFLAME,
        cambricon.CAMBRICON,
        musa.MUSA,
    )
}
