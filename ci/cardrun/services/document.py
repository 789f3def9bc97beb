"""Pieces of a workflow's data, before it is written as YAML."""

from typing import Any


class Inline(dict[str, Any]):
    """A mapping that is written on one line."""


def given(mapping: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that have nothing to say."""
    return {key: value for key, value in mapping.items() if value or value in (0, False)}
