"""Stored records as JSON.

A record is a dataclass with a format number of its own. Keys and values may be added without
changing that number, so a reader ignores the keys and accepts the words that it does not know.
"""

import enum
import json
from dataclasses import is_dataclass
from typing import ClassVar, Protocol, TypeVar

from cardrun.base.errors import Damaged, Unavailable


class Record(Protocol):
    FORMAT: ClassVar[int]


class Word(str, enum.Enum):
    """A value from a fixed set, stored as text. `_missing_` says how an unknown one is read."""

    def __str__(self) -> str:
        return str(self.value)


R = TypeVar("R", bound=Record)
_encode = json.JSONEncoder(default=vars).encode


def dumps(record: Record) -> str:
    """Write a record with one key on each line. In a list of records, each has a line too."""
    lines = [f' "format": {record.FORMAT}']
    for key, value in vars(record).items():
        if isinstance(value, list) and value and is_dataclass(value[0]):
            items = ",\n  ".join(_encode(item) for item in value)
            lines.append(f' "{key}": [\n  {items}\n ]')
        else:
            lines.append(f' "{key}": {_encode(value)}')

    return "{\n" + ",\n".join(lines) + "\n}\n"


def loads(kind: type[R], text: str | bytes, name: str) -> R:
    """Read a record. `name` stands for the file in messages.

    Its class can define `upgrade(document)`, to fill in keys that an earlier release lacked.
    """
    import msgspec  # Listing the sessions reads no record, and must be quick.

    try:
        document = json.loads(text)
        if msgspec.convert(document["format"], int) != kind.FORMAT:
            raise Unavailable(
                f"{name} has format {document['format']}, and this cardrun reads format "
                f"{kind.FORMAT}. Upgrade cardrun."
            )
        if upgrade := getattr(kind, "upgrade", None):
            document = upgrade(document)
        return msgspec.convert(document, kind)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Damaged(f"{name} is damaged ({type(error).__name__}: {error}).") from error
