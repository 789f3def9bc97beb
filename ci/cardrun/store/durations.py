"""Measured durations in the store. Each job writes a file of its own, so none is lost in a race."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from cardrun.model.keys import durations_prefix
from cardrun.store.records import Records
from cardrun.store.stores import Store


@dataclass(frozen=True)
class _Record:
    FORMAT: ClassVar[int] = 1

    seconds: dict[str, float]
    measured: dict[str, float]


@dataclass(frozen=True)
class Durations:
    # All are read, and the first is written.
    stores: Sequence[Store]
    records: Records
    backend: str
    simulated: bool

    @property
    def prefix(self) -> str:
        return durations_prefix(self.backend, simulated=self.simulated)

    def read(self) -> dict[str, float]:
        """The newest time of each piece."""
        keys = ((store, key) for store in self.stores for key in store.keys(self.prefix))
        found = (self.records.get(_Record, store, key) for store, key in keys)
        times = [(each.measured.get(n, 0), n, s) for each in found for n, s in each.seconds.items()]
        return {name: seconds for _, name, seconds in sorted(times)}

    def pinned(self, key: str) -> dict[str, float]:
        """The durations as the first to ask under `key` found them, so that all shards agree."""
        self.records.put(self.stores[0], key, _Record(self.read(), {}), replace=False)
        return self.records.get(_Record, self.stores[0], key).seconds

    def record(self, job: str, seconds: dict[str, float]) -> None:
        own, key = self.stores[0], f"{self.prefix}/{job}.json"
        old = self.records.find(_Record, own, key) or _Record({}, {})
        now = dict.fromkeys(seconds, time.time())
        self.records.put(own, key, _Record(old.seconds | seconds, old.measured | now))
