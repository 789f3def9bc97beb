"""Reading and writing the passes of one job under one stamp."""

import posixpath
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.job.passes.records import Entry, Pass, RunRecord
from cardrun.model.codec import dumps, loads
from cardrun.model.keys import last_stamp_key, passes_prefix
from cardrun.model.stamp import StampRecord
from cardrun.store.download import fetch
from cardrun.store.records import Records
from cardrun.store.stores import Store, Stores

# Each record takes a request, so older ones than these are not read.
_MAX_RECORDS = 200


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    # The URL of the zip file with its passes.
    passes_url: str


@dataclass(frozen=True)
class PassStore:
    stores: Stores
    records: Records
    job: str
    # The name of the job's shard, or else the job's own.
    name: str
    # The key of its stamp.
    key: str
    # The name of this run's files. These names sort by time.
    run: str = field(default_factory=lambda: f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}")

    def runs(self) -> Iterator[StoredRun]:
        """The newest first. A record that cannot be read raises, since it may hold a failure."""
        found: list[tuple[str, Store]] = []
        for store in self.stores.readable:
            found += [(key, store) for key in store.keys(self._prefix) if key.endswith(".json")]
        found.sort(key=lambda item: posixpath.basename(item[0]), reverse=True)

        for key, store in found[:_MAX_RECORDS]:
            record = self.records.get(RunRecord, store, key)
            yield StoredRun(record, store.url(key.removesuffix(".json") + ".zip"))

    def passes(self, run: StoredRun, entries: Sequence[Entry]) -> Iterator[Pass]:
        file = fetch(run.passes_url, self._zip_file, self.records.access)
        try:
            with zipfile.ZipFile(file) as archive:
                for entry in entries:
                    yield loads(Pass, archive.read(f"{entry.batch}.json"), run.passes_url)
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            raise Unavailable(f"{run.passes_url} is damaged.") from error

    def add(self, record: RunRecord, passes: Iterable[tuple[Entry, Pass]]) -> None:
        """Store this run's record, in place of any that it has stored before."""
        with zipfile.ZipFile(self._zip_file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for entry, content in passes:
                archive.writestr(f"{entry.batch}.json", dumps(content))
            has_passes = bool(archive.namelist())

        # The record comes last, so whoever finds it also finds its passes.
        name = f"{self._prefix}/{self.run}"
        if has_passes:
            self.stores.own.put(f"{name}.zip", self._zip_file)
        self.records.put(self.stores.own, f"{name}.json", record)

    def last_stamp(self) -> StampRecord | None:
        """That of the job's last run. It serves only to say what has changed since."""
        for store in self.stores.readable:
            if record := self.records.find(StampRecord, store, self._last_stamp_key):
                return record
        return None

    def set_last_stamp(self, record: StampRecord) -> None:
        self.records.put(self.stores.own, self._last_stamp_key, record)

    @property
    def _last_stamp_key(self) -> str:
        return last_stamp_key(self.job, self.name)

    @property
    def _prefix(self) -> str:
        return passes_prefix(self.job, self.key)

    @property
    def _zip_file(self) -> Path:
        return self.records.scratch.with_name("passes.zip")
