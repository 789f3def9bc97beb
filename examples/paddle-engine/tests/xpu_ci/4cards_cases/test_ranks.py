import paddle.distributed as dist
import pytest
from paddle_engine import model


@pytest.mark.launcher("paddle")
def test_every_rank_gets_the_whole_sum():
    dist.init_parallel_env()

    assert dist.get_world_size() == 4
    assert model.forward([1, 2, 3, 4]) == 30
