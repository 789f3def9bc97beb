"""What a project's tests need beside its wheel, as far as its own files declare that."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from cardrun.base.errors import UsageError
from cardrun.base.toml import read_toml
from cardrun.commands.init.guesses import guess_dependencies, package_name, read_if_present

# These are the names of lists that are meant for tests. One for development would bring linters.
_TEST_LIST_NAMES = ("test", "tests", "testing")
_TEST_REQUIREMENTS_FILE = re.compile(
    r"""requirements[-_/.]test(s|ing)?\.(txt|in)    # As in requirements/tests.txt.
        | test(s|ing)?[-_/]requirements\.txt        # As in test-requirements.txt.
    """,
    re.VERBOSE,
)
# This matches a key such as `"tests":` in setup.py, or `tests =` at a line's start in setup.cfg.
_TEST_EXTRA_KEY = re.compile(r"""(?:["']|^)(test\w*)["']?\s*[:=]""", re.MULTILINE)


@dataclass
class Needs:
    extras: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    # The dependencies that are named after an import, and are declared nowhere.
    guessed: list[str] = field(default_factory=list)


def find_needs(root: Path, build_dir: str, files: Sequence[str], tests: Sequence[str]) -> Needs:
    """`tests` are the files that pytest will collect."""
    package = root / build_dir
    pyproject_file = package / "pyproject.toml"
    pyproject = read_toml(pyproject_file) if pyproject_file.is_file() else {}

    try:
        needs = _declared_needs(package, pyproject, files)
    except (AttributeError, TypeError, InvalidRequirement) as error:
        raise UsageError(
            f"{pyproject_file} has a list of dependencies that is not well formed."
        ) from error

    if not (needs.extras or needs.requirements or needs.dependencies):
        guess = guess_dependencies(root, package, pyproject, files, tests)
        needs = Needs(dependencies=guess.dependencies, guessed=guess.from_imports)

    # Every job gets pytest anyway.
    needs.dependencies = [name for name in needs.dependencies if name != "pytest"]
    return needs


def _declared_needs(package: Path, pyproject: Mapping[str, Any], files: Sequence[str]) -> Needs:
    """Take the first list for tests: an extra, a dependency group, Poetry's group, or a file."""
    project = pyproject.get("project", {})
    extras = {*project.get("optional-dependencies", ()), *_setuptools_test_extras(package)}
    for name in _TEST_LIST_NAMES:
        if name in extras:
            return Needs(extras=[name])

    groups = pyproject.get("dependency-groups", {})
    for name in _TEST_LIST_NAMES:
        if name in groups:
            return _needs_of_group(groups, name, project.get("name", ""))

    poetry_groups = pyproject.get("tool", {}).get("poetry", {}).get("group", {})
    for name in _TEST_LIST_NAMES:
        if name in poetry_groups:
            # Poetry spells versions in its own way, so only the names are taken.
            return Needs(dependencies=list(poetry_groups[name].get("dependencies", ())))

    requirement_files = [file for file in files if _TEST_REQUIREMENTS_FILE.fullmatch(file)]
    # A .txt file is preferred, since it pins what the .in file beside it only names.
    requirement_files.sort(key=lambda file: file.endswith(".in"))
    return Needs(requirements=requirement_files[:1])


def _setuptools_test_extras(package: Path) -> list[str]:
    extras = []
    for name in ("setup.py", "setup.cfg"):
        _, _, after_keyword = read_if_present(package / name).partition("extras_require")
        extras += _TEST_EXTRA_KEY.findall(after_keyword)
    return extras


def _needs_of_group(groups: Mapping[str, Any], group: str, project_name: str) -> Needs:
    needs = Needs()
    for requirement in dict.fromkeys(_expand_group(groups, group)):
        if package_name(requirement) == package_name(project_name):
            # The project itself is installed from its wheel, so only its extras count.
            needs.extras += sorted(Requirement(requirement).extras)
        else:
            needs.dependencies.append(requirement)
    return needs


def _expand_group(
    groups: Mapping[str, Any], name: str, outer_groups: Sequence[str] = ()
) -> Iterator[str]:
    """The requirements of a dependency group, and of the groups that it includes."""
    if name in outer_groups:
        return  # The group includes itself.

    for entry in groups.get(name, ()):
        if isinstance(entry, str):
            yield entry
        else:
            yield from _expand_group(groups, entry.get("include-group"), [*outer_groups, name])
