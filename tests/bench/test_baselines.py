import pytest

from cardrun.bench.baselines import Baselines, Commit
from cardrun.model.benchmarks import Figures
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore

BRANCH = "rel/1"
OLD = Commit("old", committed=1, is_tip=False)
NEW = Commit("new", committed=2, is_tip=False)


@pytest.fixture
def baselines(tmp_path):
    records = Records(Access(), tmp_path / "scratch")
    return Baselines(FolderStore(tmp_path / "store"), records, "rocm", False, "MI/300")


def record(baselines, commit, seconds, test="a", is_complete=True):
    figures = {test: Figures(seconds, seconds, 0)}
    return baselines.record(BRANCH, commit, figures, is_complete=is_complete)


def seconds_for(baselines, commit_id):
    return {test: figures.least for test, figures in baselines.read(BRANCH, commit_id).items()}


def test_the_fastest_run_of_a_commit_stands(baselines):
    for seconds in (2, 1, 3):
        record(baselines, OLD, seconds)
    assert seconds_for(baselines, "old") == seconds_for(baselines, "next") == {"a": 1}


def test_a_regression_does_not_become_its_own_baseline(baselines):
    record(baselines, OLD, 1)
    record(baselines, NEW, 5)
    record(baselines, NEW, 5)

    assert seconds_for(baselines, "new") == {"a": 1}
    assert seconds_for(baselines, "next") == {"a": 5}


def test_an_older_commit_does_not_replace_the_baseline(baselines):
    record(baselines, NEW, 5)

    assert not record(baselines, OLD, 9)
    assert seconds_for(baselines, "next") == {"a": 5}


def test_a_branch_that_was_reset_gets_its_tips_baseline(baselines):
    record(baselines, NEW, 5)

    assert record(baselines, Commit("old", committed=1, is_tip=True), 1)
    assert seconds_for(baselines, "next") == {"a": 1}


def test_another_branch_has_no_baseline(baselines):
    record(baselines, OLD, 1)
    assert baselines.read("rel", "next") == {}


@pytest.mark.parametrize(("is_complete", "tests"), [(True, {"b"}), (False, {"a", "b"})])
def test_only_a_complete_run_drops_a_benchmark(baselines, is_complete, tests):
    record(baselines, OLD, 1)
    record(baselines, NEW, 1, test="b", is_complete=is_complete)
    assert seconds_for(baselines, "next").keys() == tests


@pytest.mark.parametrize("damage", ["", '{"format": "1"}'])
def test_a_damaged_baseline_heals(baselines, tmp_path, damage):
    record(baselines, OLD, 1)
    (file,) = tmp_path.glob("store/**/[!.]*.json")
    file.write_text(damage)

    assert seconds_for(baselines, "new") == {}
    record(baselines, NEW, 2)
    assert seconds_for(baselines, "next") == {"a": 2}
