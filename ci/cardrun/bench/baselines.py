"""Each branch's benchmark figures in the store, apart for each backend and card model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cardrun.bench.records import Baseline
from cardrun.model.benchmarks import Figures
from cardrun.model.keys import baseline_key
from cardrun.store.records import Records
from cardrun.store.stores import Store


@dataclass(frozen=True)
class Commit:
    id: str
    # Unix time.
    committed: int
    # Whether it is known to be its branch's newest, even if the branch was reset to it.
    is_tip: bool


@dataclass(frozen=True)
class Baselines:
    store: Store
    records: Records
    backend: str
    simulated: bool
    model: str

    def read(self, branch: str, commit_id: str) -> dict[str, Figures]:
        """The figures that a commit is to be compared with. Empty if the branch has none."""
        baseline = self.records.find_undamaged(Baseline, self.store, self._key(branch))
        if baseline is None:
            return {}
        if baseline.commit == commit_id:
            return baseline.figures | baseline.previous
        return baseline.figures

    def record(
        self, branch: str, commit: Commit, figures: Mapping[str, Figures], *, is_complete: bool
    ) -> bool:
        """Make these figures the branch's baseline. False if it has one from a newer commit.

        Unless `is_complete`, the benchmarks that are missing from `figures` keep their old ones.
        """
        key = self._key(branch)
        old = self.records.find_undamaged(Baseline, self.store, key)

        if old is None:
            new = Baseline(commit.id, commit.committed, dict(figures))
        elif commit.committed < old.committed and not commit.is_tip:
            return False
        elif commit.id == old.commit:
            new = replace(old, figures=_faster_of(old.figures, figures))
        else:
            kept = {} if is_complete else old.figures
            new = Baseline(commit.id, commit.committed, kept | dict(figures), previous=old.figures)

        self.records.put(self.store, key, new)
        return True

    def _key(self, branch: str) -> str:
        return baseline_key(self.backend, self.model, branch, simulated=self.simulated)


def _faster_of(old: Mapping[str, Figures], new: Mapping[str, Figures]) -> dict[str, Figures]:
    """Of two measurements of the same commit, the faster one was less disturbed."""
    faster = dict(old)
    for test_id, figures in new.items():
        if test_id not in old or figures.least < old[test_id].least:
            faster[test_id] = figures
    return faster
