from cardrun.bench.baselines import Baselines, Source
from cardrun.model.benchmarks import Figures
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore


def test_a_regression_does_not_become_its_own_baseline(tmp_path):
    records = Records(Access(), tmp_path / "scratch")
    baselines = Baselines(FolderStore(tmp_path / "store"), records, "rocm", False, "MI/300")

    def record(commit, least, is_tip=False):
        source = Source(commit, ["old", "between", "slow", "mended"].index(commit), is_tip)
        return baselines.record("rel/1", source, {"a": Figures(least, least, 0)}, whole=True)

    def least(source):
        return baselines.read("rel/1", source)["a"].least

    for seconds in (2, 1, 3):
        record("old", seconds)
    assert least("old") == least("slow") == 1
    record("slow", 5)
    record("slow", 5)
    assert least("slow") == 1 and least("next") == 5
    assert not record("between", 9) and least("next") == 5
    assert baselines.read("rel", "next") == {}

    baselines.record("rel/1", Source("broken", 3, False), {"b": Figures(1, 1, 0)}, whole=False)
    assert baselines.read("rel/1", "next").keys() == {"a", "b"}
    record("mended", 5)
    assert baselines.read("rel/1", "next").keys() == {"a"}
    assert record("old", 1, is_tip=True) and least("next") == 1
