"""The Coverage object with which a worker process analyses files and writes reports.

Each worker loads its own. One that was loaded before a fork would erase its data file.
"""

import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from coverage import Coverage

from cardrun.coverage_data import recorded_plugin
from cardrun.coverage_data.project import Project
from cardrun.model.manifests import TracedFile

_coverage: Any = None


@dataclass(frozen=True)
class MergedData:
    """What the workers read."""

    file: Path
    # The files that the data file gives to `recorded_plugin`, with what it is to say about them.
    traced: Mapping[str, TracedFile]


def private_api() -> ModuleType | None:
    """The module `internals`, if it can be used with the installed coverage.py."""
    try:
        from cardrun.coverage_data import internals
    except ImportError:
        return None
    return internals if internals.is_usable() else None


def load_coverage(project: Project, data: MergedData, cache: Mapping[str, object]) -> None:
    """Prepare this worker. `cache` holds the analyses of files that need not be parsed again."""
    global _coverage

    os.chdir(project.folder)
    sys.path.append(str(project.folder))  # A plugin may be a file of the project.
    warnings.simplefilter("ignore")

    config_file = project.config.file or True
    internals = private_api()
    if internals:
        internals.prepare_process()
        _coverage = internals.CachingCoverage(data.file, config_file, cache)
    else:
        _coverage = Coverage(data_file=data.file, config_file=config_file)

    _coverage.set_option("run:plugins", [*project.config.plugins, recorded_plugin.__name__])
    _coverage.set_option(f"{recorded_plugin.__name__}:files", data.traced)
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
