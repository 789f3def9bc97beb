"""A stamp: all that decides a wheel, an environment or a pass, each part under its name.

The thing is reused while the stamp's key is the same. If it is not, the names say why.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from cardrun.base.hashing import digest
from cardrun.base.text import first_few

# So little of a hash is stored that a secret cannot be guessed from it.
_STORED_DIGITS = 4


@dataclass(frozen=True)
class StampRecord:
    FORMAT: ClassVar[int] = 1

    key: str
    # For each kind, the start of each member's hash.
    hashes: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Stamp:
    # For each kind, as messages call it, a value for each of its members.
    values: Mapping[str, Mapping[str, object]]

    @cached_property
    def key(self) -> str:
        return digest(self.values)

    @cached_property
    def record(self) -> StampRecord:
        hashes = {}
        for kind, members in self.values.items():
            hashes[kind] = {name: digest(value)[:_STORED_DIGITS] for name, value in members.items()}
        return StampRecord(self.key, hashes)

    def with_kind(self, kind: str, members: Mapping[str, object]) -> "Stamp":
        return Stamp({**self.values, kind: members})

    def changes_since(self, earlier: StampRecord) -> str:
        """For example "the source (a.c); variables (CFLAGS)"."""
        changes = []
        for kind, hashes in self.record.hashes.items():
            differing = hashes.items() ^ earlier.hashes.get(kind, {}).items()
            if names := sorted({name for name, _ in differing}):
                changes.append(f"{kind} ({first_few(names)})")
        return "; ".join(changes) or "something that has no name"
