"""Reading and writing small JSON records in a store."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cardrun.base.errors import Damaged
from cardrun.model.codec import Record, dumps, loads
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.stores import Store

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Records:
    access: Access
    # Stores move whole files, so each record passes through this one.
    scratch: Path

    def get(self, kind: type[R], store: Store, key: str) -> R:
        """Read a record that must exist."""
        url = store.url(key)
        file = fetch(url, self.scratch, self.access)
        return loads(kind, file.read_bytes(), url)

    def find(self, kind: type[R], store: Store, key: str) -> R | None:
        """Read a record, or return None if the store has none under this key."""
        prefix = key.rpartition("/")[0]
        if key not in store.keys(prefix):
            return None
        return self.get(kind, store, key)

    def find_undamaged(self, kind: type[R], store: Store, key: str) -> R | None:
        """Like `find`, for a record that can be made again. A damaged one counts as none."""
        with suppress(Damaged):
            return self.find(kind, store, key)
        return None

    def put(self, store: Store, key: str, record: Record, *, replace: bool = True) -> None:
        self.scratch.write_text(dumps(record))
        store.put(key, self.scratch, replace=replace)
