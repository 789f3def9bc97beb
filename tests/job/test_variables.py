"""The cards that a test's variables name inside a container."""

import pytest

from cardrun.config.load import load_settings
from cardrun.hardware.cards import Card
from cardrun.job.execute.variables import with_cards
from cardrun.model.jobs import select_pipelines

CARDS = [Card(index, f"key{index}", str(index), uuid=f"GPU-{index}") for index in (4, 5)]


@pytest.mark.parametrize(
    ("backend", "setting", "seen"),
    [
        ("xpu", "mounts = ['/data:ro', '/dev/shm']", "0,1"),
        ("xpu", "mounts = ['/dev']", "4,5"),
        ("xpu", "mounts = ['/dev/xpu0:/dev/xpu0']", "1,2"),
        ("xpu", "devices = ['/dev/xpuctrl', '/dev/xpu0', '/dev/xpu{index}']", "1,2"),
        ("cuda", "mounts = ['/dev:/dev']", "GPU-4,GPU-5"),
        ("cuda", "devices = ['/dev/nvidiactl', '/dev/nvidia0']", "GPU-4,GPU-5"),
    ],
)
def test_cards_that_other_settings_let_in_are_counted(tmp_path, backend, setting, seen):
    (tmp_path / "cardrun.toml").write_text(f"image = 'ci'\n[backends.{backend}]\n{setting}")
    (pipeline,) = select_pipelines(load_settings(tmp_path, {}), [backend])

    assert with_cards(pipeline.unit, CARDS, {}, {})["CUDA_VISIBLE_DEVICES"] == seen
