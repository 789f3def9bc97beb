"""Checks of single values. Each returns the frozen value, or raises ValueError with its wish."""

import json
import math
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar

from cardrun.base.text import suggest

T = TypeVar("T")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("a string that is not empty")
    return value


def command(value: object) -> str:
    try:
        shlex.split(checked := text(value))
    except ValueError:
        raise ValueError("a command with its quotes closed") from None
    return checked


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def whole(least: int) -> Callable[[object], int]:
    def check(value: object) -> int:
        if type(value) is not int or value < least:
            raise ValueError(f"a whole number, {least} or more")
        return value

    return check


def seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError("a number of seconds above 0")
    return float(value)


def percent(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 100:
        raise ValueError("a number from 0 to 100")
    return float(value)


def matching(pattern: str, wish: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(wish)
        return value

    return check


variable = matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")
web_url = matching(r"https?://[^\s?#@]+", "an http or https URL with no password and no query")
size = matching(r"\d+[bkmg]?", 'a size such as "32g"')
mount = matching(
    r"[^:\0]+(:[/~$][^:\0]*)?(:\w+(,\w+)*)?", 'FOLDER[:PATH][:OPTIONS], such as "/data:/models:ro"'
)


def install(value: object) -> str:
    words = shlex.split(command(value))
    if any(re.fullmatch(r"(?i)cardrun(\[.*\])?\s*([<>=!~;].*)?", each) for each in words):
        raise ValueError(
            'pip\'s arguments with a path, a URL or a file, such as "-r requirements/ci.txt" (the '
            "name cardrun on PyPI is not this project)"
        )
    return text(value)


def steps(value: object) -> tuple[Mapping[str, object], ...]:
    if not isinstance(value, list) or not all(isinstance(each, dict) and each for each in value):
        raise ValueError('a list of tables, such as [{ run = "echo done" }]')
    try:
        json.dumps(value)
    except TypeError:
        raise ValueError("a list of tables with dates and times in quotes") from None
    return tuple(value)


def path(value: object) -> str:
    """A path that stays inside the project, since only the project travels in the archive."""
    normal = posixpath.normpath(text(value))
    if normal.startswith("/") or normal.split("/")[0] == "..":
        raise ValueError("a relative path inside the project")
    return normal


def job_path(value: object) -> str:
    """A path in which {backend} and {cards} expand."""
    for name in re.findall(r"\{([^{}]*)\}", normal := path(value)):
        if name not in ("backend", "cards"):
            hint = suggest(name, ["backend", "cards"])
            raise ValueError(f"a path in which only {{backend}} and {{cards}} expand ({hint})")
    return normal


def list_of(
    item: Callable[[object], T], *, repeats: bool = False, empty: bool = True
) -> Callable[[object], tuple[T, ...]]:
    def check(value: object) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise ValueError("a list in [brackets]")
        if not value and not empty:
            raise ValueError("a list that is not empty")
        try:
            return tuple(map(item, value) if repeats else dict.fromkeys(map(item, value)))
        except ValueError as error:
            raise ValueError(f"a list in which each item is {error}") from None

    return check


def group(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or not value or any(type(i) is not int or i < 0 for i in value):
        raise ValueError("a list of card indices, such as [0, 1, 2, 3]")
    return tuple(sorted(set(value)))


def table(example: str) -> Callable[[object], Mapping[str, str]]:
    def check(value: object) -> Mapping[str, str]:
        if not isinstance(value, dict) or not all(
            key and isinstance(item, str) and item.strip() for key, item in value.items()
        ):
            raise ValueError(f"a table of strings, such as {example}")
        return MappingProxyType(value)

    return check


def variables(value: object) -> Mapping[str, str]:
    if not isinstance(value, dict) or not all(
        name and "=" not in name and isinstance(item, str) and "\0" not in name + item
        for name, item in value.items()
    ):
        raise ValueError('a table of strings, such as { OMP_NUM_THREADS = "4" }')
    return MappingProxyType(value)
