"""The `shapes` marker: a benchmark sweeps what it declares, or takes one shape from the user."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

import pytest

# One value for each of the marker's names, such as (8, 4096, torch.float16).
Shape = Sequence[Any]


def words_from_user() -> list[str]:
    """The shape that the user has typed, such as ["8", "4096", "float16"]. Empty for a sweep."""
    return shlex.split(os.environ.get("CARDRUN_SHAPE", ""))


def read_marker(item: pytest.Item) -> tuple[list[str], list[Shape]]:
    """The names and the shapes of a test's marker. Both are empty if it has none."""
    mark = item.get_closest_marker("shapes")
    if mark is None:
        return [], []

    try:
        text, values = mark.args
        names = text.replace(",", " ").split()
        shapes: list[Shape] = [
            value if isinstance(value, tuple | list) else [value] for value in values
        ]
    except (ValueError, TypeError, AttributeError):
        names, shapes = [], []

    if not shapes or any(len(shape) != len(names) for shape in shapes):
        pytest.fail(
            f"{item.name}: the marker needs names, and shapes with a value for each, such as "
            'shapes("batch dtype", [(1, "float32"), (8, "float16")]).',
            pytrace=False,
        )
    return names, shapes


def parametrize(metafunc: pytest.Metafunc) -> None:
    names, shapes = read_marker(metafunc.definition)
    if not names:
        return

    words = words_from_user()
    if len(words) == len(names):
        shapes = [_shape_from_words(words, names, shapes)]

    # Baselines know a benchmark by its id, so that must be unique and the same in every run.
    ids = [shape_id(shape) for shape in shapes]
    for id_ in ids:
        if ids.count(id_) > 1 or " at 0x" in id_:
            message = f"A shape needs a lasting name of its own, and '{id_}' is none."
            pytest.fail(message, pytrace=False)

    metafunc.parametrize(names, shapes, ids=ids)


def shape_id(shape: Shape) -> str:
    return "-".join(word_for(value) for value in shape)


def word_for(value: object) -> str:
    """How a user spells a value. torch.float16 and numpy.float16 are both "float16"."""
    if isinstance(value, str):
        return str(value)

    text = str(getattr(value, "__name__", value))
    parts = text.split(".")
    if all(part.isidentifier() for part in parts):
        return parts[-1]
    return text


def _shape_from_words(words: list[str], names: list[str], declared: list[Shape]) -> Shape:
    shape = []
    for position, name in enumerate(names):
        declared_values = [declared_shape[position] for declared_shape in declared]
        shape.append(_value_from_word(words[position], name, declared_values))
    return shape


def _value_from_word(word: str, name: str, declared_values: list[Any]) -> Any:
    """The declared value of that spelling, or else a new value of a declared type."""
    by_word = {word_for(value): value for value in declared_values}
    if word in by_word:
        return by_word[word]

    declared_types = {type(value) for value in declared_values}
    for kind in (int, float, str):
        if kind in declared_types:
            try:
                return kind(word)
            except ValueError:
                continue

    message = f"'{word}' is no value for {name}, which takes {', '.join(by_word)}."
    pytest.fail(message, pytrace=False)
