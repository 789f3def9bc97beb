"""The builds in the store: finding one whose wheel serves, and adding one."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import InstallFailed, Unavailable
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.model.builds import BuildRecord
from cardrun.model.keys import build_record_key
from cardrun.model.manifests import name_of_build
from cardrun.services.detect import CiRun
from cardrun.store.checksums import reset_age
from cardrun.store.download import local_path
from cardrun.store.records import Records
from cardrun.store.stores import Store, Stores
from cardrun.wheels.overlay.changes import SourceChanges, source_changes
from cardrun.wheels.stamp import Stamper

# Each record is a download, and an older build seldom fits where the newer ones do not.
_MAX_RECORDS = 20
# What another program downloads in a build cannot be seen.
_MAX_AGE_HOURS = 24

# The wheels that this process has built, by their prefixes. All sessions of one nox run share
# these, so that each wheel is built at most once, also under --fresh.
_built: set[str] = set()


@dataclass(frozen=True)
class StoredWheel:
    store: Store
    prefix: str
    file_name: str

    @property
    def url(self) -> str:
        return self.url_of(self.file_name)

    def url_of(self, file_name: str) -> str:
        return self.store.url(f"{self.prefix}/{file_name}")


@dataclass(frozen=True)
class Match:
    """A build whose wheel serves, once the edits are laid over it."""

    wheel: StoredWheel
    record: BuildRecord
    changes: SourceChanges
    # Whether git would now tell the build something else.
    has_other_git: bool


@dataclass(frozen=True)
class StoredBuilds:
    """Those of one wheel of one backend."""

    stores: Stores
    records: Records
    prefix: str
    stamper: Stamper
    run: CiRun
    # A further wheel takes no edits, and neither git nor its age counts.
    is_further: bool

    def find(self, no_rebuild: Sequence[str], *, fresh: bool) -> Match | str:
        """The newest build that serves, or else a sentence that says why none does."""
        builds_anew = self.run.is_scheduled or (self.run.publishes and not self.is_further)
        nearest: tuple[BuildRecord, SourceChanges] | None = None
        for store, record in self._records():
            is_too_old = fresh or (builds_anew and record.run != self.run.id)
            if is_too_old and record.prefix not in _built:
                continue

            changes = source_changes(record, self.stamper.tree, no_rebuild)
            if not changes.count and not self._obstacles(record, changes, no_rebuild):
                if wheel := _wheel_in(store, record.prefix):
                    has_other_git = self.stamper.git(record.reads).key != record.git.key
                    return Match(wheel, record, changes, has_other_git)
            elif nearest is None or changes.count < nearest[1].count:
                # The newest build may be another branch's, whose files the user has never seen.
                nearest = record, changes

        if fresh or self.run.is_scheduled:
            return "--fresh reuses nothing." if fresh else "A scheduled run reuses nothing."
        if builds_anew:
            return "A run that publishes its wheels builds them."
        if nearest is None:
            return "No build of it is stored."
        obstacles = "; ".join(self._obstacles(*nearest, no_rebuild))
        return f"Changed since {name_of_build(nearest[0].commit)}: {obstacles}."

    def add(self, record: BuildRecord, files: Sequence[Path]) -> StoredWheel:
        """Move the files to the store. The wheel is the last, so whoever finds it finds all."""
        store = self.stores.own
        key = build_record_key(
            self.prefix, record.content_id, digest(record.stamp.key, record.git.key)
        )
        try:
            for file in files:
                store.put(f"{record.prefix}/{file.name}", file)
            self.records.put(store, key, record)
        except Unavailable as error:
            raise Unavailable(f"{error}\nThe wheel is kept in {files[-1]}.") from error

        for file in files:
            file.unlink()
        _built.add(record.prefix)
        return StoredWheel(store, record.prefix, files[-1].name)

    def _records(self) -> Iterator[tuple[Store, BuildRecord]]:
        """Those of this very source come first. One that cannot be read costs only a build."""
        content_id = self.stamper.tree.manifest.content_id
        found = []
        for store in self.stores.readable:
            keys = [key for key in store.keys(self.prefix) if key.endswith(".json")]
            keys.sort(key=lambda key: content_id not in key)
            found += [(store, key) for key in keys[:_MAX_RECORDS]]

        for store, key in sorted(found, key=lambda item: content_id not in item[1]):
            try:
                record = self.records.get(BuildRecord, store, key)
            except Unavailable:
                continue
            yield store, record

    def _obstacles(
        self, record: BuildRecord, changes: SourceChanges, no_rebuild: Sequence[str]
    ) -> list[str]:
        obstacles = changes.phrases()
        if self.is_further and changes.members:
            obstacles.append(f"shipped files ({first_few(sorted(changes.members.values()))})")

        try:
            stamps = [(self.stamper.stamp(record.reads), record.stamp)]
        except InstallFailed:
            # What another backend has asked for need not resolve here. Else the build will say so.
            return [*obstacles, "the build's packages"]

        if not no_rebuild and not self.is_further:
            stamps.append((self.stamper.git(record.reads), record.git))
            if record.reads.programs and time.time() - record.finished > _MAX_AGE_HOURS * 3600:
                obstacles.append(f"what it may have downloaded, over {_MAX_AGE_HOURS} hours ago")

        return obstacles + [now.changes_since(then) for now, then in stamps if now.key != then.key]


def was_built_here(url: str) -> bool:
    return any(f"/{prefix}/" in url for prefix in _built)


def _wheel_in(store: Store, prefix: str) -> StoredWheel | None:
    wheel_keys = [key for key in store.keys(prefix) if key.endswith(".whl")]
    if not wheel_keys:
        return None
    if file := local_path(store.url(wheel_keys[0])):
        reset_age(file)
    return StoredWheel(store, prefix, os.path.basename(wheel_keys[0]))
