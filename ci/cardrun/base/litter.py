"""Litter: what Python, tools and editors leave in a project, and no package or test needs."""

import re

# The files and folders in which tools keep their own state.
TOOL_NAMES = frozenset(
    {
        *(".git", ".cardrun", ".nox", ".tox", ".coverage", "__pycache__"),
        *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".benchmarks", ".venv"),
    }
)
# The last is an extension that was built in place.
_LITTER_FILE = re.compile(r"(\.(pyc|o|log|sw[op]|DS_Store)|~|\.cpython-[^/]+\.so)$")


def is_litter(file: str) -> bool:
    return not TOOL_NAMES.isdisjoint(file.split("/")) or _LITTER_FILE.search(file) is not None
