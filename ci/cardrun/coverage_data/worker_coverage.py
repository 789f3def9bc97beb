"""The Coverage object with which a worker process analyses files and writes reports.

Each worker loads its own. One that was loaded before a fork would erase its data file.
"""

import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from coverage import Coverage

from cardrun.coverage_data.project import Project

_coverage: Any = None


def private_api() -> ModuleType | None:
    """The module `internals`, if it can be used with the installed coverage.py."""
    try:
        from cardrun.coverage_data import internals
    except ImportError:
        return None
    return internals if internals.is_usable() else None


def load_coverage(project: Project, data_file: Path, cache: Mapping[str, object]) -> None:
    """Prepare this worker. `cache` holds the analyses of files that need not be parsed again."""
    global _coverage

    os.chdir(project.folder)
    sys.path.append(str(project.folder))  # A plugin may be a file of the project.
    warnings.simplefilter("ignore")

    internals = private_api()
    if internals:
        _coverage = internals.CachingCoverage(data_file, cache)
    else:
        _coverage = Coverage(data_file=data_file)

    _coverage.set_option("run:plugins", project.config.plugins)
    _coverage.set_option("run:relative_files", True)
    _coverage.load()

    # cardrun has already mapped the paths and chosen the files.
    for option in ("run:source", "report:include", "report:omit"):
        _coverage.set_option(option, [])
    _coverage.set_option("paths", {})

    contexts = _coverage.get_option("report:contexts")
    _coverage.get_data().set_query_contexts(contexts)


def current_coverage() -> Any:
    return _coverage
