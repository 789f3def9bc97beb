"""Measured durations in the store. Each job writes a file of its own, so none is lost in a race."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from cardrun.base.errors import Damaged
from cardrun.model.keys import durations_prefix
from cardrun.store.records import Records
from cardrun.store.stores import Store


@dataclass(frozen=True)
class _DurationsRecord:
    FORMAT: ClassVar[int] = 1

    # How long each batch of tests took, by its name.
    seconds: dict[str, float]
    # The Unix time of each of those measurements.
    measured: dict[str, float]

    def __post_init__(self) -> None:
        if not all(
            0 <= value < math.inf for value in (*self.seconds.values(), *self.measured.values())
        ):
            raise ValueError("a time is no number from 0 on")


@dataclass(frozen=True)
class Durations:
    # All of these are read, and the first is written.
    stores: Sequence[Store]
    records: Records
    backend: str
    simulated: bool

    @property
    def prefix(self) -> str:
        return durations_prefix(self.backend, simulated=self.simulated)

    def read(self) -> dict[str, float]:
        """Return the newest duration of each batch, whichever job measured it."""
        measurements = []
        for record in self._read_records():
            for name, seconds in record.seconds.items():
                measurements.append((record.measured.get(name, 0), name, seconds))

        # The newest come last, and so replace the others.
        return {name: seconds for _, name, seconds in sorted(measurements)}

    def pinned(self, key: str) -> dict[str, float]:
        """Return the durations that the first caller with this key saw, so that shards agree."""
        store, *others = self.stores

        # A pull request takes over what the main part of the store has under this key.
        snapshot = None
        for other in others:
            snapshot = snapshot or self.records.find_undamaged(_DurationsRecord, other, key)
        snapshot = snapshot or _DurationsRecord(seconds=self.read(), measured={})
        self.records.put(store, key, snapshot, replace=False)

        # Replacing a damaged one would race with the other shards, which all see the same damage.
        stored = self.records.find_undamaged(_DurationsRecord, store, key)
        return stored.seconds if stored else {}

    def record(self, job: str, seconds: dict[str, float]) -> None:
        """Add new measurements to a job's file."""
        store = self.stores[0]
        key = f"{self.prefix}/{job}.json"
        measured = dict.fromkeys(seconds, time.time())

        if old := self.records.find_undamaged(_DurationsRecord, store, key):
            seconds = old.seconds | seconds
            measured = old.measured | measured

        self.records.put(store, key, _DurationsRecord(seconds=seconds, measured=measured))

    def _read_records(self) -> list[_DurationsRecord]:
        records = []
        for store in self.stores:
            for key in store.keys(self.prefix):
                # Its job's next run replaces a damaged one.
                with suppress(Damaged):
                    records.append(self.records.get(_DurationsRecord, store, key))
        return records
