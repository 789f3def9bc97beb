"""Guessing what the tests need, for a project that has no list of it."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from cardrun.commands.init.imports import SuiteSources
from cardrun.envs.vendor.frameworks import is_framework

# Every job gets these packages.
_ALWAYS_INSTALLED = {"pytest", "coverage"}
# Each pattern shows, in pytest's settings, that the project uses this plugin.
_SIGNS_IN_SETTINGS = {
    "pytest-asyncio": r"\basyncio_mode\b",
    "pytest-benchmark": r"--benchmark-",
    "pytest-cov": r"--cov\b",
    "pytest-timeout": r"--timeout\b|^timeout *=",
    "pytest-xdist": r"--numprocesses|[\s\"']-n[ =]?(auto|logical|\d)",
}
# The same in a test. The word before each pattern is a part of it that is quick to search for.
_SIGNS_IN_TESTS = {
    "pytest-asyncio": ("mark.asyncio", r"mark\.asyncio\b"),
    "pytest-benchmark": ("benchmark", r"def test\w*\([^)]*\bbenchmark\b"),
    "pytest-cov": ("mark.no_cover", r"mark\.no_cover\b"),
    "pytest-mock": ("mocker", r"def \w+\([^)]*\bmocker\b"),
    "pytest-timeout": ("mark.timeout", r"mark\.timeout\b"),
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
    "zmq": "pyzmq",
    "pkg_resources": "setuptools",
    "_pytest": "pytest",
}
# For these packages, an import leaves no doubt.
_WELL_KNOWN = {
    *_PACKAGE_OF_MODULE.values(),
    *("aiohttp", "anyio", "click", "fastapi", "flask", "freezegun", "httpx", "hypothesis"),
    *("jinja2", "jsonschema", "lxml", "matplotlib", "mock", "numpy", "packaging", "pandas"),
    *("parameterized", "psutil", "pydantic", "pytest-asyncio", "pytest-mock", "pytz", "requests"),
    *("responses", "rich", "scipy", "six", "tomli", "tqdm", "typing-extensions"),
}
_MAX_IN_A_SMALL_PROJECT = 5


@dataclass(frozen=True)
class Guess:
    # The packages that are named after the tests' imports, the most imported first.
    packages: list[str]
    # The frameworks that the tests import. Only the user knows which build of one is right.
    frameworks: list[str]

    @property
    def is_beyond_doubt(self) -> bool:
        is_small = len(self.packages) <= _MAX_IN_A_SMALL_PROJECT and not self.frameworks
        return is_small and _WELL_KNOWN.issuperset(self.packages)


def guess_packages(sources: SuiteSources, files: Sequence[str], provided: Collection[str]) -> Guess:
    """The packages that the tests import, except the project's own, Python's and `provided`."""
    local_modules: set[str] = set()
    for file in files:
        local_modules.update(part.removesuffix(".py") for part in file.split("/"))

    guess = Guess(packages=[], frameworks=[])
    for module, _ in sources.imports.most_common():
        name = canonicalize_name(_PACKAGE_OF_MODULE.get(module, module))
        if module in sys.stdlib_module_names or name in _ALWAYS_INSTALLED:
            continue

        if is_framework(name) or name == "paddle":
            guess.frameworks.append(module)
        elif module not in local_modules and name not in provided:
            guess.packages.append(name)
    return guess


def used_plugins(pytest_section: str, sources: SuiteSources) -> set[str]:
    """The pytest plugins whose options, markers or fixtures the project uses."""
    plugins = set()
    for plugin, sign in _SIGNS_IN_SETTINGS.items():
        if re.search(sign, pytest_section, re.MULTILINE):
            plugins.add(plugin)

    for plugin, (word, sign) in _SIGNS_IN_TESTS.items():
        if any(word in text and re.search(sign, text) for text in sources.texts):
            plugins.add(plugin)
    return plugins
