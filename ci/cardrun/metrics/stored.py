"""Each branch's series in the store, apart for each backend and card model.

Each job or shard writes a file of its own, so that none loses another's values.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from cardrun.base.errors import Damaged
from cardrun.metrics.series import Series
from cardrun.model.keys import metrics_prefix
from cardrun.model.metrics import is_of_one_job
from cardrun.store.records import Records
from cardrun.store.stores import Store

# By a test's id and a metric's name.
AllSeries = dict[tuple[str, str], Series]


@dataclass(frozen=True)
class _SeriesFile:
    FORMAT: ClassVar[int] = 1

    series: list[Series]


@dataclass(frozen=True)
class SeriesStore:
    store: Store
    records: Records
    backend: str
    simulated: bool
    model: str

    def read(self, branch: str, job: str) -> AllSeries:
        found = []
        for key in self.store.keys(self._prefix(branch)):
            try:
                found += self.records.get(_SeriesFile, self.store, key).series
            except Damaged as error:
                # With a fresh start, a regression would become the usual level.
                raise Damaged(f"The metrics cannot be judged. {error}") from error

        found = [each for each in found if each.job == job or not is_of_one_job(each.test)]
        found.sort(key=lambda series: series.updated)
        return {(series.test, series.name): series for series in found}

    def write(self, branch: str, name: str, series: Mapping[tuple[str, str], Series]) -> None:
        """`name` is that of the job or its shard."""
        key = f"{self._prefix(branch)}/{name}.json"
        self.records.put(self.store, key, _SeriesFile(list(series.values())))

    def _prefix(self, branch: str) -> str:
        return metrics_prefix(self.backend, self.model, branch, simulated=self.simulated)
