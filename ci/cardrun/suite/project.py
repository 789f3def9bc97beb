"""Routing all tests of a project's folder, and what looks wrong with the outcome."""

import os
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.files import is_within
from cardrun.base.text import suggest
from cardrun.hardware.vendors import VENDORS
from cardrun.model.jobs import JobKind, Pipeline
from cardrun.suite.discovery import read_pytest_settings
from cardrun.suite.routing import Piece, route
from cardrun.suite.selection import may_select


def route_project(pipeline: Pipeline, root: Path, files: Sequence[str]) -> list[Piece]:
    """All tests of one backend, among the project's files under `root`."""
    modules = []
    for file in sorted([*files, *_files_behind_links(root, files)]):
        if file.endswith(".py") and os.path.isfile(root / file):
            modules.append(file)

    pytest_settings = {}
    for job in pipeline.jobs:
        if job.kind is not JobKind.BUILD:
            pytest_settings[job.name] = read_pytest_settings(root, job.paths)

    return route(pipeline, modules, lambda file: (root / file).read_bytes(), pytest_settings)


def routing_warnings(
    pipeline: Pipeline, pieces: Sequence[Piece], backend_names: Sequence[str]
) -> list[str]:
    """Name the exclusions that match no test, and the markers that name no backend."""
    warnings = []

    patterns = {pattern for job in pipeline.jobs_with_tests for pattern in job.settings.exclude}
    for pattern in sorted(patterns):
        if not any(may_select(pattern, piece) for piece in pieces):
            warnings.append(unmatched_exclusion_warning(pattern))

    known = {*VENDORS, *backend_names}
    misspelt: set[tuple[str, str]] = set()
    for piece in pieces:
        for marks in piece.outline.tests.values():
            misspelt.update((piece.file, name) for name in marks.named_backends - known)
    for file, name in sorted(misspelt):
        hint = suggest(name, known)
        warnings.append(f"A marker in {file} names the unknown backend '{name}'. {hint}")

    return warnings


def unmatched_exclusion_warning(pattern: str) -> str:
    return f"The exclusion '{pattern}' matches no test."


def _files_behind_links(root: Path, files: Sequence[str]) -> list[str]:
    """pytest follows a link to a folder, as when two backends share their cases."""
    linked = []
    for link in files:
        if not os.path.isdir(root / link):
            continue

        target = os.path.relpath((root / link).resolve(), root.resolve())
        if not is_within(link, target):  # A link to a folder above itself would never end.
            linked += [
                link + file.removeprefix(target) for file in files if is_within(file, target)
            ]
    return linked
