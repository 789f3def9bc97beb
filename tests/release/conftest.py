import pytest

from release.released import Released


@pytest.fixture(scope="module")
def shared_released(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("released"))


@pytest.fixture
def released(shared_released):
    return shared_released.restore()
