"""A unit, case or benchmark job, step by step from its source to its bundle."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError, NoTests, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import first_few
from cardrun.base.tree import Snapshot
from cardrun.bench.comparison import check_gate_can_apply
from cardrun.config.schema import KUBERNETES
from cardrun.envs.bytecode import compile_new_modules
from cardrun.guest.protocol import NO_TERMINAL
from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.job.execute.execution import Execution
from cardrun.job.execute.held_cards import HeldCards
from cardrun.job.execute.memory import NO_SHARING_UNDER_XDIST, memory_watcher
from cardrun.job.execute.reruns import may_rerun
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.finish.accounting import check_selectors, whole_run_warnings
from cardrun.job.finish.disk import as_unavailable
from cardrun.job.finish.publish import Publisher
from cardrun.job.finish.updates import report_updates
from cardrun.job.finish.verdict import why_failed
from cardrun.job.gates import Gates, open_gates
from cardrun.job.logs.workdir import keeping_shared_logs
from cardrun.job.measure import Measured, ask_plugins
from cardrun.job.options import (
    desk_command,
    narrow_to_last_failed,
    read_pytest_arguments,
)
from cardrun.job.passes.preparing import make_recorder, what_to_watch
from cardrun.job.passes.reuse import Restored, restore
from cardrun.job.passes.source import Source
from cardrun.job.prepare.after import check_earlier_jobs
from cardrun.job.prepare.cards import check_cards
from cardrun.job.prepare.durations import JobDurations
from cardrun.job.prepare.first import with_likely_failures_first
from cardrun.job.prepare.install import Installation
from cardrun.job.prepare.narrowing import cards_needed, narrow_by_collection, needs_collection
from cardrun.job.prepare.plan import Plan, plan_job
from cardrun.job.prepare.routes import route_source
from cardrun.job.prepare.workspace import Workspace, open_workspace
from cardrun.job.reached import Reached
from cardrun.job.source_copy import CopyWatcher, take_snapshot
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.results import WAIT_STEP, Outcome, shard_name
from cardrun.process.cancel import deferred
from cardrun.process.run import Shell
from cardrun.process.terminal import has_terminal, terminal_server
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.stage.steps import Steps
from cardrun.store.records import Records
from cardrun.suite.arguments import PytestArguments, option_values, split_options
from cardrun.suite.cov_options import check_rcfile


def run_job(context: Context, pipeline: Pipeline, job: Job, options: Options) -> None:
    """Run a test job. Whatever goes wrong, it leaves its results and publishes its bundle."""
    environ = context.host.environ
    with open_workspace(context, pipeline, job, options) as workspace:
        arguments = read_pytest_arguments(job, options, context.settings, environ)
        if options.last_failed:
            last_result = context.state.last_result(shard_name(job.name, options.shard))
            arguments = narrow_to_last_failed(arguments, last_result, context.console)
        rerun = desk_command(job, options, context.settings, environ)
        workspace = replace(workspace, is_narrowed=arguments.may_narrow)

        if job.nodes > 1:
            from cardrun.job.nodes.client import run_on_nodes

            run_on_nodes(workspace, arguments, _start_of(workspace, arguments, rerun))
            return

        publisher, reached, error = run_here(workspace, arguments, rerun)
        with deferred():
            publisher.finish(reached, error)


def run_here(
    workspace: Workspace, arguments: PytestArguments, rerun: list[str]
) -> tuple[Publisher, Reached, BaseException | None]:
    """Also return what has ended the job early, if anything has."""
    context = workspace.context
    start = _start_of(workspace, arguments, rerun)
    steps = Steps(context.console)
    job_run = _JobRun(context, workspace.job, workspace.options, arguments, workspace, steps)
    reached, error = job_run.run(start)
    if error is None and (reason := job_run.why_start_again(reached)):
        context.console.say(f"The job starts again, and reuses nothing. {reason}")
        job_run = job_run.second_round(reason)
        reached, error = job_run.run(replace(start, earlier_card_seconds=reached.card_seconds))
    return job_run.publisher, reached, error


def _start_of(workspace: Workspace, arguments: PytestArguments, rerun: list[str]) -> Reached:
    return Reached(
        job=workspace.job,
        ci=workspace.context.ci,
        folder=workspace.logs.parent,
        is_narrowed=arguments.may_narrow,
        rerun=rerun,
        started=time.time(),
        shard=workspace.options.shard,
        peers=workspace.peers,
    )


@dataclass(frozen=True)
class _JobRun:
    context: Context
    job: Job
    options: Options
    arguments: PytestArguments
    workspace: Workspace
    steps: Steps
    # Why the job has started again, if it has.
    restart_reason: str | None = None

    @property
    def findings(self) -> Findings:
        return self.workspace.findings

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.context, self.options, self.findings, self.steps)

    def run(self, start: Reached) -> tuple[Reached, BaseException | None]:
        """Go as far as possible. Also return what has ended the job early, if anything has."""
        self.publisher.begin(start)

        reached = start
        try:
            for further in self._take_steps(start):
                reached = further
        except (CardrunError, Cancelled) as error:
            return reached, error
        except Exception as error:
            return reached, as_unavailable(error, start.folder)
        return reached, None

    def why_start_again(self, reached: Reached) -> str | None:
        # A second round must not get the chance to hide a failure of the first.
        if reached.is_partial(self.findings) or why_failed(reached, self.findings):
            return None
        return reached.restored.why_start_again(self.findings) if reached.restored else None

    def second_round(self, reason: str) -> "_JobRun":
        findings = Findings()
        if flaky := [test.id for test in self.findings.tests if test.outcome is Outcome.FLAKY]:
            findings.note(f"Flaky before the job started again: {first_few(flaky)}.")
        workspace = replace(self.workspace, findings=findings)
        return replace(self, workspace=workspace, restart_reason=reason)

    def _take_steps(self, reached: Reached) -> Iterator[Reached]:
        """Yield how far the job has come, whenever a step has returned something."""
        context, job, workspace = self.context, self.job, self.workspace

        with self.steps.step("source"):
            tree = workspace.copy_source()
            yield (reached := replace(reached, tree=tree))
            self.publisher.mark_unfinished(reached)
            plan, source = self._plan(tree, reached)
            yield (reached := replace(reached, shard=plan.shard))
            self._check_cards(plan)
        if not plan.batches:
            self._check_all_has_run(plan, reached)
            return

        installation, shell = workspace.build_and_install(tree, plan.pytest_settings, self.steps)
        self.findings.note(*installation.warnings)
        yield (reached := replace(reached, installation=installation))
        files_before = take_snapshot(tree.folder)

        if needs_collection(job, self.arguments):
            with (
                self.steps.step("collect"),
                workspace.starter(installation, shell, plan, self.arguments) as starter,
            ):
                plan = narrow_by_collection(starter)

        restored = Restored()
        if source:
            with self.steps.step("reuse"):
                restored = self._restore(tree, source, plan, installation, shell, files_before)
            plan = replace(plan, batches=restored.batches_left)
        measured = Measured(
            self._work / "data", installation, tree, restored.coverage, restored.traced
        )
        reached = replace(reached, restored=restored)
        if job.is_measured and restored.origins:
            reached = replace(reached, measured=measured)
        yield reached
        if not plan.batches:
            self._check_all_has_run(plan, reached)
            return

        count = cards_needed(job, plan.batches, self.arguments, is_narrowed=bool(restored.origins))
        if count and job.backend.vendor.has_cards and not self.arguments.may_narrow:
            with self.steps.step("compile"):
                compile_new_modules(installation.venv, shell)

        with ExitStack() as stack:
            writes = stack.enter_context(
                keeping_shared_logs(shell, job.settings.keep_logs, files_before, self.findings)
            )
            # Both watchers walk the source, which needs no cards.
            watcher = CopyWatcher(tree.folder, stack) if may_rerun(job, plan.batches) else None
            watching = stack.enter_context(ExitStack())
            if recorder := restored.recorder:
                watching.enter_context(recorder.watching(plan.batches, shell, self.findings))

            with self.steps.step(WAIT_STEP):
                leased, shell = workspace.lease_cards(count, shell, stack)
                # Another job may have compiled other source into the caches meanwhile.
                redated = installation.file_times.apply_again()
                if watcher:
                    watcher.accept_new_times(redated)
            reached = replace(
                reached, leased=leased, measured=measured if job.is_measured else None
            )
            yield reached

            with self.steps.step("tests"):
                gates = self._gates(tree, leased.cards)
                self._run_tests(
                    plan, measured, leased, shell, restored, gates, watcher, files_before
                )
                watching.close()
                if workspace.peers:
                    scratch = make_empty(self._work / "peers")
                    others = workspace.peers.finish(scratch, self.findings)
                    measured = replace(measured, restored=others)
                if job.is_measured:
                    measured = ask_plugins(measured, job, shell, self.findings)
                    yield (reached := replace(reached, measured=measured))

        checkout, environ = context.settings.project, context.host.environ
        if job.cluster != KUBERNETES:  # A pod's files go with it.
            report_updates(job.name, tree, writes, checkout, context.console, environ=environ)
        self._check_all_has_run(plan, reached)
        yield (reached := gates.conclude(reached, self.findings))
        if job.kind is not JobKind.BENCH and not reached.is_partial(self.findings):
            self._durations.record()

    @property
    def _work(self) -> Path:
        return self.context.state.work(self.job.name)

    @property
    def _records(self) -> Records:
        return Records(self.context.access, self._work / "record.json")

    @property
    def _durations(self) -> JobDurations:
        context = self.context
        top = context.settings.top
        return JobDurations(
            self.job, self.findings, self.options, context.stores, self._records, top, context.ci
        )

    @property
    def _has_terminal(self) -> bool:
        return self.context.ci.service is None and has_terminal()

    def _check_usage(self) -> None:
        option = self.arguments.debugger_option
        if option and not self._has_terminal:
            raise UsageError(NO_TERMINAL.format(what=option))

        inherited = split_options(self.context.host.environ.get("PYTEST_ADDOPTS"))
        if option_values([*inherited, *self.arguments.options], "--cov-fail-under"):
            raise UsageError(
                "One job has only a part of the coverage. In place of --cov-fail-under, give "
                "coverage_report the option --fail-under."
            )
        if self.context.ci.service:
            check_gate_can_apply(self.context.settings, self.job)

    def _check_cards(self, plan: Plan | None) -> None:
        batches = plan.batches if plan else []
        count = cards_needed(self.job, batches, self.arguments) if batches else self.job.cards
        if self.arguments.may_narrow and (
            not batches or needs_collection(self.job, self.arguments)
        ):
            # A narrowed run may need fewer cards than is known so far.
            count = min(count, 1)
        check_cards(self.job, self.workspace.pool, count)

    def _plan(self, tree: SourceTree, reached: Reached) -> tuple[Plan, Source | None]:
        """Also return which files decide which tests, if the job reuses passes."""
        context, job = self.context, self.job
        content_id = tree.manifest.content_id
        self._check_usage()
        check_rcfile(job.rcfile, tree.folder)
        if not self.arguments.may_narrow:
            check_earlier_jobs(context, job, self.options, content_id)

        pipeline = self.workspace.pipeline
        try:
            pieces = route_source(context, pipeline, job, tree)
            routed = {piece.file for piece in pieces}
            source = None
            if job.reuses_passes:
                source = Source(tree.fingerprints, routed, job.settings.no_retest)
            plan = plan_job(
                job,
                pipeline,
                tree,
                pieces,
                backend_names=list(context.settings.backends),
                durations=self._durations.read(content_id, source.common_id if source else None),
                shard=self.options.shard,
                selectors=self.arguments.selectors,
            )
        except (NoTests, UsageError):
            # On a host without the job's cards, that is what the user must hear first.
            self._check_cards(None)
            raise

        stops_early = job.settings.fail_fast or self.arguments.stop_at_first_failure
        if stops_early and not job.shares_process:
            plan = with_likely_failures_first(context, job, tree.manifest, plan)

        missing = [] if reached.may_test_nothing(self.findings) else plan.missing
        self.findings.add(BatchOutcome([*plan.decided, *missing], warnings=plan.warnings))
        return plan, source

    def _restore(
        self,
        tree: SourceTree,
        source: Source,
        plan: Plan,
        installation: Installation,
        shell: Shell,
        files_before: Snapshot,
    ) -> Restored:
        count = cards_needed(self.job, plan.batches, self.arguments)
        recorder = make_recorder(
            self.context,
            self.job,
            tree,
            plan,
            installation,
            source=source,
            shell=shell,
            cards=self.workspace.pool.usable(count) if count else [],
            files_before=files_before,
            options=self.arguments.options,
        )

        why_not = self.restart_reason
        if self.options.fresh:
            why_not = "--fresh reuses nothing."
        elif self.context.ci.is_scheduled:
            why_not = "A scheduled run reuses nothing."
        elif self.arguments.may_narrow:
            why_not = "A partial run reuses nothing."
        return restore(plan.batches, recorder, self.findings, self.context.console, why_not=why_not)

    def _gates(self, tree: SourceTree, cards: Sequence[Card]) -> Gates:
        base = self.options.base
        return open_gates(self.context, self.job, tree.manifest, cards, self._records, base=base)

    def _run_tests(
        self,
        plan: Plan,
        measured: Measured,
        leased: LeasedCards,
        shell: Shell,
        restored: Restored,
        gates: Gates,
        watcher: CopyWatcher | None,
        files_before: Snapshot,
    ) -> None:
        console = self.context.console
        peers = self.workspace.peers
        own_cards = peers.cards[0] if peers else leased.cards
        memory = memory_watcher(self.job, self.workspace.pool, own_cards)
        recorder = restored.recorder

        with (
            self.workspace.starter(
                measured.installation,
                shell,
                plan,
                self.arguments,
                coverage_folder=make_empty(measured.folder) if self.job.is_measured else None,
                watch=what_to_watch(recorder, measured, shell) if recorder else None,
            ) as starter,
            terminal_server() if self._has_terminal else nullcontext() as terminal,
            memory.running() if memory else nullcontext(),
        ):
            starter = replace(starter, terminal=terminal, files_before=files_before)
            uses_xdist = starter.marked_cases_use_xdist
            if uses_xdist:
                self.findings.note(NO_SHARING_UNDER_XDIST)
            cards = HeldCards(self.job, leased, own_cards, console, may_share=not uses_xdist)
            Execution(
                starter,
                cards,
                self.findings,
                console,
                checks=gates.checks,
                memory=memory,
                watcher=watcher,
            ).run()

    def _check_all_has_run(self, plan: Plan, reached: Reached) -> None:
        findings = self.findings
        selectors = self.arguments.selectors
        if not reached.is_partial(findings):
            findings.note(*whole_run_warnings(plan, findings))
        elif selectors:
            typed_by_user = not self.options.last_failed
            if not typed_by_user and not findings.tests:
                findings.note(
                    f"The tests that failed last time are gone ({first_few(selectors)}). "
                    "Run the job without --last-failed."
                )
            check_selectors(selectors, plan, findings, typed_by_user=typed_by_user)
