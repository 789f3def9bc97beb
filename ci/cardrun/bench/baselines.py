"""Each branch's benchmark figures in the store, apart for each backend and card model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from cardrun.model.benchmarks import Figures
from cardrun.model.keys import baseline_key
from cardrun.store.records import Records
from cardrun.store.stores import Store


class Source(NamedTuple):
    commit: str
    committed: int
    # Known to be its branch's newest, even if the branch was set back.
    is_tip: bool


@dataclass(frozen=True)
class _Record:
    FORMAT: ClassVar[int] = 1

    commit: str
    committed: int
    figures: dict[str, Figures]
    # Those of the commit before, so that a regression does not pass by being run again.
    previous: dict[str, Figures] = field(default_factory=dict)


@dataclass(frozen=True)
class Baselines:
    store: Store
    records: Records
    backend: str
    simulated: bool
    model: str

    def read(self, branch: str, commit: str) -> dict[str, Figures]:
        """What `commit` is to be compared with."""
        if not (record := self.records.find(_Record, self.store, self._key(branch))):
            return {}
        return record.figures | (record.previous if record.commit == commit else {})

    def record(
        self, branch: str, source: Source, figures: Mapping[str, Figures], *, whole: bool
    ) -> bool:
        """False if the branch has moved on. Figures that are not `whole` leave the others."""
        key, (commit, committed, is_tip) = self._key(branch), source
        if not (old := self.records.find(_Record, self.store, key)):
            record = _Record(commit, committed, dict(figures))
        elif committed < old.committed and not is_tip:
            return False
        elif commit == old.commit:
            # The less disturbed measurement stands.
            better = {
                name: new
                for name, new in figures.items()
                if name not in old.figures or new.least < old.figures[name].least
            }
            record = replace(old, figures=old.figures | better)
        else:
            kept = {} if whole else old.figures
            record = _Record(commit, committed, kept | dict(figures), old.figures)
        self.records.put(self.store, key, record)
        return True

    def _key(self, branch: str) -> str:
        return baseline_key(self.backend, self.model, branch, simulated=self.simulated)
