"""The parts of the first settings that only the user can decide. Most are written as comments."""

import json
import re
import textwrap
from collections.abc import Collection, Sequence

from cardrun.base.console import Console
from cardrun.base.text import first_few
from cardrun.commands.init.imports import SuiteSources
from cardrun.commands.init.packages import ProjectPackage
from cardrun.guest.framework import FRAMEWORKS

_GUIDE = '"Moving an existing suite" in cardrun\'s manual (docs/moving-in.md)'
_WIDTH = 100
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".xpu", ".pyx", ".rs", ".f90")
_NATIVE_BUILD_FILES = ("setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml")
_NATIVE_BUILD_TOOL = re.compile(
    r"scikit.build|meson|maturin|cmake|cython|ext-modules", re.IGNORECASE
)
_TEST_AND_DOC_FOLDERS = ("tests", "test", "docs", "doc", "examples", "benchmarks")


def as_toml(value: object) -> str:
    # For strings, numbers and lists of them, JSON is also TOML.
    return json.dumps(value, ensure_ascii=False)


def dependency_lines(dependencies: Sequence[str]) -> list[str]:
    if not dependencies:
        return []

    line = f"dependencies = {as_toml(dependencies)}"
    if len(line) <= _WIDTH:
        return [line]
    return ["dependencies = [", *[f"    {as_toml(name)}," for name in dependencies], "]"]


def no_rebuild_lines(
    files: Sequence[str], main: ProjectPackage, others: Sequence[ProjectPackage]
) -> list[str]:
    """A comment, if the main wheel's build compiles something. Only the user can promise this."""
    prefix = "" if main.folder == "." else f"{main.folder}/"
    has_build_code = any(prefix + name in files for name in _NATIVE_BUILD_FILES)
    if not has_build_code and not _NATIVE_BUILD_TOOL.search(str(main.pyproject)):
        return []

    elsewhere = tuple(f"{package.folder}/" for package in others)
    if not any(
        file.endswith(_NATIVE_SUFFIXES) and not file.startswith(elsewhere) for file in files
    ):
        return []

    # cardrun itself notices which of the Python files take part in the build.
    top_folders = {file.partition("/")[0] for file in files if "/" in file}
    folders = [f"{name}/**" for name in _TEST_AND_DOC_FOLDERS if name in top_folders]
    patterns = ["*.py", *folders, "*.md", "*.rst"]
    return [
        "# If no compiler or script of the build reads these files, their edits need no build:",
        f"# no-rebuild = {as_toml(patterns)}",
    ]


def vendor_python_lines(
    packages: Sequence[ProjectPackage], sources: SuiteSources, console: Console
) -> list[str]:
    for_builds = [package.build_framework for package in packages if package.build_framework]
    if for_builds:
        cause = f"The build needs {for_builds[0]}."
    elif imported := next(filter(sources.imports, FRAMEWORKS), None):
        cause = f"The tests import {imported}."
    else:
        return []

    console.warn(f"{cause} To use your vendor's build of it, set 'python' in cardrun.toml.")
    return [
        "",
        f"# {cause} To use your vendor's build of it, name the Python that has it.",
        '# python = "/path/to/bin/python"',
        "# system-site-packages = true",
    ]


def router_lines(card_signs: Sequence[str], console: Console) -> list[str]:
    if not card_signs:
        return []

    advice = (
        f"These seem to say how many cards a test needs: {first_few(card_signs)}. cardrun does not "
        "know them, so it would give those tests one card. Write a router that translates them, "
        f"and set 'cases' and 'cards': see {_GUIDE}."
    )
    console.warn(advice)
    comment = textwrap.wrap(advice, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    return ["", *comment, '# router = "ci/routing.py"']


def is_needed(package: ProjectPackage, main: ProjectPackage, sources: SuiteSources) -> bool:
    """Whether another package of the project seems to take part in the tests."""
    if main.requires(package):
        return True

    # A submodule or a deeper folder is more often a library that the main build compiles.
    is_own = "/" not in package.folder and not package.is_submodule
    if is_own and (package.has_kernels or package.build_framework):
        return True
    return sources.imports(package.name.replace("-", "_"))


def wheel_lines(others: Sequence[ProjectPackage], needed: Collection[ProjectPackage]) -> list[str]:
    lines = []
    for package in others:
        name = _table_name(package.folder)
        table = [f"[wheels.{name}]", f"build-dir = {as_toml(package.folder)}"]
        if package not in needed:
            table = ["# If the tests need this package too:", *[f"# {line}" for line in table]]
        lines += ["", *table]
    return lines


def _table_name(folder: str) -> str:
    return re.sub(r"[^\w-]", "-", folder, flags=re.ASCII).lstrip("-_") or "wheel"
