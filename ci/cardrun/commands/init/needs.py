"""What a project's tests need beside its wheel, as far as its own files say."""

import ast
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cardrun.base.errors import UsageError
from cardrun.base.toml import read_toml

_FOR_TESTS = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(
    r"requirements[-_/.]test(s|ing)?\.(txt|in)|test(s|ing)?[-_/]requirements\.txt"
)
_SETTINGS_FILES = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
# What gives a pytest plugin away, in pytest's settings or in a test.
_PLUGINS = {
    "pytest-asyncio": r"\basyncio_mode\b|mark\.asyncio\b",
    "pytest-benchmark": r"--benchmark-|def test\w*\([^)]*\bbenchmark\b",
    "pytest-cov": r"--cov\b|mark\.no_cover\b",
    "pytest-mock": r"def \w+\([^)]*\bmocker\b",
    "pytest-timeout": r"--timeout\b|^timeout *=|mark\.timeout\b",
    "pytest-xdist": r"--numprocesses|[\s\"']-n[ =]?(auto|logical|\d)",
}
# Packages that are imported under another name.
_PACKAGES = {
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


@dataclass
class Needs:
    extras: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    # Those of the dependencies that are named after an import, and declared nowhere.
    guessed: list[str] = field(default_factory=list)


def find_needs(root: Path, build_dir: str, files: Sequence[str], tests: Sequence[str]) -> Needs:
    """`tests` are the files that pytest will collect."""
    package = root / build_dir
    pyproject = read_toml(file) if (file := package / "pyproject.toml").is_file() else {}
    try:
        needs = _declared(package, pyproject, files)
    except (AttributeError, TypeError, InvalidRequirement):
        raise UsageError(f"{file} has a list of dependencies that is not well formed.") from None
    if not (needs.extras or needs.requirements or needs.dependencies):
        texts = [_text(root / name) for name in tests]
        helpers = {f"{top}.py" for text in texts for top in _imports(text)}
        folders = {posixpath.dirname(name) for name in tests}
        beside = (posixpath.join(folder, name) for folder in folders for name in helpers)
        texts += [_text(root / name) for name in beside]
        local = {part.removesuffix(".py") for name in files for part in name.split("/")}
        imported = {top for text in texts for top in _imports(text)}
        foreign = imported - local - sys.stdlib_module_names
        wanted = {canonicalize_name(_PACKAGES.get(each, each)) for each in foreign}
        own = set(map(_name, pyproject.get("project", {}).get("dependencies", ())))
        required = re.findall(r"(?s)install_requires *= *\[(.*?)\]", _text(package / "setup.py"))
        own.update(map(_name, re.findall(r"[\"'](.+?)[\"']", "".join(required))))
        for_tox = _tox_dependencies(_text(root / "tox.ini"))
        needs.guessed = sorted(wanted - own - {"pytest", "coverage", *map(_name, for_tox)})
        texts += [_pytest_section(_text(root / name)) for name in _SETTINGS_FILES]
        used = [n for n, sign in _PLUGINS.items() if any(re.search(sign, t, re.M) for t in texts)]
        needs.dependencies = sorted(
            {*needs.guessed, *for_tox, *(set(used) - {*map(_name, for_tox)})}
        )
    needs.dependencies = [each for each in needs.dependencies if each != "pytest"]
    return needs


def _declared(package: Path, pyproject: Mapping[str, Any], files: Sequence[str]) -> Needs:
    """The first list that is meant for tests. One for development would bring linters too."""
    project, groups = pyproject.get("project", {}), pyproject.get("dependency-groups", {})
    extras = {*project.get("optional-dependencies", ())}
    for name in ("setup.py", "setup.cfg"):
        listed = re.split(r"extras_require", _text(package / name), maxsplit=1)[1:]
        extras.update(re.findall(r"(?m)(?:[\"']|^)(test\w*)[\"']?\s*[:=]", "".join(listed)))
    if extra := next((each for each in _FOR_TESTS if each in extras), None):
        return Needs(extras=[extra])
    if group := next((each for each in _FOR_TESTS if each in groups), None):
        needs = Needs()
        for each in dict.fromkeys(_group(groups, group, ())):
            if _name(each) == _name(project.get("name", "")):
                needs.extras += sorted(Requirement(each).extras)  # The wheel stands for it.
            else:
                needs.dependencies.append(each)
        return needs
    of_poetry = pyproject.get("tool", {}).get("poetry", {}).get("group", {})
    if group := next((each for each in _FOR_TESTS if each in of_poetry), None):
        # Poetry spells versions in its own way, so only the names are taken.
        return Needs(dependencies=list(of_poetry[group].get("dependencies", ())))
    listed = sorted(filter(_REQUIREMENTS.fullmatch, files), key=lambda name: name.endswith(".in"))
    return Needs(requirements=listed[:1])


def _group(groups: Mapping[str, Any], name: str, outer: Sequence[str]) -> Iterator[str]:
    for each in () if name in outer else groups.get(name, ()):
        if isinstance(each, str):
            yield each
        else:
            yield from _group(groups, each.get("include-group"), [*outer, name])


def _tox_dependencies(text: str) -> list[str]:
    """The plain requirements of tox's default environment."""
    section = "".join(re.findall(r"(?ms)^\[testenv\]$(.*?)(?=^\[|\Z)", text))
    lines = "".join(re.findall(r"(?m)^deps *=(.*(?:\n[ \t].*)*)", section)).splitlines()
    plain = re.compile(r"\w[\w.\[\]<>=!~, -]*")
    return list(filter(plain.fullmatch, (line.partition("#")[0].strip() for line in lines)))


def _imports(text: str) -> Iterator[str]:
    """Those that a file makes whatever happens. One under a try or in a test may be optional."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif "importorskip" in ast.dump(node) and isinstance(node, ast.Expr | ast.Assign):
                return


def _pytest_section(text: str) -> str:
    return "".join(re.findall(r"(?ms)^\[(?:tool[.:])?pytest[\w.]*\](.*?)(?=^\[|\Z)", text))


def _name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return requirement


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
