"""A unit, case or benchmark job, step by step from its source to its bundle."""

from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError, NoTests, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import first_few
from cardrun.bench.baselines import Baselines
from cardrun.bench.comparison import Comparison, Revision, check_gate_can_apply, model_name
from cardrun.guest.protocol import NO_TERMINAL
from cardrun.guest.selection import Selectors
from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.hardware.vendors import VENDORS
from cardrun.job.execute.execution import Execution
from cardrun.job.execute.held_cards import HeldCards
from cardrun.job.execute.memory import NO_SHARING_UNDER_XDIST, memory_watcher
from cardrun.job.finish.accounting import check_selectors, whole_run_warnings
from cardrun.job.finish.bundle import make_result, write_result_and_junit
from cardrun.job.finish.disk import as_unavailable, reserve_room
from cardrun.job.finish.publish import finish_job, withdraw_earlier_result
from cardrun.job.finish.updates import report_updates
from cardrun.job.finish.verdict import UNFINISHED, judge
from cardrun.job.measure import ask_plugins
from cardrun.job.options import JobOptions, narrow_to_last_failed, read_pytest_arguments
from cardrun.job.passes.reuse import JobReuse
from cardrun.job.prepare.after import check_earlier_jobs
from cardrun.job.prepare.cards import card_pool, check_cards
from cardrun.job.prepare.durations import JobDurations
from cardrun.job.prepare.first import with_likely_failures_first
from cardrun.job.prepare.install import Installation
from cardrun.job.prepare.narrowing import cards_needed, narrow_by_collection, needs_collection
from cardrun.job.prepare.plan import Plan, plan_job
from cardrun.job.prepare.workspace import Workspace
from cardrun.job.progress import JobProgress
from cardrun.job.source_copy import take_snapshot
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.jobs import Job, JobKind, Pipeline, job_graph
from cardrun.model.manifests import BUNDLE_TUNING
from cardrun.model.results import WAIT_STEP, Status, shard_name
from cardrun.process.cancel import deferred
from cardrun.process.run import Shell
from cardrun.process.terminal import has_terminal, terminal_server
from cardrun.source.git import find_git
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.stage.steps import Steps
from cardrun.store.records import Records
from cardrun.suite.arguments import PytestArguments, option_values, split_options
from cardrun.suite.discover.outline_cache import cached_outlines
from cardrun.suite.route.project import route_project
from cardrun.suite.route.routing import Piece
from cardrun.suite.route.untaken import fail_untaken


def run_job(context: Context, pipeline: Pipeline, job: Job, options: JobOptions) -> None:
    """Run a test job. Whatever goes wrong, it leaves its results and publishes its bundle."""
    state = context.state
    pool = card_pool(context.settings, context.host.environ, job.backend.name, job)

    with state.lock(job.name, context.console) as lock:
        arguments = read_pytest_arguments(job, options, context.settings, context.host.environ)
        if options.last_failed:
            last_result = state.last_result(shard_name(job.name, options.shard))
            arguments = narrow_to_last_failed(arguments, last_result, context.console)

        def start(restart_reason: str | None = None) -> _JobRun:
            progress = _start_progress(job, state.job(job.name), options, arguments)
            progress.is_at_desk = context.ci.service is None
            logs = progress.folder / "logs"
            workspace = Workspace(
                context, pipeline, job, options, pool, lock, logs, progress.warnings
            )
            reuse = JobReuse(
                context, progress, pool, arguments.options, options.fresh, restart_reason
            )
            return _JobRun(
                context=context,
                pipeline=pipeline,
                job=job,
                options=options,
                arguments=arguments,
                workspace=workspace,
                progress=progress,
                reuse=reuse,
            )

        job_run = start()
        steps = Steps(context.console)

        error: BaseException | None = None
        try:
            job_run.run(steps)
            if reason := job_run.why_start_again():
                context.console.say(f"The job starts again, and reuses nothing. {reason}")
                first_round = job_run.progress
                job_run = start(reason)
                job_run.progress.follow(first_round)
                job_run.run(steps)
        except (CardrunError, Cancelled) as caught:
            error = caught
        except Exception as caught:
            error = as_unavailable(caught, job_run.progress.folder)

        with deferred():
            finish_job(context, job_run.progress, options, steps, error, reuse=job_run.reuse)


