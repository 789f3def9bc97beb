"""Inputs: the things that decide a pass only if its process has looked at them.

An input's name is its kind, a colon and a subject, such as "file:docs/usage.md".
"""

import enum
import os
import posixpath
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cardrun.base.files import is_within, parent_folders
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.job.passes.source import TEST_FILE, Source
from cardrun.job.passes.stamp import Metadata


class Kind(enum.Enum):
    """The value is what messages call an input of this kind."""

    FILE = "{}"
    LIST = "the list of files in {}"
    TREE = "a file below {}"
    MODULE = "a module named {}"
    # A new module in a folder that Python searches may take the place of any other.
    SEARCH = "the list of modules in {}"
    # A program that cannot be watched may have read any test file.
    PROGRAM = "a test file (the program {} may read any)"
    # The files that only pytest can tell to be tests, such as doctests.
    UNROUTED = "the list of files in which pytest may find tests"
    VARIABLE = "the variable {}"
    VERSION = "the version of {}"
    DESCRIPTION = "the long description of {}"
    # These two count for a process with a skipped test.
    HOST = "the host (a skip may depend on it)"
    OUTSIDE = "{} (a skip may depend on it)"

    def of(self, subject: str = "") -> str:
        return f"{self.name.lower()}:{subject}"


def describe_inputs(names: Sequence[str]) -> str:
    phrases = []
    kinds = set()
    for name in names:
        kind, subject = _parse(name)
        # All programs stand for the same files, so one is enough to name.
        if kind is not Kind.PROGRAM or kind not in kinds:
            phrases.append(kind.value.format(subject) if kind else name)
        kinds.add(kind)
    return first_few(phrases)


def only_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if _parse(name)[0] is Kind.FILE]


@dataclass(frozen=True)
class InputValues:
    """The values that the inputs have in this run, before its first test."""

    source: Source
    env: Mapping[str, str]
    metadata: Mapping[str, Metadata]
    # The job's paths, and the files and folders below them that routing has placed.
    paths: Sequence[str]
    assigned_paths: Sequence[str]
    _values: dict[str, str] = field(default_factory=dict)

    def values(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._value(name) for name in sorted(names)}

    def changed(self, earlier: Mapping[str, str]) -> list[str]:
        return [name for name, value in earlier.items() if self._value(name) != value]

    def is_folder(self, path: str) -> bool:
        return path in self._children

    def _value(self, name: str) -> str:
        if name not in self._values:
            self._values[name] = digest(self._look_up(*_parse(name)))
        return self._values[name]

    def _look_up(self, kind: Kind | None, subject: str) -> object:
        source = self.source
        match kind:
            case Kind.FILE:
                return source.files.get(subject) or self.is_folder(subject)
            case Kind.LIST:
                return sorted(self._children.get(subject, ()))
            case Kind.TREE:
                return self._contents(file for file in source.optional if is_within(file, subject))
            case Kind.MODULE:
                return sorted(self._modules.get(subject, ()))
            case Kind.SEARCH:
                return self._modules_in(subject)
            case Kind.PROGRAM:
                return self._contents(source.test_files)
            case Kind.UNROUTED:
                return self._unrouted_files()
            case Kind.VARIABLE:
                return self.env.get(subject)
            case Kind.VERSION if subject in self.metadata:
                return self.metadata[subject].version
            case Kind.DESCRIPTION if subject in self.metadata:
                return self.metadata[subject].description
            case Kind.HOST:
                return socket.gethostname()
            case Kind.OUTSIDE:
                return os.path.exists(subject)
        return os.urandom(8).hex()  # What we do not know never matches.

    def _contents(self, files: Iterable[str]) -> dict[str, str]:
        return {file: self.source.files[file] for file in files}

    def _modules_in(self, folder: str) -> list[str]:
        """Those named like tests are left out. Each counts for a process that imports its name."""
        modules = []
        for name in sorted(self._children.get(folder, ())):
            is_module = name.endswith((".py", ".pyc", ".so"))
            if is_module and not TEST_FILE.fullmatch(name):
                modules.append(name)
        return modules

    def _unrouted_files(self) -> list[str]:
        assigned = set(self.assigned_paths)

        files = []
        for file in sorted(self.source.optional):
            places = {file, *parent_folders(file)}
            if places.isdisjoint(assigned) and any(is_within(file, path) for path in self.paths):
                files.append(file)
        return files

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        children = defaultdict(set)
        for path in self.source.files:
            while path != ".":
                folder = posixpath.dirname(path) or "."
                children[folder].add(posixpath.basename(path))
                path = folder
        return dict(children)

    @cached_property
    def _modules(self) -> dict[str, set[str]]:
        """The optional modules and their folders, by the name under which each is imported."""
        modules = defaultdict(set)
        for file in self.source.optional:
            if file.endswith(".py"):
                for path in (file, *parent_folders(file)):
                    modules[posixpath.basename(path).removesuffix(".py")].add(path)
        return dict(modules)


def _parse(name: str) -> tuple[Kind | None, str]:
    kind, _, subject = name.partition(":")
    return Kind.__members__.get(kind.upper()), subject
