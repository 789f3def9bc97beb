"""A model whose input is split among the ranks."""

from pathlib import Path

import paddle
import paddle.distributed as dist
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

load_op_meta_info_and_register_op(str(Path(__file__).with_name("ops.so")))


def squared_relu(values: list[float]) -> paddle.Tensor:
    tensor = paddle.to_tensor(values, dtype="float32")
    return paddle._C_ops._run_custom_op("squared_relu", tensor)[0]


def forward(values: list[float]) -> float:
    """Every rank must call this, with the same values."""
    ranks = dist.get_world_size()
    total = squared_relu(values[dist.get_rank() :: ranks]).sum(keepdim=True)
    if ranks > 1:
        dist.all_reduce(total)
    return float(total.item())
