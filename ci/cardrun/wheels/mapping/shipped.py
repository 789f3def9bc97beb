"""Which of the project's files the files of a wheel came from.

They are matched by name and content, so that any layout and any renamed folder is understood.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from cardrun.base.files import is_within, parent_folders
from cardrun.suite.discover.discovery import TEST_FOLDERS, PytestSettings, is_test_inside_package
from cardrun.wheels.mapping.sibling_origins import SiblingOrigins, match_siblings
from cardrun.wheels.mapping.wheel_map import WheelMap, hash_source_file, place_in_project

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
    # The project's other packages that are installed beside the wheel.
    siblings: SiblingOrigins

    def file_for(self, name: str) -> str | None:
        """Where a file of the wheel is, or would be, in the project."""
        return self.origins.get(name) or place_in_project(name, self.packages)

    def sibling_files(self, files: Collection[str]) -> set[str]:
        """Those of the project's files that belong to one of its other installed packages."""
        folders = set(self.siblings.folders)
        copied = set(self.siblings.files.values())
        return {
            file for file in files if file in copied or folders.intersection(parent_folders(file))
        }

    def forgotten_packages(
        self, files_run: Collection[str], test_paths: Sequence[str]
    ) -> list[str]:
        """Packages that ran and stand beside the wheel's, but are neither shipped nor tests."""
        shipped = set(self.packages.values())
        roots = {posixpath.dirname(package) for package in shipped}

        in_siblings = {posixpath.dirname(file) for file in self.sibling_files(files_run)}

        forgotten = []
        for file in sorted(files_run):
            package, file_name = posixpath.split(file)
            root, package_name = posixpath.split(package)
            if not package or file_name != "__init__.py" or package in shipped:
                continue

            if root not in roots or package_name in TEST_FOLDERS or package in in_siblings:
                continue
            if not any(is_within(path, package) for path in test_paths):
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
    source_hashes: Mapping[str, str] | None = None,
    links: Collection[str] = (),
) -> Shipped:
    """`names` are installed in `site_packages`, and `files` are in `project`."""
    code = [name for name in names if name.endswith((".py", ".so")) and _top_level_name(name)]
    wheel_map = WheelMap(
        code, partial(hash_source_file, site_packages), project, files, source_hashes, links=links
    )
    packages, origins = wheel_map.packages, wheel_map.origins

    generated = []
    rewritten = []
    for name, file in origins.items():
        if wheel_map.is_identical(name, file):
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
        siblings=match_siblings(site_packages, project, list(files), set(links)),
    )


def combined(parts: Sequence[Shipped]) -> Shipped:
    """What several wheels ship together. For a name that some of them share, the last one wins."""
    whole, *others = parts
    for part in others:
        whole = Shipped(
            top_level_names=sorted({*whole.top_level_names, *part.top_level_names}),
            packages=whole.packages | part.packages,
            origins=whole.origins | part.origins,
            rewritten=whole.rewritten + part.rewritten,
            generated=whole.generated + part.generated,
            inner_tests=whole.inner_tests | part.inner_tests,
            # The main wheel comes last, and was matched against the whole source.
            siblings=part.siblings,
        )
    return whole


def _top_level_name(name: str) -> str:
    """The first part of a file's module name. Empty if it cannot be imported, or is a test."""
    entry, slash, _ = name.partition("/")
    top = entry if slash else entry.partition(".")[0]
    if not top.isidentifier() or top in _NOT_PACKAGES:
        return ""
    return top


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

    listed_tests = set(test_paths)

    @cache
    def is_test(path: str) -> bool:
        is_shipped = path in shipped_paths
        if path in listed_tests and not is_shipped:
            return True
        return is_test_inside_package(path, pytest_settings, is_shipped=is_shipped)

    modules_below = defaultdict(list)
    for file in files:
        if file.endswith(".py"):
            for folder in parent_folders(file):
                modules_below[folder].append(file)

    tests = {}
    for entry, folder in packages.items():
        for file in modules_below[folder]:
            module = entry
            path = "" if folder == "." else folder
            for part in file.removeprefix(f"{folder}/").split("/"):
                module += "." + part.removesuffix(".py")
                path = f"{path}/{part}" if path else part
                if is_test(path):
                    tests[module] = path
                    break
    return tests
