"""Hiding what a job inherits of an earlier release of the project."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from .protocol import JobDescription


def hide_old_copy(job: JobDescription) -> None:
    modules = set(job["old_copy"]["modules"])
    own_places = (os.path.realpath(sys.prefix) + os.sep, job["source_copy"] + os.sep)
    find_spec = PathFinder.find_spec
    find_distributions = PathFinder.find_distributions

    def find_module(
        _: Any, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name in modules:
            folders = map(str, sys.path if path is None else path)
            path = [item for item in folders if f"{os.path.realpath(item)}/".startswith(own_places)]
        return find_spec(name, path, target)

    def find_others(*args: Any, **kwargs: Any) -> Iterator[Any]:
        for distribution in find_distributions(*args, **kwargs):
            if str(getattr(distribution, "_path", "")) not in job["old_copy"]["metadata"]:
                yield distribution

    PathFinder.find_spec = classmethod(find_module)  # type: ignore[assignment]
    PathFinder.find_distributions = staticmethod(find_others)  # type: ignore[method-assign]
    # An editable install may have brought a finder of its own.
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__ not in modules]
