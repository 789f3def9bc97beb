"""Stored records as JSON.

A record is a dataclass with a format number of its own. Keys and values may be added without
changing that number, so a reader ignores the keys and accepts the words that it does not know.
"""

import enum
import functools
import json
import types
import typing
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from cardrun.base.errors import Damaged, Unavailable


class Record(Protocol):
    FORMAT: ClassVar[int]


class Word(str, enum.Enum):
    """A value from a fixed set, stored as text. `_missing_` says how an unknown one is read."""

    def __str__(self) -> str:
        return str(self.value)


R = TypeVar("R", bound=Record)
_Decoder = Callable[[Any], Any]
# The types that JSON may give for a plain one.
_JSON_TYPES: dict[type, set[type]] = {str: {str}, int: {int}, float: {int, float}}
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
    """Read a record. `name` stands for the file in messages."""
    try:
        document = json.loads(text)
        if _checked(int, document["format"]) != kind.FORMAT:
            raise Unavailable(
                f"{name} has format {document['format']}, and this cardrun reads format "
                f"{kind.FORMAT}. Upgrade cardrun."
            )
        record: R = _decoder_for(typing.cast(type, kind))(document)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Damaged(f"{name} is damaged ({type(error).__name__}: {error}).") from error
    return record


@functools.cache
def _decoder_for(kind: Any) -> _Decoder:
    """A function that checks a JSON value against a type, and converts it."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)

    if origin in (types.UnionType, typing.Union):  # Records have only unions with None.
        decode = _decoder_for(arguments[0])
        return lambda value: None if value is None else decode(value)

    if origin is list and arguments[0] in _JSON_TYPES:
        return functools.partial(_checked_list, _JSON_TYPES[arguments[0]])

    if origin is list:
        decode = _decoder_for(arguments[0])
        return lambda value: [decode(item) for item in value]

    if origin is dict:
        decode = _decoder_for(arguments[1])
        return lambda value: {key: decode(item) for key, item in value.items()}

    if is_dataclass(kind):
        return _dataclass_decoder(kind)

    if issubclass(kind, Word):
        return lambda value: kind(_checked(str, value))

    if kind is float:
        return functools.partial(_checked, (int, float))

    return functools.partial(_checked, kind)


def _dataclass_decoder(kind: Any) -> _Decoder:
    """A class can define `upgrade(document)` to fill in keys that an earlier release lacked."""
    hints = typing.get_type_hints(kind)
    decoders = {field.name: _decoder_for(hints[field.name]) for field in fields(kind)}
    upgrade = getattr(kind, "upgrade", None)

    def decode(document: dict[str, Any]) -> Any:
        if upgrade:
            document = upgrade(document)
        known = {key: decoders[key](value) for key, value in document.items() if key in decoders}
        return kind(**known)

    return decode


def _checked_list(kinds: set[type], values: Any) -> object:
    """A list may be long, so this makes no Python call for each value."""
    if not isinstance(values, list) or not kinds.issuperset(map(type, values)):
        raise TypeError("a list has an unexpected value")
    return values


def _checked(kind: type | tuple[type, ...], value: object) -> object:
    if not isinstance(value, kind):
        raise TypeError(f"unexpected value {value!r}")
    return value
