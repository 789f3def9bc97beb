"""Finding the pytest plugins that a project uses, for one that has no list of them."""

import re

from cardrun.commands.init.imports import SuiteSources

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
