"""What a project's tests need beside its wheel."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dependency_groups
from packaging.requirements import Requirement

from cardrun.base.errors import UsageError
from cardrun.commands.init.imports import SuiteSources
from cardrun.commands.init.packages import ProjectPackage
from cardrun.commands.init.plugins import used_plugins
from cardrun.commands.init.setup_files import read_if_present
from cardrun.envs.requirements import package_name, read_lines
from cardrun.hardware.vendors import VENDORS

_TEST_WORDS = ("test", "tests", "testing")
# A list for development also brings linters. It is taken only if it is for the tests too.
_DEVELOPMENT_WORDS = ("dev", "develop", "development", "ci")

_PYTEST_SETTINGS_FILES = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
# A section of an INI or TOML file lasts until the next heading, or until the file's end.
_SECTION_BODY = r"(?s:(.*?))(?=^\[|\Z)"
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest[\w.]*\]" + _SECTION_BODY, re.MULTILINE)
_TOX_SECTION = re.compile(r"^\[testenv\]$" + _SECTION_BODY, re.MULTILINE)
# The value of `deps` goes on in the indented lines after it.
_TOX_DEPS = re.compile(r"^deps *=(.*(?:\n[ \t].*)*)", re.MULTILINE)
# This leaves out options such as "-r a.txt", and conditions such as "py310: tomli".
_PLAIN_REQUIREMENT = re.compile(r"\w[\w.\[\]<>=!~, -]*")


@dataclass
class Needs:
    extras: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    # The requirement file of each backend that has its own.
    backend_requirements: dict[str, str] = field(default_factory=dict)


def find_needs(
    root: Path, package: ProjectPackage, files: Sequence[str], sources: SuiteSources
) -> Needs:
    lists = _RequirementFiles(files, package.folder)
    for_backends = {name: file for name in VENDORS if (file := lists.find(_TEST_WORDS, name))}

    try:
        needs = _test_list(package, lists)
        if not needs and not for_backends:
            needs = _development_list(root, package, lists)
    except (AttributeError, TypeError, LookupError, ValueError) as error:
        file = str(root / package.folder / "pyproject.toml")
        raise UsageError(f"{file} has a list of dependencies that is not well formed.") from error

    if not needs:
        needs = Needs() if for_backends else _undeclared(root, sources)
    needs.backend_requirements = for_backends

    # Every job gets pytest anyway.
    needs.dependencies = [name for name in needs.dependencies if name != "pytest"]
    return needs


def read_pytest_sections(root: Path) -> str:
    sections = []
    for name in _PYTEST_SETTINGS_FILES:
        sections += _PYTEST_SECTION.findall(read_if_present(root / name))
    return "\n".join(sections)


class _RequirementFiles:
    """The requirement files of the project's top and of its package, by the words in their paths.

    requirements/test/cuda.txt and cuda-test-requirements.txt both have the words cuda and test.
    """

    def __init__(self, files: Sequence[str], package_folder: str) -> None:
        found = [
            file for file in files if "requirements" in file and file.endswith((".txt", ".in"))
        ]

        self._by_words: dict[frozenset[str], str] = {}
        # A .txt file is preferred, since it pins what the .in file beside it only names.
        for file in sorted(found, key=lambda file: file.endswith(".in")):
            stem = file.removeprefix(f"{package_folder}/").rpartition(".")[0]
            words = frozenset(re.findall(r"[^-_./]+", stem)) - {"requirements"}
            self._by_words.setdefault(words, file)

    def find(self, purposes: Sequence[str], *other_words: str) -> str | None:
        for purpose in purposes:
            if file := self._by_words.get(frozenset({purpose, *other_words})):
                return file
        return None


def _test_list(package: ProjectPackage, lists: _RequirementFiles) -> Needs | None:
    """Take the first list for tests: an extra, a group, a file, or setup.py's `tests_require`."""
    for name in _TEST_WORDS:
        if name in package.extras:
            return Needs(extras=[name])

    for name in _TEST_WORDS:
        if requirements := _group(package.pyproject, name):
            return _needs_of_group(requirements, package)

    if file := lists.find(_TEST_WORDS):
        return Needs(requirements=[file])
    if package.tests_require:
        return Needs(dependencies=package.tests_require)
    return None


def _development_list(
    root: Path, package: ProjectPackage, lists: _RequirementFiles
) -> Needs | None:
    for name in _DEVELOPMENT_WORDS:
        if _names_pytest(package.extras.get(name, ())):
            return Needs(extras=[name])

        requirements = _group(package.pyproject, name)
        if _names_pytest(requirements):
            return _needs_of_group(requirements, package)

        file = lists.find([name])
        if file and _names_pytest(read_lines(root / file)):
            return Needs(requirements=[file])
    return None


def _names_pytest(requirements: Sequence[str]) -> bool:
    return any(requirement.lower().startswith("pytest") for requirement in requirements)


def _group(pyproject: Mapping[str, Any], name: str) -> list[str]:
    """The requirements of a dependency group, or of Poetry's group."""
    groups = pyproject.get("dependency-groups", {})
    if name in groups:
        return list(dict.fromkeys(dependency_groups.resolve(groups, name)))

    # Poetry spells versions in its own way, so only the names are taken.
    poetry_groups = pyproject.get("tool", {}).get("poetry", {}).get("group", {})
    return list(poetry_groups.get(name, {}).get("dependencies", ()))


def _needs_of_group(requirements: Sequence[str], package: ProjectPackage) -> Needs:
    needs = Needs()
    for requirement in requirements:
        if package_name(requirement) == package.name:
            # The project itself is installed from its wheel, so only its extras count.
            needs.extras += sorted(Requirement(requirement).extras)
        else:
            needs.dependencies.append(requirement)
    return needs


def _undeclared(root: Path, sources: SuiteSources) -> Needs:
    """Take what tox installs, and the plugins in use."""
    from_tox = _tox_requirements(read_if_present(root / "tox.ini"))
    plugins = used_plugins(read_pytest_sections(root), sources)
    plugins -= {package_name(requirement) for requirement in from_tox}
    return Needs(dependencies=sorted({*from_tox, *plugins}))


def _tox_requirements(tox_ini: str) -> list[str]:
    """The plain requirements of tox's default environment."""
    section = "".join(_TOX_SECTION.findall(tox_ini))
    deps = "".join(_TOX_DEPS.findall(section))

    requirements = []
    for line in deps.splitlines():
        requirement = line.partition("#")[0].strip()
        if _PLAIN_REQUIREMENT.fullmatch(requirement):
            requirements.append(requirement)
    return requirements
