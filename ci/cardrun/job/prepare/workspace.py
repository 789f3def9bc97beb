"""Setting up the place in which a job's processes run: its source, environment and cards.

A job's run and `cardrun shell` take the same steps up to here.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cardrun.base.errors import Damaged
from cardrun.base.files import make_empty, remove
from cardrun.envs.bytecode import kept_bytecode_folder
from cardrun.envs.file_times import FileTimes
from cardrun.envs.runtime import make_runtime, user_name
from cardrun.guest.protocol import Watch
from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.job.execute.launch import Starter
from cardrun.job.execute.variables import HostView, with_cards
from cardrun.job.findings import Findings
from cardrun.job.measure import describe_job, guest_running
from cardrun.job.nodes.peers import Peers
from cardrun.job.prepare.cards import announce_cards, card_pool, reset_cards, view_of_host
from cardrun.job.prepare.install import WHEELS_FOLDER, Installation, Installer
from cardrun.job.prepare.plan import Plan, plan_job
from cardrun.job.prepare.routes import route_source
from cardrun.job.prepare.setup import run_setup
from cardrun.model.jobs import Job, Pipeline
from cardrun.process.run import Shell
from cardrun.process.temporary import remove_abandoned, temporary_prefix
from cardrun.source.mirror import Mirror
from cardrun.source.tree import SourceTree
from cardrun.stage.checkout import checkout
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.stage.steps import Steps
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.wheels.build.folder import folders_built_in
from cardrun.wheels.handover import BuildOutput, given_build
from cardrun.wheels.session import index_policy, obtain_wheel, rebuild_damaged


@dataclass(frozen=True)
class Workspace:
    context: Context
    pipeline: Pipeline
    job: Job
    options: Options
    pool: Pool
    # The lock on the job's folders. Every command holds it too, in case cardrun is killed.
    lock: int
    logs: Path
    findings: Findings
    is_narrowed: bool = False
    # On node 0 of a job that spans nodes.
    peers: Peers | None = None

    @property
    def folder(self) -> Path:
        return self.context.state.work(self.job.name)

    def copy_source(self) -> SourceTree:
        mirror = Mirror(self.folder / "source")
        kept = (mirror.folder, mirror.records, self.folder / WHEELS_FOLDER)

        self.folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.iterdir():
            if path not in kept:
                remove(path)
        return checkout(self.context, self.options.archive_url, mirror.folder, in_place=True)

    def plan_all(self, tree: SourceTree, selectors: Sequence[str]) -> Plan:
        """The batches of all shards."""
        pieces = route_source(self.context, self.pipeline, self.job, tree)
        backends = list(self.context.settings.backends)
        return plan_job(
            self.job,
            self.pipeline,
            tree,
            pieces,
            backend_names=backends,
            durations={},
            shard=None,
            selectors=selectors,
        )

    def build_and_install(
        self, tree: SourceTree, pytest_settings: PytestSettings, steps: Steps
    ) -> tuple[Installation, Shell]:
        """Also return the shell for the job's commands."""
        # This comes before the build, so that a missing interpreter or image is found early.
        installer = self._installer(tree)
        with steps.step("build"):
            build = self.obtain_wheel(tree)
        installer = replace(installer, shell=self._seeing_builds(installer.shell))

        with steps.step("install"):
            try:
                installation = installer.install(build, pytest_settings, fresh=self.options.fresh)
            except Damaged as error:
                if self.options.wheel_url:
                    raise
                build = rebuild_damaged(self.context, self.pipeline, tree, error)
                installation = installer.install(build, pytest_settings, fresh=self.options.fresh)

        shell = installer.shell
        folders = [
            str(tree.folder / self.job.expand(name)) for name in self.job.settings.prepend_path
        ]
        search_path = os.pathsep.join([*folders, shell.env["PATH"]])
        shell = replace(shell, env={**shell.env, "PATH": search_path})

        if self.job.settings.setup:
            with steps.step("setup"):
                env = with_cards(self.job, [], self._host.hidden, shell.env)
                run_setup(self.job, installation, replace(shell, env=env), self.context.console)
        return installation, shell

    def lease_cards(self, count: int, shell: Shell, lease: ExitStack) -> tuple[LeasedCards, Shell]:
        """Hold cards until `lease` closes. Return them, with a shell that holds them too."""
        job = self.job
        console = self.context.console
        timeout = job.settings.lease_timeout
        round_up = job.backend.vendor.groups.round_up
        own_count = count
        if self.peers:
            self.peers.gather()
            if count and not job.cluster:
                # Nodes that leased one by one could wait for ever, with another job between them.
                count = round_up(round_up(count) * job.nodes)
        leased = lease.enter_context(
            self.pool.lease(count, self._ledger, self._owner, timeout, console.say)
        )
        lease.callback(leased.stop_clock)
        announce_cards(job, self.pool, leased.cards, console)
        self.findings.note(*self.pool.sick_card_warnings())
        if leased.locks:
            self.findings.note(*self._ledger.privacy_warnings())

        shell = replace(shell, locks=[self.lock, *leased.locks])
        if job.settings.reset:
            log = shell.log.with_name("reset.log")
            reset_shell = replace(shell, cwd=self.context.settings.root, log=log)
            self.findings.note(*reset_cards(self.pool, leased.cards, reset_shell, console))
        if self.peers:
            self.peers.share(leased.cards, own_count)
        return leased, shell

    @contextmanager
    def starter(
        self,
        installation: Installation,
        shell: Shell,
        plan: Plan,
        arguments: PytestArguments,
        *,
        coverage_folder: Path | None = None,
        watch: Watch | None = None,
    ) -> Iterator[Starter]:
        """While the block runs, the environment's processes import the wheel."""
        signal_folder = make_empty(self.folder / "signals")
        bytecode_folder = kept_bytecode_folder(installation.venv, self.context.state.container_home)
        description = describe_job(
            installation,
            self.job,
            copy=shell.cwd,
            checkout=self.context.settings.project,
            coverage_folder=coverage_folder,
            signal_folder=signal_folder,
            bytecode_folder=bytecode_folder,
            watch=watch,
        )

        with guest_running(installation, description):
            yield Starter(
                job=self.job,
                plan=plan,
                arguments=arguments,
                python=installation.venv.python,
                shell=replace(
                    shell, timeout=self.job.settings.timeout, signal_folder=signal_folder
                ),
                ledger=self._ledger,
                owner=self._owner,
                host=self._host,
                peers=self.peers,
            )

    @cached_property
    def _host(self) -> HostView:
        return view_of_host(self.context.settings, self.job, self.pool, self.context.console)

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self.context.host.lock_dir)

    @property
    def _owner(self) -> Ticket:
        return Ticket(self.job.name, user_name(), os.getpid(), str(self.context.settings.root))

    def _installer(self, tree: SourceTree) -> Installer:
        context = self.context
        runtime = make_runtime(
            self.job, context.settings, context.host.environ, context.state, context.console
        )
        runtime = runtime.in_copy(context.settings.project, tree.folder)
        shell = runtime.shell(tree.folder, self.logs / "install.log", self.lock)
        remove_abandoned(Path(temporary_prefix(shell)).parent)
        return Installer(
            self.job,
            tree,
            runtime.venv,
            shell,
            context.downloader,
            context.console,
            FileTimes(runtime.cache),
            index_policy(context, fresh=self.options.fresh, is_narrowed=self.is_narrowed),
        )

    def _seeing_builds(self, shell: Shell) -> Shell:
        """A library of the wheel may look for others where it was built, as it can on the host."""
        if not shell.container:
            return shell
        folders = folders_built_in(self.context.state, self.context.host)
        return replace(shell, container=shell.container.mounting(*folders, read_only=True))

    def obtain_wheel(self, tree: SourceTree) -> BuildOutput:
        options = self.options
        if options.wheel_url:
            return given_build(
                self.pipeline,
                options.wheel_url,
                options.artifacts_url,
                tree,
                self.context.downloader,
            )
        return obtain_wheel(
            self.context, self.pipeline, tree, fresh=options.fresh, is_narrowed=self.is_narrowed
        )


@contextmanager
def open_workspace(
    context: Context, pipeline: Pipeline, job: Job, options: Options
) -> Iterator[Workspace]:
    pool = card_pool(context.settings, context.host.environ, job.backend.name, job)
    with context.state.lock(job.name, context.console) as lock:
        logs = context.state.job(job.name) / "logs"
        yield Workspace(context, pipeline, job, options, pool, lock, logs, Findings())
