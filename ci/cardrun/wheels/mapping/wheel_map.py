"""Which of the project's files each file of a wheel came from, to judge by names and contents.

Thousands of files may share a name such as __init__.py, so no step compares all such pairs.
"""

import hashlib
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from cardrun.base.hashing import source_hash
from cardrun.source.link_targets import link_targets, real_path

_EMPTY = source_hash(b"")
_EMPTY_SHA256 = hashlib.sha256().hexdigest()
# How many identical files vote for their folders, and how many folders are then compared in full.
_MAX_CANDIDATES = 16


class WheelMap:
    """A "name" is a path in site-packages, and a "file" is a path in the project.

    Its entries are likely, which is enough for coverage. `certain_copies` has those without doubt.
    """

    def __init__(
        self,
        names: Sequence[str],
        hash_name: Callable[[str], str | None],
        project: Path,
        files: Sequence[str],
        source_hashes: Mapping[str, str] | None = None,
        *,
        links: Collection[str],
    ) -> None:
        """`hash_name` gives a name's source hash. `source_hashes` are those of some files."""
        self._hash_name = cache(hash_name)
        self._project = project
        self._files = set(files)
        self._hashes: dict[str, str | None] = dict(source_hashes or {})
        self._files_by_content: dict[str, dict[str | None, list[str]]] = {}

        modules = sorted((file for file in files if file.endswith(".py")), key=_likeliest_first)
        self._links = link_targets(project, files, links)

        # Each file under every ending of its path: "a.py", "pkg/a.py" and "src/pkg/a.py".
        self._files_ending_in: dict[str, list[str]] = defaultdict(list)
        self._folders_named: dict[str, set[str]] = defaultdict(set)
        for file in modules:
            parts = file.split("/")
            for start, part in enumerate(parts):
                self._files_ending_in["/".join(parts[start:])].append(file)
                if start < len(parts) - 1:
                    self._folders_named[part].add("/".join(parts[: start + 1]))

        installed = [name for name in names if name.endswith(".py")]
        # For each folder or module at the wheel's top, the one that it came from.
        self.packages = self._find_packages(installed)
        # For each of its Python files, the file that it came from.
        self.origins = self._find_origins(installed)

    def file_for(self, name: str) -> str | None:
        """Where a file of the wheel is, or would be, in the project."""
        return self.origins.get(name) or place_in_project(name, self.packages)

    def certain_copies(
        self, members: Mapping[str, str], fingerprints: Mapping[str, str]
    ) -> dict[str, str]:
        """The name of each file's only copy. `members` has the SHA-256 of all names.

        Files with the same content count only if each of them has a copy, and no other copy exists.
        """

        def content(path: str, checksum: str) -> str:
            return posixpath.basename(path) if checksum == _EMPTY_SHA256 else checksum

        names, files = defaultdict(list), defaultdict(list)
        for name, checksum in members.items():
            names[content(name, checksum)].append(name)
        for file in sorted(self._files):
            files[content(file, fingerprints[file][1:])].append(file)

        copies: dict[str, str] = {}
        for key, alike in files.items():
            places = [self.file_for(name) or "" for name in names[key]]
            if sorted(places) == alike:
                copies.update(zip(places, names[key], strict=True))
        return copies

    def _find_packages(self, modules: Sequence[str]) -> dict[str, str]:
        inner_paths = defaultdict(list)
        for name in modules:
            entry, _, inner_path = name.partition("/")
            inner_paths[entry].append(inner_path)

        packages = {}
        for entry in sorted(inner_paths):
            if entry.endswith(".py"):
                place = self._find_module(entry)
            else:
                place = self._find_folder(entry, inner_paths[entry])
            if place:
                packages[entry] = place
        return packages

    def _find_origins(self, modules: Sequence[str]) -> dict[str, str]:
        origins = {}
        for name in modules:
            file = self._file_at(place_in_project(name, self.packages)) or self._only_copy(name)
            if file:
                origins[name] = file
        return origins

    def is_identical(self, name: str, file: str) -> bool:
        return self._hash_name(name) == self._hash_file(file)

    def _file_at(self, path: str | None) -> str | None:
        if path is None or path in self._files:
            return path

        file = real_path(self._project, path)  # One of its folders may be a link.
        return file if file in self._files else None

    def _only_copy(self, name: str) -> str | None:
        copies = self._copies(name, ending=posixpath.basename(name))
        real_files = {self._links.get(file, file) for file in copies[:_MAX_CANDIDATES]}
        return real_files.pop() if len(real_files) == 1 else None

    def _find_module(self, name: str) -> str | None:
        if copies := self._copies(name, ending=name):
            return copies[0]

        # A module's name, such as version.py, says too little if several files have it.
        namesakes = self._files_ending_in[name]
        return namesakes[0] if len(namesakes) == 1 else None

    def _find_folder(self, entry: str, inner_paths: Sequence[str]) -> str | None:
        """The folder of the project that holds most of a top-level folder's files."""
        votes: Counter[str] = Counter()
        for inner_path in inner_paths:
            copies = self._copies(f"{entry}/{inner_path}", ending=inner_path)
            for file in copies[:_MAX_CANDIDATES]:
                votes[posixpath.normpath(file.removesuffix(inner_path))] += 1

        candidates = {folder for folder, _ in votes.most_common(_MAX_CANDIDATES)}
        candidates |= self._folders_named[entry]

        ranks = {}
        for folder in sorted(candidates):
            same_name, same_content = self._count_matches(entry, inner_paths, folder)
            if same_name:
                is_source = not _is_build_output(folder)
                has_its_name = posixpath.basename(folder) == entry
                ranks[folder] = (is_source, same_content, has_its_name, same_name, -len(folder))
        return max(ranks, key=ranks.__getitem__, default=None)

    def _count_matches(
        self, entry: str, inner_paths: Sequence[str], folder: str
    ) -> tuple[int, int]:
        """How many of the entry's files the folder has by name, and how many by content too."""
        prefix = "" if folder == "." else f"{folder}/"

        same_name = 0
        same_content = 0
        for inner_path in inner_paths:
            file = prefix + inner_path
            if file not in self._files and file not in self._links:
                continue

            same_name += 1
            content = self._hash_name(f"{entry}/{inner_path}")
            if content != _EMPTY and content == self._hash_file(file):
                same_content += 1
        return same_name, same_content

    def _copies(self, name: str, ending: str) -> list[str]:
        """The files with this ending and the same content. Empty files are all alike, so none."""
        content = self._hash_name(name)
        if content == _EMPTY:
            return []

        if ending not in self._files_by_content:
            by_content = defaultdict(list)
            for file in self._files_ending_in[ending]:
                by_content[self._hash_file(file)].append(file)
            self._files_by_content[ending] = by_content
        return self._files_by_content[ending].get(content, [])

    def _hash_file(self, file: str) -> str | None:
        if file not in self._hashes:
            self._hashes[file] = hash_source_file(self._project, file)
        return self._hashes[file]


def hash_source_file(folder: Path, name: str) -> str | None:
    """This runs for thousands of files, so it makes no Path and no buffer."""
    path = f"{folder}/{name}"
    if not os.path.isfile(path):
        return None
    with open(path, "rb", buffering=0) as file:
        return source_hash(file.readall())


def place_in_project(name: str, packages: dict[str, str]) -> str | None:
    entry, _, inner_path = name.partition("/")
    if entry not in packages:
        return None
    return posixpath.normpath(posixpath.join(packages[entry], inner_path))


def _is_build_output(path: str) -> bool:
    parents = path.split("/")[:-1]
    return "build" in parents or "dist" in parents


def _likeliest_first(file: str) -> tuple[bool, int, str]:
    return _is_build_output(file), len(file), file
