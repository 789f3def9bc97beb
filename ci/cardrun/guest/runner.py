"""The pytest plugin of a job's test process. It makes the process run what its plan says."""

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import startup
from .events import REASON, EventLog
from .plugin import marked_cards, skip_reason
from .protocol import PLAN_OPTION, PlanEntry, ProcessPlan
from .selection import selects

# The message with which a test is to fail instead of running.
_FAILURE = pytest.StashKey[str]()
_RUN: PlanEntry = {"action": "run", "message": "", "reason": None, "marked_cards": None}


def pytest_addoption(parser: pytest.Parser) -> None:
    startup.resume_garbage_collection()
    # It is an option and not a variable, so that a pytest which a test starts is left alone.
    parser.addoption(PLAN_OPTION, help="the plan of this process, written by cardrun")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if startup.coverage_error:
        raise pytest.UsageError(f"coverage could not start: {startup.coverage_error}")

    # pytest-cov would take over the tracer, and judge this one process as if it were the whole.
    early_config.known_args_namespace.cov_source = []
    _let_pytest_follow_links()
    yield


def pytest_configure(config: pytest.Config) -> None:
    plan_file = config.getoption(PLAN_OPTION)
    if not plan_file:
        return

    plan: ProcessPlan = json.loads(Path(plan_file).read_text())
    events = EventLog(config, plan["events_file"])
    config.pluginmanager.register(events)
    config.pluginmanager.register(_PlanFollower(plan, config.rootpath, events))


def _let_pytest_follow_links() -> None:
    """pytest finds a file's module name by comparing paths, and ours are links to installed files.

    Without this, it would take ns/functools/ for the standard library's and skip its doctests.
    """
    pytest_pathlib: Any = sys.modules.get("_pytest.pathlib")
    matches = getattr(pytest_pathlib, "spec_matches_module_path", None)
    if matches is None:
        return

    def matches_link_or_target(spec: object, path: Path) -> bool:
        return bool(matches(spec, path) or matches(spec, path.resolve()))

    pytest_pathlib.spec_matches_module_path = matches_link_or_target


class _PlanFollower:
    def __init__(self, plan: ProcessPlan, root: Path, events: EventLog) -> None:
        self._plan = plan
        self._root = root
        self._events = events
        self._done = set(plan["done"])
        self._ignored = self._done | set(plan["ignore"])

        self._own_paths = set(plan["files"])
        for file in plan["files"]:
            self._own_paths.update(str(folder) for folder in Path(file).parents)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """True ignores a path. None leaves it to pytest and the project's conftest.py."""
        path = os.path.relpath(collection_path, self._root)
        if path in self._ignored or _imports_cardrun(path, collection_path):
            return True

        if self._plan["runs_other_files"] or path in self._own_paths:
            return None
        # pytest 7 reaches the tests of a package through its __init__.py.
        if collection_path.name == "__init__.py":
            return None
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        selected = []
        deselected = []
        for item in items:
            entry = self._entry_for(item)
            if entry["action"] != "other" and self._is_wanted(item):
                self._apply(entry, item)
                selected.append(item)
            else:
                deselected.append(item)

        items[:] = selected
        config.hook.pytest_deselected(items=deselected)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _FAILURE in item.stash:
            pytest.fail(item.stash[_FAILURE], pytrace=False)

    def _is_wanted(self, item: pytest.Item) -> bool:
        if item.nodeid in self._done:
            return False
        only = self._plan["only"]
        return not only or any(selects(selector, item.nodeid) for selector in only)

    def _entry_for(self, item: pytest.Item) -> PlanEntry:
        """The plan's entry for the test, or else for its class or its file."""
        entries = self._plan["files"].get(os.path.relpath(item.path, self._root), {})

        names = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        names.append(getattr(item, "originalname", item.name))
        while names and "::".join(names) not in entries:
            names.pop()

        return entries.get("::".join(names), _RUN)

    def _apply(self, entry: PlanEntry, item: pytest.Item) -> None:
        """Make a test skip or fail, if the plan says so or its markers disagree with the plan."""
        exclude = self._plan["exclude"]
        patterns = [pattern for pattern in exclude if selects(pattern, item.nodeid)]
        for pattern in patterns:
            self._events.write({"event": "excluded", "pattern": pattern})

        if patterns:
            _skip(item, exclude[patterns[0]], "excluded")
        elif entry["action"] == "skip":
            _skip(item, entry["message"], entry["reason"])
        elif entry["action"] == "fail":
            _fail(item, entry["message"], entry["reason"])
        elif disagreement := self._marker_disagreement(item, entry):
            _fail(item, disagreement, "wrong_marker")

    def _marker_disagreement(self, item: pytest.Item, entry: PlanEntry) -> str | None:
        """The host has read the markers without importing the file, so it may have missed one."""
        plan = self._plan
        advice = (
            "only at run time, after the test was routed. Write the marker with literal arguments "
            "on the test, its class or pytestmark."
        )

        cards = marked_cards(item)
        if cards not in (None, entry["marked_cards"], plan["cards"]):
            return f"It was given {plan['cards']} cards, and cards({cards}) showed {advice}"

        reason = skip_reason(item, plan["backend"], plan["marker_names"])
        if reason:
            return f"A marker that keeps it off {plan['backend']} ({reason}) showed {advice}"
        return None


def _skip(item: pytest.Item, message: str, reason: str | None) -> None:
    item.add_marker(pytest.mark.skip(reason=message), append=False)
    item.stash[REASON] = reason


def _fail(item: pytest.Item, message: str, reason: str | None) -> None:
    item.stash[_FAILURE] = message
    item.stash[REASON] = reason


def _imports_cardrun(path: str, file: Path) -> bool:
    """--doctest-modules would import these two files, and the job's environment lacks cardrun."""
    return path in ("noxfile.py", "tasks.py") and b"cardrun" in file.read_bytes()
