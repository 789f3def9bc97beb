from dataclasses import replace

import pytest

from cardrun.store.durations import Durations
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore


@pytest.fixture
def durations(tmp_path):
    durations = Durations(
        stores=[FolderStore(tmp_path / "store")],
        records=Records(Access(), tmp_path / "scratch"),
        backend="xpu",
        simulated=False,
    )
    durations.record("xpu_4cards", {"a": 1, "b": 2})
    return durations


def test_the_newest_measurement_wins(durations):
    durations.record("xpu_8cards", {"a": 3})
    durations.record("xpu_4cards", {"c": 4})

    assert durations.read() == {"a": 3, "b": 2, "c": 4}


def test_pinned_durations_stay_as_they_were(durations):
    assert durations.pinned("run") == {"a": 1, "b": 2}

    durations.record("xpu_8cards", {"a": 3})

    assert durations.pinned("run") == {"a": 1, "b": 2}


def test_simulated_cards_have_their_own_durations(durations):
    assert replace(durations, simulated=True).read() == {}
