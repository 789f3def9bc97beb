"""The text of a project's first cardrun.toml, from its files and from this host's cards."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.files import is_within
from cardrun.base.text import first_few, plural
from cardrun.base.tools import ToolNotFound
from cardrun.commands.init import proposals
from cardrun.commands.init.imports import SuiteSources
from cardrun.commands.init.needs import find_needs, read_pytest_sections
from cardrun.commands.init.packages import find_packages
from cardrun.commands.init.proposals import as_toml
from cardrun.commands.init.survey import FOREIGN_FOLDER, Survey, survey
from cardrun.config.host import Host
from cardrun.config.load import DEFAULT_BACKEND
from cardrun.config.origin import own_origin
from cardrun.config.schema import BackendSettings, WorkflowSettings
from cardrun.hardware.cards import Tools
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS
from cardrun.source.git import Git
from cardrun.suite.discover.discovery import PytestSettings, read_pytest_settings
from cardrun.suite.discover.outline_cache import cached_outlines

# This matches the first part of a path that has a placeholder, and all that follows it.
_FROM_FIRST_PLACEHOLDER = re.compile(r"/?[^/]*\{.*")
_DOCTEST_OPTION = re.compile(r"--doctest-(modules|glob)")
_BACKEND_OF_KERNELS = {".xpu": "xpu", ".cu": "cuda", ".hip": "rocm"}
_SIMULATED_CARDS = 8
_USUAL_MAIN_BRANCHES = ("main", "master", "develop")


def settings_text(
    root: Path, files: Sequence[str], git: Git | None, host: Host, console: Console
) -> str:
    files = [file for file in files if os.path.isfile(f"{root}/{file}")]
    main, others = find_packages(root, files)
    pytest_settings = read_pytest_settings(root, [])
    has_doctests = _DOCTEST_OPTION.search(read_pytest_sections(root)) is not None

    with cached_outlines(root, host.cache_dir, root) as outlines:
        show_progress = console.slow_progress("Reading test files")
        tests = survey(files, pytest_settings, outlines, show_progress, has_doctests=has_doctests)

    test_files = _files_that_pytest_imports(files, tests, pytest_settings)
    sources = SuiteSources(root, test_files)
    needs = find_needs(root, main, files, sources)
    further = [package for package in others if proposals.is_needed(package, main, sources)]

    unit = tests.unit
    if not (tests.unit or tests.cases or tests.bench):
        console.warn("No tests were found. Put them in tests/, or correct 'unit' in cardrun.toml.")
        unit = ["tests"]

    # A setting that is None or empty here keeps its default, and is not written.
    top_level = {
        "build-dir": None if main.folder == "." else main.folder,
        "unit": unit,
        "cases": tests.cases,
        "case-cards": 1 if tests.has_unmarked_cases else None,
        "bench": tests.bench,
        "extras": needs.extras,
        "requirements": needs.requirements,
    }
    lines = [f"{key} = {as_toml(value)}" for key, value in top_level.items() if value]
    if tests.left_out:
        lines.append(f"# No job runs the other test files in {first_few(tests.left_out)}.")
    if origin := own_origin():
        lines.append(f"install = {as_toml(origin)}  # how workflows get cardrun")
    framework = proposals.find_framework([main, *further], sources, host.environ)
    lines += proposals.build_lines(root, main, framework)
    lines += proposals.no_rebuild_lines(files, main, others)
    lines += proposals.dependency_lines(needs.dependencies)
    lines += proposals.vendor_python_lines(framework, console)
    lines += proposals.router_lines(tests.card_signs, console)
    lines += proposals.wheel_lines(others, further)

    tools = Tools(host.environ, root, BackendSettings().probe_timeout)
    backends = _choose_backends(tests, files, tools, console)
    for backend, real_cards in backends.items():
        lines += _backend_lines(backend, real_cards, tests, needs.backend_requirements.get(backend))
    for backend, file in needs.backend_requirements.items():
        if backend not in backends:
            lines += ["", f"# [backends.{backend}]", f"# requirements = {as_toml([file])}"]

    branch = _find_main_branch(git) if git else None
    if branch and branch not in WorkflowSettings().branches:
        lines += ["", "[workflow]", f"branches = {as_toml([branch])}"]

    return "\n".join(lines) + "\n"


def _files_that_pytest_imports(
    files: Sequence[str], tests: Survey, pytest_settings: PytestSettings
) -> list[str]:
    patterns = [*tests.unit, *tests.cases, *tests.bench]
    folders = [_FROM_FIRST_PLACEHOLDER.sub("", pattern) or "." for pattern in patterns]

    imported = []
    for file in files:
        if not pytest_settings.is_test_file(file) and os.path.basename(file) != "conftest.py":
            continue
        if file == "conftest.py" or any(is_within(file, folder) for folder in folders):
            imported.append(file)
    return imported


def _choose_backends(
    tests: Survey, files: Sequence[str], tools: Tools, console: Console
) -> dict[str, int]:
    """Each vendor whose cards, cases or kernels are here, and then cpu, with this host's cards."""
    cards = {}
    for vendor in _first_vendor_of_each_maker():
        if count := _count_cards(vendor, tools, console):
            console.say(f"This host has {plural(count, f'{vendor.name} card')}.")
            cards[vendor.name] = count

    suffixes = {os.path.splitext(file)[1] for file in files if not FOREIGN_FOLDER.match(file)}
    of_kernels = [name for suffix, name in _BACKEND_OF_KERNELS.items() if suffix in suffixes]
    wanted = tests.backends or ([] if cards else [*tests.vendors, *of_kernels][:1])
    return {name: cards.get(name, 0) for name in (*cards, *wanted, DEFAULT_BACKEND)}


