"""Which of the project's files the files of a wheel came from.

They are matched by name and content, so that any layout and any renamed folder is understood.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.files import is_within
from cardrun.base.hashing import source_hash
from cardrun.suite.discovery import PytestSettings, is_test_inside_package

# Wheels ship these by accident. They are never the code under test.
_NOT_PACKAGES = ("tests", "test", "conftest")
_VERSION_FILE = re.compile(r"(.*/)?_*(version|about)_*\.py")
_VERSION_LINE = re.compile(rb"(?i)_*version_*\s*[:=]")


@dataclass(frozen=True)
class Shipped:
    """A "name" is a path in the wheel, and a "file" is a path in the project."""

    # The names under which the wheel is imported.
    top_level_names: list[str]
    # For each folder or module at the top of the wheel, the one of the project that it came from.
    packages: dict[str, str]
    # For each Python file of the wheel, the file that it came from.
    origins: dict[str, str]
    # The files that the build has rewritten, so that their lines are not the source's.
    rewritten: list[str]
    # Version files that the build generates.
    generated: list[str]
    # Tests inside the packages, by module name. They and their data come from the source.
    inner_tests: dict[str, str]

    def file_for(self, name: str) -> str | None:
        """Where a file of the wheel is, or would be, in the project."""
        return self.origins.get(name) or _place_in_project(name, self.packages)

    def forgotten_packages(
        self, files_run: Collection[str], test_paths: Sequence[str]
    ) -> list[str]:
        """Packages that ran and stand beside the wheel's, but are neither shipped nor tests."""
        shipped = set(self.packages.values())
        roots = {posixpath.dirname(package) for package in shipped}

        forgotten = []
        for file in sorted(files_run):
            package, file_name = posixpath.split(file)
            root, package_name = posixpath.split(package)
            if not package or file_name != "__init__.py" or package in shipped:
                continue

            holds_tests = any(is_within(path, package) for path in test_paths)
            if root in roots and "test" not in package_name and not holds_tests:
                forgotten.append(package)
        return forgotten


def match_wheel(
    site_packages: Path,
    names: Sequence[str],
    project: Path,
    files: Sequence[str],
    pytest_settings: PytestSettings,
    *,
    test_paths: Collection[str] = (),
) -> Shipped:
    """`names` are installed in `site_packages`, and `files` are in `project`."""
    code = [name for name in names if name.endswith((".py", ".so")) and _top_level_name(name)]
    modules = [name for name in code if name.endswith(".py")]
    matcher = _Matcher(site_packages, project, files)

    packages = matcher.find_packages(modules)
    origins = matcher.find_origins(modules, packages)

    generated = []
    rewritten = []
    for name, file in origins.items():
        if matcher.is_identical(name, file):
            continue
        if _VERSION_FILE.fullmatch(file):
            generated.append(file)
        elif not _differ_only_in_version(project / file, site_packages / name):
            rewritten.append(file)

    return Shipped(
        top_level_names=sorted({_top_level_name(name) for name in code}),
        packages=packages,
        origins=origins,
        rewritten=rewritten,
        generated=generated,
        inner_tests=_inner_tests(packages, files, origins.values(), pytest_settings, test_paths),
    )


