"""Finding a built wheel in the store, and putting one there."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import CardrunError, Unavailable
from cardrun.store.download import local_path
from cardrun.store.stores import Store, Stores

# What this process has built or failed to build, by its prefix in the store. All sessions of one
# nox run share these, so that each wheel is built at most once, also under --fresh.
_built: set[str] = set()
_failures: dict[str, CardrunError] = {}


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


def find_wheel(stores: Stores, prefix: str, *, fresh: bool) -> StoredWheel | None:
    """The wheel to reuse, if any. A build that has failed in this process fails again at once."""
    if prefix in _failures:
        raise _failures[prefix]

    for store in _stores_to_reuse_from(stores, prefix, fresh=fresh):
        if stored := wheel_in(store, prefix):
            return stored
    return None


def wheel_in(store: Store, prefix: str) -> StoredWheel | None:
    wheel_keys = [key for key in store.keys(prefix) if key.endswith(".whl")]
    if not wheel_keys:
        return None

    reset_age(store, prefix)
    return StoredWheel(store, prefix, os.path.basename(wheel_keys[0]))


def reset_age(store: Store, prefix: str) -> None:
    """`clean` keeps what was used lately."""
    if folder := local_path(store.url(prefix)):
        with suppress(OSError):
            os.utime(folder)


def store_wheel(files: Sequence[Path], stores: Stores, prefix: str) -> StoredWheel:
    """Move the files to the store. The wheel is the last, so that whoever finds it finds all."""
    try:
        for file in files:
            stores.own.put(f"{prefix}/{file.name}", file)
    except Unavailable as error:
        raise Unavailable(f"{error}\nThe wheel is kept in {files[-1]}.") from error

    for file in files:
        file.unlink()

    _built.add(prefix)
    return StoredWheel(stores.own, prefix, files[-1].name)


def was_built_here(url: str) -> bool:
    return any(f"/{prefix}/" in url for prefix in _built)


def remember_failure(prefix: str, error: CardrunError) -> None:
    _failures[prefix] = error


def _stores_to_reuse_from(stores: Stores, prefix: str, *, fresh: bool) -> list[Store]:
    if not fresh:
        return stores.readable
    if prefix in _built:
        return [stores.own]  # What this process has just built is fresh enough.
    return []
