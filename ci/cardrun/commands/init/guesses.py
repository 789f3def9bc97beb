"""Guessing what the tests need, for a project that has no list of it."""

import ast
import posixpath
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_PYTEST_SETTINGS_FILES = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
# Every job gets these packages.
_ALWAYS_INSTALLED = {"pytest", "coverage"}
# Each pattern shows, in pytest's settings or in a test, that the project uses this plugin.
_SIGNS_OF_PLUGINS = {
    "pytest-asyncio": r"\basyncio_mode\b|mark\.asyncio\b",
    "pytest-benchmark": r"--benchmark-|def test\w*\([^)]*\bbenchmark\b",
    "pytest-cov": r"--cov\b|mark\.no_cover\b",
    "pytest-mock": r"def \w+\([^)]*\bmocker\b",
    "pytest-timeout": r"--timeout\b|^timeout *=|mark\.timeout\b",
    "pytest-xdist": r"--numprocesses|[\s\"']-n[ =]?(auto|logical|\d)",
}
# These modules come in a package of another name.
_PACKAGE_OF_MODULE = {
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "paddle": "paddlepaddle",
    "pkg_resources": "setuptools",
    "_pytest": "pytest",
}

# A section of an INI or TOML file lasts until the next heading, or until the file's end.
_SECTION_BODY = r"(?s:(.*?))(?=^\[|\Z)"
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest[\w.]*\]" + _SECTION_BODY, re.MULTILINE)
_TOX_SECTION = re.compile(r"^\[testenv\]$" + _SECTION_BODY, re.MULTILINE)
# The value of `deps` goes on in the indented lines after it.
_TOX_DEPS = re.compile(r"^deps *=(.*(?:\n[ \t].*)*)", re.MULTILINE)
# This leaves out options such as "-r a.txt", and conditions such as "py310: tomli".
_PLAIN_REQUIREMENT = re.compile(r"\w[\w.\[\]<>=!~, -]*")
_INSTALL_REQUIRES = re.compile(r"install_requires *= *\[(.*?)\]", re.DOTALL)
_QUOTED_TEXT = re.compile(r"""["'](.+?)["']""")


@dataclass(frozen=True)
class Guess:
    dependencies: list[str]
    # The dependencies that are only named after an import. Their names may be wrong.
    from_imports: list[str]


def guess_dependencies(
    root: Path,
    package: Path,
    pyproject: Mapping[str, Any],
    files: Sequence[str],
    tests: Sequence[str],
) -> Guess:
    """Take what tox installs, what the tests import, and the pytest plugins that they use."""
    sources = _read_tests_and_helpers(root, tests)
    tox_requirements = _tox_requirements(read_if_present(root / "tox.ini"))
    tox_packages = {package_name(requirement) for requirement in tox_requirements}

    provided = _ALWAYS_INSTALLED | _runtime_packages(package, pyproject) | tox_packages
    from_imports = _imported_packages(sources, files) - provided
    plugins = _used_plugins([*sources, *_read_pytest_sections(root)]) - tox_packages

    return Guess(
        dependencies=sorted({*from_imports, *tox_requirements, *plugins}),
        from_imports=sorted(from_imports),
    )


def package_name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return requirement


def read_if_present(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _read_tests_and_helpers(root: Path, tests: Sequence[str]) -> list[str]:
    """The source of the tests, and of the modules beside them that they import."""
    sources = [read_if_present(root / file) for file in tests]
    modules = _imported_modules(sources)

    for folder in {posixpath.dirname(file) for file in tests}:
        sources += [read_if_present(root / folder / f"{module}.py") for module in modules]
    return sources


def _imported_packages(sources: Sequence[str], files: Sequence[str]) -> set[str]:
    """The packages that these sources import, except the project's own and Python's."""
    local_modules: set[str] = set()
    for file in files:
        local_modules.update(part.removesuffix(".py") for part in file.split("/"))

    modules = _imported_modules(sources) - local_modules - sys.stdlib_module_names
    return {canonicalize_name(_PACKAGE_OF_MODULE.get(module, module)) for module in modules}


def _imported_modules(sources: Sequence[str]) -> set[str]:
    modules: set[str] = set()
    for source in sources:
        modules.update(name.partition(".")[0] for name in _required_imports(source))
    return modules


def _required_imports(source: str) -> list[str]:
    """The imports that a file always makes. One under a `try` or in a test may be optional."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(source)
    except (SyntaxError, ValueError):
        return []

    names = []
    for node in module.body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        elif isinstance(node, ast.Expr | ast.Assign) and "importorskip" in ast.dump(node):
            break  # The rest of the file may be skipped.
    return names


def _runtime_packages(package: Path, pyproject: Mapping[str, Any]) -> set[str]:
    """The packages that the project's wheel brings with it."""
    requirements = list(pyproject.get("project", {}).get("dependencies", ()))
    for listed in _INSTALL_REQUIRES.findall(read_if_present(package / "setup.py")):
        requirements += _QUOTED_TEXT.findall(listed)
    return {package_name(requirement) for requirement in requirements}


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


def _read_pytest_sections(root: Path) -> list[str]:
    sections = []
    for name in _PYTEST_SETTINGS_FILES:
        sections += _PYTEST_SECTION.findall(read_if_present(root / name))
    return sections


def _used_plugins(texts: Sequence[str]) -> set[str]:
    plugins = set()
    for plugin, sign in _SIGNS_OF_PLUGINS.items():
        if any(re.search(sign, text, re.MULTILINE) for text in texts):
            plugins.add(plugin)
    return plugins
