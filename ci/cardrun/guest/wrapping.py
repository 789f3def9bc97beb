"""Putting a step around a function of the standard library, without the program noticing."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def wrap(module: ModuleType, name: str, around: Callable[..., Any]) -> None:
    """Replace a function. `around` is called with the original function, then the arguments."""
    setattr(module, name, _Wrapper(module, name, around))


def call_first(step: Callable[[], object], module: ModuleType, *names: str) -> None:
    """Make each of these functions call `step` before it does its own work."""

    def around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        step()
        return original(*args, **kwargs)

    for name in names:
        wrap(module, name, around)


class _Wrapper:
    """Like a built-in function, this pickles by name and does not become a method in a class."""

    def __init__(self, module: ModuleType, name: str, around: Callable[..., Any]) -> None:
        original = getattr(module, name)
        # This comes first, since it copies the attributes of an original that is a wrapper too.
        functools.update_wrapper(self, original)
        self.__module__ = module.__name__

        self._original = original
        self._around = around
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._name
