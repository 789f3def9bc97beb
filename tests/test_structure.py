"""The rules on imports that import-linter cannot state. The others are in pyproject.toml."""

import subprocess
import sys

import grimp
import pytest


def imported_by(package):
    graph = grimp.build_graph("cardrun", include_external_packages=True, cache_dir=None)
    modules = {package} | graph.find_descendants(package)
    imported = set()
    for module in modules:
        imported |= graph.find_modules_directly_imported_by(module)
    return imported - modules


def test_the_guest_needs_only_pytest_and_coverage():
    assert imported_by("cardrun.guest") - sys.stdlib_module_names == {"pytest", "coverage"}


@pytest.mark.parametrize("module", ["cardrun.sessions", "cardrun.tasks"])
def test_listing_sessions_or_tasks_loads_no_slow_library(module):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert module in loaded
    assert {"coverage", "jinja2", "requests", "rich", "boto3", "pytest"}.isdisjoint(loaded)
