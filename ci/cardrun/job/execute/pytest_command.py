"""The command line of a pytest process, and the plan that the guest follows in it."""

import json
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.files import is_within, make_empty, parent_folders
from cardrun.guest.protocol import PACKAGE, PLAN_OPTION, WORKDIR_OPTION, PlanEntry, ProcessPlan
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job, JobKind
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.outcome.retries import BatchResults
from cardrun.suite.route.routing import Decision
from cardrun.suite.schedule.batches import Batch

EVENTS_FILE = "events"
RUNNING_FOLDER = "running"
WORKDIR = "workdir"


@dataclass(frozen=True)
class PytestCommand:
    job: Job
    plan: Plan
    arguments: PytestArguments
    # The job's copy of the source.
    copy: Path

    def prepare(self, batch: Batch, cards: int, earlier: BatchResults, folder: Path) -> list[str]:
        """Write the process's files into `folder`, and return Python's arguments for it."""
        process_plan = self._process_plan(batch, cards, earlier, folder)
        plan_file = folder / "plan.json"
        plan_file.write_text(json.dumps(process_plan))

        # With no path at all, pytest would fall back on the project's own.
        paths = self._paths(process_plan) or [str(make_empty(folder / "nothing"))]
        if self.job.settings.own_workdir:
            paths = [str(self.copy / path) for path in paths]
            paths.append(f"{WORKDIR_OPTION}={folder / WORKDIR}")

        return [
            "-m",
            "pytest",
            *self._config_options(batch, folder),
            *self._plugin_options(),
            f"{PLAN_OPTION}={plan_file}",
            *self._job_options(),
            *paths,
            *self.job.settings.pytest_args,
            *self.arguments.options,
        ]

    def _process_plan(
        self, batch: Batch, cards: int, earlier: BatchResults, folder: Path
    ) -> ProcessPlan:
        files = {}
        for piece in batch.pieces:
            files[piece.file] = {
                name: _entry(decision) for name, decision in piece.decisions.items()
            }

        ignore = []
        if batch.runs_other_files:
            ignore = [path for path in self.plan.assigned_paths if path not in files]

        return {
            "name": f"{self.job.name}-{folder.name}",
            "backend": self.job.backend.name,
            "marker_names": sorted(self.job.backend.marker_names),
            "cards": cards,
            "memory_gib": batch.demand.memory_gib,
            "launcher": batch.demand.launcher,
            "nodes": batch.demand.nodes,
            "files": files,
            "runs_other_files": batch.runs_other_files,
            "ignore": ignore,
            "other_files": list(batch.other_files),
            "only": self.arguments.selectors,
            "exclude": dict(self.job.settings.exclude),
            # pytest opens no debugger for an excused failure.
            "quarantine": [] if self.arguments.debugger_option else [*self.job.settings.quarantine],
            "metric_patterns": self.job.metric_patterns,
            "done": sorted(earlier.done),
            "earlier_ids": earlier.first_collected or [],
            "running_folder": str(folder / RUNNING_FOLDER)
            if self.job.settings.test_timeout
            else "",
            "events_file": str(folder / EVENTS_FILE),
        }

    def _paths(self, process_plan: ProcessPlan) -> list[str]:
        """pytest gets folders, since it collects a named file even if conftest.py ignores it."""
        left_out = {*process_plan["done"], *process_plan["ignore"]}

        paths = []
        for path in self.plan.paths:
            if path in left_out:
                continue

            files = (*process_plan["files"], *process_plan["other_files"])
            holds_own_file = any(is_within(file, path) for file in files)
            if holds_own_file or process_plan["runs_other_files"]:
                paths.append(path)

        if self.job.shared_paths:
            # They may lie in each other, and pytest 7 would then collect a file twice.
            return [path for path in paths if set(paths).isdisjoint(_folders_above(path))]
        return paths

    def _config_options(self, batch: Batch, folder: Path) -> list[str]:
        """Keep pytest from looking above the copy, where it would find the checkout's files."""
        settings = batch.pieces[0].pytest_settings if batch.pieces else self.plan.pytest_settings
        if settings.config_file:
            config_file = self.copy / settings.config_file
            conftest_limit = config_file.parent
        else:
            config_file = folder / "pytest.ini"
            config_file.touch()
            conftest_limit = self.copy

        return ["-c", str(config_file), f"--rootdir={self.copy}", f"--confcutdir={conftest_limit}"]

    def _plugin_options(self) -> list[str]:
        # An environment that has cardrun itself would load the markers and fixtures twice.
        return ["-p", "no:cardrun", "-p", f"{PACKAGE}.plugin", "-p", f"{PACKAGE}.testing.runner"]

    def _job_options(self) -> list[str]:
        options = ["--continue-on-collection-errors"]
        if self.job.settings.fail_fast:
            options.append("--exitfirst")

        if self.job.kind is JobKind.BENCH:
            options += ["-p", f"{PACKAGE}.testing.timing"]
        elif self.job.runs_benchmarks:
            options.append("--benchmark-disable")
        return options


def _folders_above(path: str) -> set[str]:
    return set(parent_folders(path)) - {path}


def _entry(decision: Decision) -> PlanEntry:
    return {
        "action": decision.action,
        "message": decision.message,
        "reason": decision.reason,
        "marked_cards": decision.marked_cards,
    }
