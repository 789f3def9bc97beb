"""The pytest plugin of a job's test process. It makes the process run what its plan says."""

import functools
import json
import os
import sys
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from .. import debugger, startup
from ..plugin import marked_cards, marker_argument, skip_reason
from ..protocol import (
    EVENTS_PLUGIN,
    NO_TERMINAL,
    PLAN_OPTION,
    RANKS_FOLDER,
    TERMINAL_VARIABLE,
    WORKDIR_OPTION,
    PlanEntry,
    ProcessPlan,
)
from ..shared.selection import Selectors
from .events import EventLog, stable_id
from .identity import stable_ids
from .metrics import MetricPatterns
from .output_files import redirect_output_files
from .quarantine import QuarantinePlugin
from .ranks import RanksInStep
from .time_limit import RunningTests

# On each test that the process runs: its entry in the plan.
_ENTRY = pytest.StashKey[PlanEntry]()
_RUN: PlanEntry = {"action": "run", "message": "", "reason": None, "marked_cards": None}


def pytest_addoption(parser: pytest.Parser) -> None:
    startup.resume_garbage_collection()
    # It is an option and not a variable, so that a pytest which a test starts is left alone.
    parser.addoption(PLAN_OPTION, help="the plan of this process, written by cardrun")
    parser.addoption(WORKDIR_OPTION, help="the folder in which the tests of this process run")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if startup.coverage_error:
        raise pytest.UsageError(f"coverage could not start: {startup.coverage_error}")

    # pytest-cov would take over the tracer, and judge this one process as if it were the whole.
    early_config.known_args_namespace.cov_source = []
    _let_pytest_follow_links()

    # pytest has started in the copy of the source, from where it prints its paths.
    if workdir := getattr(early_config.known_args_namespace, "cardrun_workdir", None):
        os.chdir(workdir)
        os.environ["PWD"] = workdir
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    """Workers of pytest-xdist would give each rank its tests in another order."""
    if "CARDRUN_RANK" in os.environ and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    plan_file = config.getoption(PLAN_OPTION)
    if not plan_file:
        return

    plan: ProcessPlan = json.loads(Path(plan_file).read_text())
    folder = os.path.dirname(plan["events_file"])
    rank = os.environ["CARDRUN_RANK"] if plan["launcher"] else ""
    events = EventLog(config, plan["events_file"], rank)
    config.pluginmanager.register(events, EVENTS_PLUGIN)
    config.pluginmanager.register(_PlanFollower(plan, config.rootpath, events))
    if plan["running_folder"]:
        config.pluginmanager.register(RunningTests(plan["running_folder"], rank, config, events))
    if plan["metric_patterns"]:
        config.pluginmanager.register(MetricPatterns(plan["metric_patterns"], config))
    if plan["quarantine"]:
        config.pluginmanager.register(QuarantinePlugin(plan["quarantine"], events))

    if rank:
        config.pluginmanager.register(RanksInStep(f"{folder}/{RANKS_FOLDER}", rank, events))
    _prepare_debugger(config, events)
    if not hasattr(config, "workerinput"):
        _use_own_basetemp(config, plan["name"] + rank)
        redirect_output_files(config, folder, rank, events)
    if plan["earlier_ids"]:
        _ignore_earlier_failures(config)

    # A plugin such as syrupy must see that the other files of these folders do not run here.
    if plan["ignore"] or not plan["runs_other_files"]:
        config.option.file_or_dir = list(plan["files"]) or config.option.file_or_dir


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, None, None]:
    # pytest has gone back to the folder in which it started.
    if workdir := session.config.getoption(WORKDIR_OPTION):
        os.chdir(workdir)
    yield


def _prepare_debugger(config: pytest.Config, events: EventLog) -> None:
    if "pdb" in sys.modules or config.pluginmanager.has_plugin("debugging"):
        debugger.connect_pdb()
    if TERMINAL_VARIABLE in os.environ:
        return

    # The host refuses these among the user's arguments, and cannot see them in pytest's settings.
    for option, name in (("--pdb", "usepdb"), ("--trace", "trace")):
        if config.getoption(name, False):
            setattr(config.option, name, False)
            events.write({"event": "warning", "text": NO_TERMINAL.format(what=option)})


