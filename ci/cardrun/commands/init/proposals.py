"""The parts of the first settings that are guesses. What only the user knows is a comment."""

import json
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few
from cardrun.base.tools import run_tool
from cardrun.commands.init.imports import SuiteSources
from cardrun.commands.init.packages import ProjectPackage
from cardrun.commands.init.setup_files import read_if_present
from cardrun.envs.requirements import package_name
from cardrun.envs.vendor.frameworks import is_framework
from cardrun.guest.framework import FRAMEWORKS
from cardrun.wheels.build.backend import build_requirements

_GUIDE = '"Moving an existing suite" in cardrun\'s manual (docs/moving-in.md)'
_WIDTH = 100
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".xpu", ".pyx", ".rs", ".f90")
_NATIVE_BUILD_FILES = ("setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml")
_NATIVE_BUILD_TOOL = re.compile(
    r"scikit.build|meson|maturin|cmake|cython|ext-modules", re.IGNORECASE
)
_MAKES_WHEEL = re.compile(r"bdist_wheel|pip3? wheel.*\bdist\b|-m build\b|(uv|hatch|flit) build")
_PUBLISHES = re.compile(r"\b(upload|publish|push|scp)\b")
_PACKAGE_OF_MODULE = {"paddle": "paddlepaddle"}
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


@dataclass(frozen=True)
class Framework:
    module: str
    # Why the project seems to need it, as a sentence.
    cause: str
    # The path of python3, if that has it.
    python: str | None


def find_framework(
    packages: Sequence[ProjectPackage], sources: SuiteSources, environ: Mapping[str, str]
) -> Framework | None:
    names = [package_name(item) for package in packages for item in package.dependencies]
    causes = [(package.build_framework, "The build needs") for package in packages]
    for module in FRAMEWORKS:
        if any(name.startswith(module) and is_framework(name) for name in names):
            causes.append((module, "The project requires"))
    causes += [(module, "The tests import") for module in filter(sources.imports, FRAMEWORKS)]

    for needed, cause in causes:
        if needed:
            return Framework(needed, f"{cause} {needed}.", _python_with(needed, environ))
    return None


def build_lines(root: Path, main: ProjectPackage, framework: Framework | None) -> list[str]:
    script = re.sub(r"(?m)(^|\s)#.*", "", read_if_present(root / main.folder / "build.sh")).strip()
    declared = build_requirements(main.pyproject)
    lines = []
    packages = []
    if _MAKES_WHEEL.search(script) and not _PUBLISHES.search(script):
        lines.append('build = "bash build.sh"')
        packages += declared
    elif script:
        lines.append("# If build.sh must run before the wheel is built:")
        lines.append('# build = "bash build.sh && pip wheel --no-deps --wheel-dir dist ."')

    module = main.build_framework
    is_declared = any(package_name(item).startswith(module or "") for item in declared)
    if module and framework and not framework.python and not is_declared:
        packages.append(_PACKAGE_OF_MODULE.get(module, module))
    return [*lines, f"build-dependencies = {as_toml(packages)}"] if packages else lines


def vendor_python_lines(framework: Framework | None, console: Console) -> list[str]:
    if framework is None:
        return []
    if framework.python:
        comment = f"# {framework.cause} The jobs use the one that this Python has."
        return ["", comment, f"python = {as_toml(framework.python)}", "system-site-packages = true"]

    advice = f"{framework.cause} To use your vendor's build of it"
    console.warn(f"{advice}, and not the index's, set 'python' in cardrun.toml.")
    return [
        "",
        f"# {advice}, name the Python that has it.",
        '# python = "/path/to/bin/python"',
        "# system-site-packages = true",
    ]


def _python_with(module: str, environ: Mapping[str, str]) -> str | None:
    code = f"import importlib.util as u, sys; u.find_spec('{module}') and print(sys.executable)"
    try:
        return run_tool(["python3", "-c", code], env=environ, cwd=Path("/")).output.strip() or None
    except Unavailable:
        return None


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
