"""Hashes of files and of values. Stored keys and records hold them, so they must never change."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path

_BLOCK_SIZE = 1 << 20


def sha256_of(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_SIZE):
            checksum.update(block)
    return checksum.hexdigest()


def source_hash(content: bytes) -> str:
    """The hash of a source file. It ignores the kind of line ends, which moves no line."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]


def digest(*values: object) -> str:
    """A short name for a combination of values."""
    text = json.dumps(values, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return str(value)