def _use_own_basetemp(config: pytest.Config, name: str) -> None:
    """pytest empties the folder of --basetemp, while other processes may be using it."""
    if config.option.basetemp:
        os.makedirs(config.option.basetemp, exist_ok=True)
        config.option.basetemp = os.path.join(config.option.basetemp, name)


def _ignore_earlier_failures(config: pytest.Config) -> None:
    """With these options, pytest would leave out the tests that the first process has passed."""
    config.option.lf = config.option.stepwise = config.option.stepwise_skip = False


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
        self._events = events
        self._exclusions = Selectors(plan["exclude"])
        self._only = Selectors(plan["only"])
        self._relative_path = functools.cache(lambda path: os.path.relpath(path, root))
        self._done = set(plan["done"])
        self._ignored = self._done | set(plan["ignore"])

        self._own_paths = {*plan["files"], *plan["other_files"]}
        for file in list(self._own_paths):
            self._own_paths.update(str(folder) for folder in Path(file).parents)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """True ignores a path. None leaves it to pytest and the project's conftest.py."""
        path = self._relative_path(collection_path)
        if path in self._ignored or _imports_cardrun(path, collection_path):
            return True

        if self._plan["runs_other_files"] or path in self._own_paths:
            return None
        # pytest 7 reaches the tests of a package through its __init__.py.
        if collection_path.name == "__init__.py":
            return None
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """A file that is only searched for tests may well need another backend's libraries."""
        outcome = yield

        if outcome.excinfo is not None:
            return
        report = outcome.get_result()
        if report.failed and self._is_only_searched(collector.nodeid):
            error = report.longreprtext.splitlines()[-1].removeprefix("E").strip()
            text = (
                f"{collector.nodeid} cannot be imported ({error}). Its known tests are skipped "
                "here, but it may have others. If none is to run, mark it with pytestmark."
            )
            self._events.write({"event": "warning", "text": text})
            report.outcome = "passed"
            report.longrepr = None

    def _is_only_searched(self, path: str) -> bool:
        """`path` is that of a file, or of a folder whose conftest.py is imported."""
        below = [file for file in self._plan["files"] if f"{file}/".startswith(f"{path}/")]
        actions = {self._plan["files"][file].get("", _RUN)["action"] for file in below}
        return actions == {"search"}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Other plugins see all tests first, as under plain pytest, and add their markers."""
        self._report_matches(items)
        written_markers = {item: self._backend_skip(item) for item in items}
        yield
        self._report_deselected(written_markers.keys() - set(items))

        selected = []
        deselected = []
        ids = [item.nodeid for item in items]
        # pytest-xdist's main process, which reports the tests, knows only pytest's own ids.
        if not hasattr(config, "workerinput"):
            ids = stable_ids(ids, self._plan["earlier_ids"])

        for item, test_id in zip(items, ids, strict=True):
            if test_id != item.nodeid:
                self._events.rename(item, test_id)

            entry, is_known = self._entry_for(item)
            if entry["action"] != "other" and self._is_wanted(item, test_id):
                written_skip = written_markers.get(item) if is_known else None
                self._apply(self._checked(entry, item, written_skip), item)
                selected.append(item)
            else:
                deselected.append(item)

        items[:] = selected
        config.hook.pytest_deselected(items=deselected)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        entry = item.stash.get(_ENTRY, _RUN)
        if entry["action"] == "skip":
            return

        # A hook may add a marker at any time before the test starts, so this check comes last.
        cards = marked_cards(item)
        given = self._plan["cards"]
        if entry["action"] != "fail" and cards not in (None, entry["marked_cards"], given):
            entry = _wrong_marker(f"It was given {given} cards, and cards({cards})")

        given_gib = self._plan["memory_gib"]
        gib = marker_argument(item, "memory") if given_gib else None
        if given_gib and isinstance(gib, int | float) and gib > given_gib:
            entry = _wrong_marker(f"It was given {given_gib:g} GiB, and memory({gib})")

        launcher = marker_argument(item, "launcher")
        if entry["action"] != "fail" and launcher not in (None, self._plan["launcher"]):
            entry = _wrong_marker(f"The marker launcher({launcher!r})")

        nodes = marker_argument(item, "nodes")
        if entry["action"] != "fail" and nodes not in (None, self._plan["nodes"]):
            entry = _wrong_marker(f"The marker nodes({nodes!r})")

        if entry["action"] == "fail":
            self._events.give_reason(item, entry["reason"])
            pytest.fail(entry["message"], pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """In another order, a test that fails after its neighbour could pass."""
        if self._plan["earlier_ids"]:
            places = {test_id: place for place, test_id in enumerate(self._plan["earlier_ids"])}
            session.items.sort(key=lambda item: places.get(stable_id(item), len(places)))

    def pytest_runtest_logfinish(self) -> None:
        debugger.give_back_terminal()

    def _report_matches(self, items: list[pytest.Item]) -> None:
        if not self._plan["exclude"] and not self._plan["only"]:
            return

        exclusions = set()
        selectors = set()
        for item in items:
            exclusions.update(self._exclusions.matching(item.nodeid))
            selectors.update(self._only.matching(item.nodeid))

        self._events.write(
            {"event": "matched", "exclusions": sorted(exclusions), "selectors": sorted(selectors)}
        )

    def _report_deselected(self, items: Iterable[pytest.Item]) -> None:
        ids = [item.nodeid for item in items if self._entry_for(item)[0]["action"] != "other"]
        if ids:
            self._events.write({"event": "deselected", "ids": sorted(ids)})

    def _is_wanted(self, item: pytest.Item, test_id: str) -> bool:
        if test_id in self._done:
            return False
        return not self._plan["only"] or bool(self._only.matching(item.nodeid))

    def _entry_for(self, item: pytest.Item) -> tuple[PlanEntry, bool]:
        """The plan's entry for the test, and True. Else that of its class or file, and False."""
        entries = self._plan["files"].get(self._relative_path(item.path), {})

        names = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        names.append(getattr(item, "originalname", item.name))
        is_known = "::".join(names) in entries
        if not is_known:
            names[-1] = _name_before_expansion(item, names[-1])
        while names and "::".join(names) not in entries:
            names.pop()

        return entries.get("::".join(names), _RUN), is_known

    def _checked(self, entry: PlanEntry, item: pytest.Item, written_skip: str | None) -> PlanEntry:
        """The host has read the markers without importing the file, so it may have erred.

        `written_skip` is the reason of a marker that the host should have seen.
        """
        exclusions = self._exclusions.matching(item.nodeid)
        if exclusions:
            return _skip_entry(self._plan["exclude"][exclusions[0]], "excluded")

        skip = self._backend_skip(item)
        if entry["reason"] == "other_backend" and not skip:
            return {**_RUN, "marked_cards": entry["marked_cards"]}
        if entry["action"] in ("skip", "fail") or not skip:
            return entry
        if written_skip:
            return _wrong_marker(f"A marker that keeps it off {self._plan['backend']} ({skip})")
        return _skip_entry(skip, "other_backend")

    def _backend_skip(self, item: pytest.Item) -> str | None:
        return skip_reason(item, self._plan["backend"], self._plan["marker_names"])

    def _apply(self, entry: PlanEntry, item: pytest.Item) -> None:
        item.stash[_ENTRY] = entry
        if entry["action"] == "skip":
            item.add_marker(pytest.mark.skip(reason=entry["message"]), append=False)
            self._events.give_reason(item, entry["reason"])


def _name_before_expansion(item: pytest.Item, name: str) -> str:
    """A decorator such as `parameterized.expand` turns test_a into test_a_0, test_a_1 and so on."""
    wrapped = getattr(getattr(item, "function", None), "__wrapped__", None)
    original = getattr(wrapped, "__name__", name)
    return original if name.startswith(f"{original}_") else name


def _skip_entry(message: str, reason: str) -> PlanEntry:
    return {"action": "skip", "message": message, "reason": reason, "marked_cards": None}


def _wrong_marker(what: str) -> PlanEntry:
    message = (
        f"{what} showed only at run time, after the test was routed. Write the marker with literal "
        "arguments on the test, its class or pytestmark."
    )
    return {"action": "fail", "message": message, "reason": "wrong_marker", "marked_cards": None}


def _imports_cardrun(path: str, file: Path) -> bool:
    """--doctest-modules would import these two files, and the job's environment lacks cardrun."""
    return path in ("noxfile.py", "tasks.py") and b"cardrun" in file.read_bytes()