class _Matcher:
    def __init__(self, site_packages: Path, project: Path, files: Sequence[str]) -> None:
        self._site_packages = site_packages
        self._project = project
        self._files = set(files)
        self._hashes: dict[Path, str | None] = {}

        # Each file under every ending of its path: "a.py", "pkg/a.py" and "src/pkg/a.py".
        self._files_ending_in: dict[str, list[str]] = defaultdict(list)
        for file in files:
            if file.endswith(".py"):
                parts = file.split("/")
                for start in range(len(parts)):
                    self._files_ending_in["/".join(parts[start:])].append(file)

    def find_packages(self, modules: Sequence[str]) -> dict[str, str]:
        by_entry = defaultdict(list)
        for name in modules:
            by_entry[name.partition("/")[0]].append(name)

        packages = {}
        for entry in sorted(by_entry):
            if place := self._find_package(entry, by_entry[entry]):
                packages[entry] = place
        return packages

    def find_origins(self, modules: Sequence[str], packages: dict[str, str]) -> dict[str, str]:
        origins = {}
        for name in modules:
            expected = _place_in_project(name, packages)
            if expected and expected in self._files:
                origins[name] = expected
                continue

            namesakes = self._files_ending_in[posixpath.basename(name)]
            copies = [file for file in namesakes if self._is_evidence(name, file)]
            if len(copies) == 1:
                origins[name] = copies[0]
        return origins

    def is_identical(self, name: str, file: str) -> bool:
        return self._hash(self._site_packages / name) == self._hash(self._project / file)

    def _find_package(self, entry: str, names: Sequence[str]) -> str | None:
        """The folder or module of the project that holds most of a top-level entry's files."""
        is_folder = not entry.endswith(".py")
        same_name: Counter[str] = Counter()
        same_content: Counter[str] = Counter()
        for name in names:
            inner_path = name.partition("/")[2] if is_folder else name
            for file in self._files_ending_in[inner_path]:
                place = posixpath.normpath(file.removesuffix(inner_path)) if is_folder else file
                same_name[place] += 1
                if self._is_evidence(name, file):
                    same_content[place] += 1

        def is_likely(place: str) -> bool:
            if same_content[place]:
                return True
            # A module's name, such as version.py, says too little if several files have it.
            return posixpath.basename(place) == entry and (is_folder or len(same_name) == 1)

        def rank(place: str) -> tuple[object, ...]:
            *parents, own_name = place.split("/")
            is_build_output = "build" in parents or "dist" in parents
            return (
                not is_build_output,
                same_content[place],
                own_name == entry,
                same_name[place],
                -len(place),
            )

        likely = [place for place in sorted(same_name) if is_likely(place)]
        return max(likely, key=rank, default=None)

    def _is_evidence(self, name: str, file: str) -> bool:
        """Whether the two have the same content. Empty files are all alike, and prove nothing."""
        return self._hash(self._site_packages / name) != _EMPTY and self.is_identical(name, file)

    def _hash(self, path: Path) -> str | None:
        if path not in self._hashes:
            self._hashes[path] = source_hash(path.read_bytes()) if path.is_file() else None
        return self._hashes[path]


_EMPTY = source_hash(b"")


def _top_level_name(name: str) -> str:
    """The first part of a file's module name. Empty if it cannot be imported, or is a test."""
    entry, slash, _ = name.partition("/")
    top = entry if slash else entry.partition(".")[0]
    if not top.isidentifier() or top in _NOT_PACKAGES:
        return ""
    return top


def _place_in_project(name: str, packages: dict[str, str]) -> str | None:
    entry, _, inner_path = name.partition("/")
    if entry not in packages:
        return None
    return posixpath.normpath(posixpath.join(packages[entry], inner_path))


def _differ_only_in_version(source: Path, built: Path) -> bool:
    """Whether every line is in its place, and only lines that set a version differ."""
    if not source.is_file() or not built.is_file():
        return False

    source_lines = source.read_bytes().splitlines()
    built_lines = built.read_bytes().splitlines()
    if len(source_lines) != len(built_lines):
        return False

    for source_line, built_line in zip(source_lines, built_lines, strict=True):
        if source_line != built_line and not _VERSION_LINE.match(source_line):
            return False
    return True


def _inner_tests(
    packages: dict[str, str],
    files: Sequence[str],
    shipped_files: Collection[str],
    pytest_settings: PytestSettings,
    test_paths: Collection[str],
) -> dict[str, str]:
    """The outermost folders and files of tests inside the packages, by module name."""
    shipped_paths = set()
    for path in shipped_files:
        while path and path not in shipped_paths:
            shipped_paths.add(path)
            path = posixpath.dirname(path)

    def is_test(path: str) -> bool:
        is_shipped = path in shipped_paths
        if path in test_paths and not is_shipped:
            return True
        return is_test_inside_package(path, pytest_settings, is_shipped=is_shipped)

    tests = {}
    for entry, folder in packages.items():
        for file in files:
            if file == folder or not file.endswith(".py") or not is_within(file, folder):
                continue

            module = entry
            path = "" if folder == "." else folder
            for part in file.removeprefix(f"{folder}/").split("/"):
                module += "." + part.removesuffix(".py")
                path = posixpath.join(path, part)
                if is_test(path):
                    tests[module] = path
                    break
    return tests
