"""Routing all tests of a project's folder, and what looks wrong with the outcome."""

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from cardrun.base.console import ShowProgress
from cardrun.base.files import is_within
from cardrun.base.text import suggest
from cardrun.hardware.vendors import VENDORS
from cardrun.model.jobs import JobKind, Pipeline
from cardrun.suite.discover.discovery import pytest_settings_of
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.ownership import find_owners
from cardrun.suite.route.router import Router
from cardrun.suite.route.routing import Piece, Routing
from cardrun.suite.route.selection import PieceSelectors


def route_project(
    pipeline: Pipeline,
    outlines: Outlines,
    files: Sequence[str],
    router_file: str | None = None,
    show_progress: ShowProgress = lambda done, total: None,
    links: Collection[str] | None = None,
) -> list[Piece]:
    """All tests of one backend, among the project's files under the root of `outlines`.

    `links` are those of the files that are links, if that is known.
    """
    root = outlines.root
    linked = _files_behind_links(root, files, files if links is None else links)
    modules = [file for file in [*files, *linked] if file.endswith(".py")]

    pytest_settings = {}
    for job in pipeline.jobs:
        if job.kind is not JobKind.BUILD:
            pytest_settings[job.name] = pytest_settings_of(job, root)

    pieces = []
    # What a router prints must not get into the JSON of `matrix`.
    with redirect_stdout(sys.stderr), _working_in(root):
        router = Router(root, router_file, pipeline.suites) if router_file else None
        routing = Routing(pipeline, router)

        for done, file in enumerate(sorted(modules)):
            show_progress(done, len(modules))
            for owners in find_owners(pipeline, file, pytest_settings):
                if os.path.isfile(f"{root}/{file}"):
                    outline = outlines.read(file, owners.pytest_settings)
                    pieces += routing.pieces_of(file, outline, owners)
    return pieces


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """A router may open `test.file`, and must get the job's own source and not the checkout."""
    previous = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def routing_warnings(
    pipeline: Pipeline, pieces: Sequence[Piece], files: Sequence[str], backend_names: Sequence[str]
) -> list[str]:
    """Name the paths and exclusions that match no test, and the markers that name no backend."""
    warnings = []

    for path in sorted({path for job in pipeline.jobs_with_tests for path in job.path_patterns}):
        if has_wildcard(path):
            warnings.append(wildcard_message(path))

    patterns = {pattern for job in pipeline.jobs_with_tests for pattern in job.settings.exclude}
    if patterns:
        exclusions = PieceSelectors(sorted(patterns))
        for piece in pieces:
            patterns -= exclusions.possibly_matching(piece)

        # An exclusion may also stand for files that no job takes, to say why they do not run.
        routed = {piece.file for piece in pieces}
        for file in set(files) - routed:
            patterns -= {match for match in exclusions.matching_file(file) if "::" not in match}
    warnings += [unmatched_warning(pattern, "exclude") for pattern in sorted(patterns)]

    warnings += _quarantine_warnings(pipeline, pieces)

    known = {*VENDORS, *backend_names}
    misspelt: set[tuple[str, str]] = set()
    for piece in pieces:
        for marks in set(piece.outline.tests.values()):
            misspelt.update((piece.file, name) for name in marks.named_backends - known)
    for file, name in sorted(misspelt):
        hint = suggest(name, known)
        warnings.append(f"A marker in {file} names the unknown backend '{name}'. {hint}")

    return warnings


def _quarantine_warnings(pipeline: Pipeline, pieces: Sequence[Piece]) -> list[str]:
    patterns = set()
    for job in pipeline.jobs_with_tests:
        # A command's tests are known only once it has run.
        commands = job.settings.commands
        patterns |= {key for key in job.settings.quarantine if key.split("::")[0] not in commands}
    if not patterns:
        return []

    selectors = PieceSelectors(sorted(patterns))
    for piece in pieces:
        patterns -= selectors.possibly_matching(piece)
    return [unmatched_warning(pattern, "quarantine") for pattern in sorted(patterns)]


def has_wildcard(path: str) -> bool:
    return "*" in path or "?" in path


def wildcard_message(path: str) -> str:
    return (
        f"The path {path} matches no test, since paths in the settings take no wildcards. Name the "
        "folders; pytest's python_files chooses the files in them."
    )


def unmatched_warning(key: str, setting: str) -> str:
    return f"'{key}' in '{setting}' matches no test."


def _files_behind_links(root: Path, files: Sequence[str], links: Collection[str]) -> list[str]:
    """pytest follows a link to a folder, as when two backends share their cases."""
    linked = []
    for link in links:
        if not os.path.isdir(f"{root}/{link}"):
            continue

        target = os.path.relpath((root / link).resolve(), root.resolve())
        if not is_within(link, target):  # A link to a folder above itself would never end.
            linked += [
                link + file.removeprefix(target) for file in files if is_within(file, target)
            ]
    return linked
