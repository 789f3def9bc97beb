"""Inputs: the things that decide a pass only if its process has looked at them.

An input's name is its kind, a colon and a subject, such as "file:docs/usage.md".
"""

import enum
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse

from cardrun.base.files import is_within, parent_folders
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.envs.watching.outside import Outside
from cardrun.envs.watching.variables import is_named
from cardrun.job.passes.source import TEST_FILE, Source
from cardrun.job.passes.stamp import Metadata


class Kind(enum.Enum):
    """The value is what messages call an input of this kind."""

    FILE = "{}"
    # pytest lists the folders of tests, so test files are left out here.
    LIST = "the list of files in {}"
    TREE = "a file below {}"
    MODULE = "a module named {}"
    # A program that takes no notes may have read any test file, or asked whether a file exists.
    PROGRAM = "a test file or the list of files (the program {} may look at any)"
    # The files that only pytest can tell to be tests, such as doctests.
    UNROUTED = "the list of files in which pytest may find tests"
    VARIABLE = "the variable {}"
    VERSION = "the version of {}"
    DESCRIPTION = "the long description of {}"
    OUTSIDE = "the {}"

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
    outside: Outside
    # The variables that differ from run to run. The others are in the stamp.
    run_variables: Mapping[str, str]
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
                return sorted(filterfalse(TEST_FILE.fullmatch, self._children.get(subject, ())))
            case Kind.TREE:
                return self._contents(file for file in source.optional if is_within(file, subject))
            case Kind.MODULE:
                return sorted(self._modules.get(subject, ()))
            case Kind.PROGRAM:
                return [self._contents(source.test_files), sorted(source.optional)]
            case Kind.UNROUTED:
                return self._unrouted_files()
            case Kind.VARIABLE:
                variables = self.run_variables.items()
                return {name: value for name, value in variables if is_named(name, [subject])}
            case Kind.VERSION if subject in self.metadata:
                return self.metadata[subject].version
            case Kind.DESCRIPTION if subject in self.metadata:
                return self.metadata[subject].description
            case Kind.OUTSIDE:
                return self.outside.value(subject)
        return os.urandom(8).hex()  # What we do not know never matches.

    def _contents(self, files: Iterable[str]) -> dict[str, str]:
        return {file: self.source.files[file] for file in files}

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