def _first_vendor_of_each_maker() -> list[Vendor]:
    """Vendors with the same maker, such as rocm and migraphx, have the same cards."""
    by_maker: dict[str, Vendor] = {}
    for vendor in VENDORS.values():
        by_maker.setdefault(vendor.maker, vendor)
    return list(by_maker.values())


def _count_cards(vendor: Vendor, tools: Tools, console: Console) -> int:
    if not vendor.probe:
        return 0

    try:
        return len([card for card in vendor.probe(tools) if not card.fault])
    except ToolNotFound:
        return 0
    except Unavailable as error:
        console.warn(f"The backend {vendor.name} is left out. {error}")
        return 0


def _backend_lines(
    backend: str, real_cards: int, tests: Survey, requirements: str | None
) -> list[str]:
    lines = ["", f"[backends.{backend}]"]
    if requirements:
        lines.append(f"requirements = {as_toml([requirements])}")
    max_cards = real_cards or max(tests.card_counts, default=1)
    if VENDORS[backend].has_cards and not real_cards:
        count = max(max_cards, _SIMULATED_CARDS)
        lines.append(
            f"simulate = {count}  # this host has no such cards; remove this for real ones"
        )
    if not tests.cases:
        return lines

    all_cases_are_per_backend = all("{backend}" in pattern for pattern in tests.cases)
    if all_cases_are_per_backend and backend not in tests.backends:
        lines += ["", f"[jobs.{backend}_1card]"]
        lines.append(f"cases = []  # {backend} has no folder of cases yet")
        return lines

    card_counts = [count for count in tests.card_counts if count <= max_cards] or [max_cards]
    # Cases of all sizes can share the largest job, but each {cards} folder needs a job of its own.
    if not any("{cards}" in pattern for pattern in tests.cases):
        card_counts = card_counts[-1:]
    lines.append(f"cards = {card_counts}")
    return lines


def _find_main_branch(git: Git) -> str | None:
    if remote_head := git.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")

    for branch in _USUAL_MAIN_BRANCHES:
        if git.ask("rev-parse", "--verify", f"refs/heads/{branch}"):
            return branch
    return None