def _start_progress(
    job: Job, folder: Path, options: JobOptions, arguments: PytestArguments
) -> JobProgress:
    make_empty(folder)
    (folder / "logs").mkdir()
    reserve_room(folder)

    progress = JobProgress(job, folder, partial=arguments.may_narrow, shard=options.shard)
    if job.kind is JobKind.BENCH:
        progress.benchmarks = Benchmarks()

    write_result_and_junit(make_result(progress, UNFINISHED, [], None), progress)
    return progress


@dataclass(frozen=True)
class _JobRun:
    context: Context
    pipeline: Pipeline
    job: Job
    options: JobOptions
    arguments: PytestArguments
    workspace: Workspace
    progress: JobProgress
    reuse: JobReuse

    def run(self, steps: Steps) -> None:
        progress = self.progress
        workspace = self.workspace
        collects_first = needs_collection(self.job, self.arguments)

        with steps.step("source"):
            tree = workspace.copy_source()
            progress.tree = tree
            withdraw_earlier_result(self.context, progress)
            self._check_usage()
            if not progress.partial:
                check_earlier_jobs(self.context, self.job, self.options, tree.manifest.content_id)
            try:
                plan = self._plan(tree)
            except (NoTests, UsageError):
                # On a host without the job's cards, that is what the user must hear first.
                self._check_cards(None)
                raise
            self._check_cards(plan)

        if not plan.batches:
            self._check_all_has_run(plan)
            return

        installation, shell = workspace.build_and_install(tree, plan.pytest_settings, steps)
        progress.installation = installation
        progress.warnings += installation.warnings
        files_before = take_snapshot(tree.folder)

        if collects_first:
            with (
                steps.step("collect"),
                workspace.launcher(installation, shell, plan, self.arguments) as launcher,
            ):
                plan = narrow_by_collection(launcher)

        if self.job.reuses_passes:
            with steps.step("reuse"):
                plan = self.reuse.take_passes(plan, shell, self._cards_needed(plan), files_before)
            if not plan.batches:
                self._check_all_has_run(plan)
                return

        with ExitStack() as lease:
            with steps.step(WAIT_STEP):
                leased, shell = workspace.lease_cards(self._cards_needed(plan), shell, lease)
                # Another job may have compiled other source into the caches meanwhile.
                installation.file_times.apply_again()
                progress.cards = [card.index for card in leased.cards]
                lease.callback(self._count_card_time, leased)

            with steps.step("tests"):
                comparison = self._comparison(tree, leased.cards)
                self._run_tests(plan, installation, leased, shell, comparison)

        checkout = self.context.settings.project
        console, environ = self.context.console, self.context.host.environ
        report_updates(self.job.name, tree, files_before, checkout, console, environ=environ)
        self._check_all_has_run(plan)
        if comparison:
            self._conclude_benchmarks(comparison)
        elif not progress.partial:
            self._durations.record()

    def why_start_again(self) -> str | None:
        # A second round must not get the chance to hide a failure of the first.
        if self.progress.partial or judge(self.progress, None).status is not Status.PASSED:
            return None
        return self.reuse.why_start_again()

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
            self.progress, self.options, context.stores, self._records, top, context.ci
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
        if self.progress.partial and (not batches or needs_collection(self.job, self.arguments)):
            # A narrowed run may need fewer cards than is known so far.
            count = min(count, 1)
        check_cards(self.job, self.workspace.pool, count)

    def _count_card_time(self, leased: LeasedCards) -> None:
        self.progress.card_seconds += leased.card_seconds

    def _cards_needed(self, plan: Plan) -> int:
        is_narrowed = bool(self.progress.reused_from)
        return cards_needed(self.job, plan.batches, self.arguments, is_narrowed=is_narrowed)

    def _plan(self, tree: SourceTree) -> Plan:
        settings = self.context.settings
        show_progress = self.context.console.slow_progress("Reading Python files")
        cache_dir = self.context.host.cache_dir
        pull_request = self.context.ci.pull_request
        with cached_outlines(tree.folder, cache_dir, settings.project, pull_request) as outlines:

            def route(pipeline: Pipeline) -> list[Piece]:
                router = settings.top.router
                return route_project(pipeline, outlines, tree.files, router, show_progress)

            others = [
                line
                for line in job_graph(settings).values()
                if line.backend.name != self.job.backend.name
            ]
            pieces = fail_untaken(
                route(self.pipeline),
                lambda: chain.from_iterable(map(route, others)),
                known_backends={*VENDORS, *settings.backends},
                exclusions=Selectors(self.job.settings.exclude),
            )

        common_id = self.reuse.read_source(tree, pieces)
        plan = plan_job(
            self.job,
            self.pipeline,
            tree,
            pieces,
            backend_names=list(settings.backends),
            durations=self._durations.read(tree.manifest.content_id, common_id),
            shard=self.options.shard,
            selectors=self.arguments.selectors,
        )

        stops_early = self.job.settings.fail_fast or self.arguments.stop_at_first_failure
        if stops_early and not self.job.shares_process:
            plan = with_likely_failures_first(self.context, self.job, tree.manifest, plan)

        self.progress.shard = plan.shard
        self.progress.tests += plan.decided
        if not self.progress.may_test_nothing:
            self.progress.tests += plan.missing
        self.progress.warnings += plan.warnings
        return plan

    def _comparison(self, tree: SourceTree, cards: list[Card]) -> Comparison | None:
        if self.job.kind is not JobKind.BENCH:
            return None

        context = self.context
        # A pull request records no baselines, so the main part of the store has them all.
        baselines = Baselines(
            store=context.stores.main,
            records=self._records,
            backend=self.job.backend.name,
            simulated=self.job.is_simulated,
            model=model_name(self.job, cards),
        )
        git = find_git(context.settings.project, context.host.environ)
        return Comparison(
            baselines,
            Revision(tree.manifest, context.ci, git),
            base=self.options.base,
            main_branches=context.settings.workflow.branches,
            threshold_percent=self.job.settings.bench_threshold,
            store_lasts=context.settings.store_is_outside or not context.ci.service,
        )

    def _run_tests(
        self,
        plan: Plan,
        installation: Installation,
        leased: LeasedCards,
        shell: Shell,
        comparison: Comparison | None,
    ) -> None:
        progress = self.progress
        console = self.context.console
        if self.job.is_measured:
            progress.coverage_folder = make_empty(self._work / "data")
        check = comparison.gate.check if comparison else None
        memory = memory_watcher(self.job, self.workspace.pool, leased.cards)

        with (
            self.workspace.launcher(
                installation,
                shell,
                plan,
                self.arguments,
                coverage_folder=progress.coverage_folder,
                watch=self.reuse.watch(),
            ) as launcher,
            terminal_server() if self._has_terminal else nullcontext() as terminal,
            memory.running() if memory else nullcontext(),
        ):
            launcher = replace(launcher, terminal=terminal)
            uses_xdist = launcher.marked_cases_use_xdist
            if uses_xdist:
                progress.warnings.append(NO_SHARING_UNDER_XDIST)
            cards = HeldCards(self.job, leased, console, may_share=not uses_xdist)
            Execution(launcher, cards, progress, console, check=check, memory=memory).run()
        ask_plugins(progress, shell)

    def _conclude_benchmarks(self, comparison: Comparison) -> None:
        progress = self.progress
        console = self.context.console
        benchmarks = comparison.results(progress.tests)
        progress.benchmarks = benchmarks
        if not benchmarks.timings:
            return

        comparison.show(benchmarks, console)
        tuning_file = progress.folder / BUNDLE_TUNING
        comparison.write_tuning_table(benchmarks, tuning_file, partial=progress.partial)
        console.say(f"Tuning table: {tuning_file}")

        progress.warnings += comparison.gaps(benchmarks, partial=progress.partial)
        if not progress.partial:
            progress.warnings += comparison.record_baseline(benchmarks, progress.tests, console)

    def _check_all_has_run(self, plan: Plan) -> None:
        progress = self.progress
        if not progress.partial:
            progress.warnings += whole_run_warnings(plan, progress)
        elif self.arguments.selectors:
            typed_by_user = not self.options.last_failed
            if not typed_by_user and not progress.tests:
                gone = first_few(self.arguments.selectors)
                progress.warnings.append(
                    f"The tests that failed last time are gone ({gone}). "
                    "Run the job without --last-failed."
                )
            check_selectors(self.arguments.selectors, plan, progress, typed_by_user=typed_by_user)
