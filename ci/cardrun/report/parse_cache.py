"""The store's record of parsed files, which saves the next report most of its time."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from cardrun.base.errors import Unavailable
from cardrun.model.keys import PARSE_CACHE_KEY
from cardrun.stage.context import Context
from cardrun.store.download import fetch

# Other branches, backends and Pythons report from the same store.
_KEPT_REPORTS = 3


@dataclass(frozen=True)
class ParseCache:
    """A cache that cannot be read or written only costs time."""

    context: Context
    scratch: Path

    def load(self) -> dict[str, bytes]:
        with suppress(Unavailable, OSError, msgspec.DecodeError):
            store = self.context.stores.main
            if PARSE_CACHE_KEY in store.keys(PARSE_CACHE_KEY.rpartition("/")[0]):
                file = fetch(store.url(PARSE_CACHE_KEY), self.scratch, self.context.access)
                return msgspec.msgpack.decode(file.read_bytes(), type=dict[str, bytes])
        return {}

    def save(self, used: Mapping[str, bytes], loaded: Mapping[str, bytes]) -> None:
        """A pull request writes nothing, so no other run depends on what it has parsed."""
        if used.items() <= loaded.items():
            return

        unused = ((key, packed) for key, packed in loaded.items() if key not in used)
        kept = {**used, **dict(islice(unused, (_KEPT_REPORTS - 1) * len(used)))}
        with suppress(Unavailable):
            stores = self.context.stores
            if stores.own is stores.main:
                self.scratch.write_bytes(msgspec.msgpack.encode(kept))
                stores.main.put(PARSE_CACHE_KEY, self.scratch)
