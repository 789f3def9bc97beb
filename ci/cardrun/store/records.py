"""Reading and writing small JSON records in a store."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cardrun.model.codec import Record, dumps, loads
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.stores import Store

T = TypeVar("T", bound=Record)


@dataclass(frozen=True)
class Records:
    access: Access
    scratch: Path

    def get(self, kind: type[T], store: Store, key: str) -> T:
        file = fetch(url := store.url(key), self.scratch, self.access)
        return loads(kind, file.read_bytes(), url)

    def find(self, kind: type[T], store: Store, key: str) -> T | None:
        return self.get(kind, store, key) if key in store.keys(key.rpartition("/")[0]) else None

    def put(self, store: Store, key: str, record: Record, *, replace: bool = True) -> None:
        self.scratch.write_text(dumps(record))
        store.put(key, self.scratch, replace=replace)
