"""Starting one test process, with its command, variables, ports, folders and log."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.files import make_empty
from cardrun.base.tree import Snapshot
from cardrun.guest.protocol import (
    FAILURE_MARK,
    FOLDER_VARIABLE,
    LOGS_VARIABLE,
    MARKER_NAMES_VARIABLE,
    PACKAGE,
    TEAM_VARIABLE,
    TERMINAL_VARIABLE,
    Event,
    Team,
    TerminalAccess,
)
from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.ports import lease_ports
from cardrun.job.execute.pytest_command import EVENTS_FILE, RUNNING_FOLDER, WORKDIR, PytestCommand
from cardrun.job.execute.ranks import launcher_command
from cardrun.job.execute.variables import (
    HostView,
    expand_test_env,
    held_cards_variable,
    memory_variables,
    with_cards,
    words_of_process,
    words_of_team,
)
from cardrun.job.logs.uploadable import publish_logs
from cardrun.job.logs.workdir import keep_logs, make_workdir
from cardrun.job.nodes.link import Start
from cardrun.job.nodes.peers import Peers
from cardrun.job.nodes.spanning import SpanningProcess
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job
from cardrun.model.results import Outcome, TestResult
from cardrun.process.container import Container
from cardrun.process.orders import LimitPerTest
from cardrun.process.run import Process, ProcessResult, Shell
from cardrun.process.temporary import temporary_folder
from cardrun.process.terminal import TerminalServer
from cardrun.suite.arguments import (
    PytestArguments,
    split_options,
    starts_workers,
    turns_capture_off,
)
from cardrun.suite.discover.discovery import PytestSettings, options_in_settings
from cardrun.suite.outcome.junit_dialects import read_junit
from cardrun.suite.outcome.retries import BatchResults
from cardrun.suite.schedule.batches import Batch

# These would start a second measurement, or tell the process that it is another pytest's child.
_REMOVED_VARIABLES = re.compile(
    r"COVERAGE_(PROCESS_\w+|FILE)|COV_CORE_\w+|PYTEST_(XDIST_\w+|CURRENT_TEST)"
    rf"|CARDRUN_(SIMULATED|MEMORY_MIB|MEMORY_FRACTION|RANKS?)"
    rf"|{TERMINAL_VARIABLE}|{TEAM_VARIABLE}"
)
_MAX_LOG_NAME_LENGTH = 120
_PAUSE_FILE = "at-a-prompt"


@dataclass(eq=False)
class TestProcess:
    """A started process. `select` takes it, and finds it ready once all of its tree has ended."""

    __test__ = False  # pytest would take this class for a test.

    batch: Batch
    shell: Shell
    _process: Process | SpanningProcess
    # The folder with its plan, its events and its JUnit files.
    folder: Path
    # Gives back its ports and removes its temporary folder.
    cleanup: ExitStack
    # The setting `keep-logs`, and the file system's time at its start.
    kept_logs: Sequence[str]
    started_ns: int
    files_before: Snapshot
    _events_read: int = 0

    def fileno(self) -> int:
        return self._process.fileno()

    def stop(self) -> None:
        self._process.stop()

    def wait(self) -> ProcessResult:
        return self._process.wait()

    def new_events(self) -> Iterator[Event]:
        """The events that it has written in full since the last call."""
        with (self.folder / EVENTS_FILE).open("rb") as file:
            # A process that writes faster than we read must not keep us from the others.
            size = file.seek(0, os.SEEK_END)
            file.seek(self._events_read)

            while self._events_read < size and (line := file.readline()).endswith(b"\n"):
                self._events_read += len(line)
                try:
                    event = json.loads(line)
                except ValueError as error:
                    raise Unavailable(
                        f"The results in {file.name} are damaged. Its disk may have been full."
                    ) from error
                yield event

    def command_results(self, *, succeeded: bool) -> list[TestResult]:
        """The tests in a command's JUnit files. A command that writes none counts as one test."""
        name = self.batch.name
        files = sorted(self.folder.glob("*.xml"))

        tests = []
        try:
            for file in files:
                tests += read_junit(file, name, succeeded=succeeded)
        except ValueError as error:
            message = f"Its JUnit file cannot be read: {error}."
            return [TestResult(name, Outcome.FAILED, message=message)]

        if tests or not succeeded:
            return tests
        if files or "{junit}" in (self.batch.command or ""):
            return [TestResult(name, Outcome.FAILED, message="It reported no tests.")]
        return [TestResult(name, Outcome.PASSED)]

    def first_failure_time(self) -> int | None:
        """By the file system's clock. None if no test has reported a failure."""
        mark = self.folder / FAILURE_MARK
        return mark.stat().st_ctime_ns if mark.exists() else None

    @property
    def is_at_a_prompt(self) -> bool:
        return (self.folder / _PAUSE_FILE).exists()

    @property
    def extra_logs(self) -> Path:
        """Its CARDRUN_LOGS. Once it is closed, that leads to the masked files."""
        return _extra_logs_folder(self.shell.draft)

    def close(self, *, has_failed: bool = False) -> list[str]:
        """Call this once the process has ended. Return a warning for each log that is lost."""
        self.cleanup.close()

        workdir = self.folder / WORKDIR
        keep = partial(
            keep_logs, logs=self.extra_logs, patterns=self.kept_logs, since=self.started_ns
        )
        if workdir.exists():
            keep(workdir, before={})
        elif has_failed:
            # In a shared folder, the next process may overwrite what explains this one's failure.
            keep(self.shell.cwd, before=self.files_before)
        return publish_logs(self.extra_logs, _extra_logs_folder(self.shell.log), self.shell.secrets)


@dataclass
class Starter:
    """Holds what all of a job's processes have in common."""

    job: Job
    plan: Plan
    arguments: PytestArguments
    python: Path
    # Its folder is the copy of the source, and its log lies among the job's logs.
    shell: Shell
    # Where ports are leased, and in whose name.
    ledger: Ledger
    owner: Ticket
    host: HostView
    # None where no user can type.
    terminal: TerminalServer | None = None
    # The copy of the source before the first test.
    files_before: Snapshot = field(default_factory=dict)
    # In a job that spans nodes: the others, if this is node 0, and this node's rank.
    peers: Peers | None = None
    rank: int = 0
    _started: int = 0

    @property
    def streams_output(self) -> bool:
        """Whether the command line, or any other place with options for pytest, asks for that."""
        options = self._pytest_options(self.plan.pytest_settings)
        return self.arguments.streams_output or turns_capture_off(options)

    @property
    def marked_cases_use_xdist(self) -> bool:
        """Whether a process might then take several times the memory that its marker says."""
        marked = [batch for batch in self.plan.batches if batch.demand.memory_gib]
        return any(
            starts_workers(self._pytest_options(piece.pytest_settings))
            for batch in marked
            for piece in batch.pieces
        )

    def start(
        self, batch: Batch, cards: Sequence[Card], earlier: BatchResults, team: Team | None = None
    ) -> TestProcess:
        """Start a process for a batch. `earlier` is what its earlier processes have done.

        With `team`, it is the twin of node 0's process.
        """
        self._started += 1
        name = f"{self._started:03}-{_file_name_for(batch)}"
        log = self.shell.log.with_name(f"{name}.log")
        folder = make_empty(self.shell.cwd.parent / "processes" / name)
        (folder / EVENTS_FILE).touch()
        started_ns = folder.stat().st_mtime_ns

        with ExitStack() as cleanup:
            ports, ports_lock = cleanup.enter_context(lease_ports(self.ledger, self.owner))
            temporary = cleanup.enter_context(temporary_folder(self.shell))

            logs = make_empty(_extra_logs_folder(replace(self.shell, log=log).draft))
            env = self._variables(cards) | {
                "CARDRUN_PORTS": f"{ports[0]}-{ports[-1]}",
                LOGS_VARIABLE: str(logs),
                "TMPDIR": temporary,
            }
            env |= held_cards_variable(
                self.job, cards, self.host, env, owner=batch.name, events_file=folder / EVENTS_FILE
            )
            env |= memory_variables(batch.demand, cards)
            words = words_of_process(self.job, batch.demand, cards, ports, logs)
            if self.peers and batch.demand.nodes > 1:
                team = self.peers.team(batch.demand, cards, master_port=ports[-1])
            if team:
                words |= words_of_team(team, self.rank)
                env |= {TEAM_VARIABLE: json.dumps(team), FOLDER_VARIABLE: str(folder)}
            env |= expand_test_env(self.job, batch.demand, words)

            if self.terminal:
                access: TerminalAccess = {
                    "socket": str(self.terminal.path),
                    "owner": folder.name,
                    "pause_file": str(folder / _PAUSE_FILE),
                }
                env[TERMINAL_VARIABLE] = json.dumps(access)

            is_agent = self.rank > 0 and not batch.demand.launcher
            cwd = self.shell.cwd
            if self.job.settings.own_workdir:
                workdir = make_workdir(cwd, folder / WORKDIR)
                cwd = workdir if batch.command or is_agent else cwd  # pytest goes there by itself.

            if team and is_agent:
                address = team["members"][self.rank]["address"]
                argv = [str(self.python), "-m", f"{PACKAGE}.nodes.agent", str(self.rank), address]
                argv.append(str(folder / EVENTS_FILE))
            elif batch.command is None:
                command = PytestCommand(self.job, self.plan, self.arguments, self.shell.cwd)
                argv = [str(self.python), *command.prepare(batch, len(cards), earlier, folder)]
                if name_of_launcher := batch.demand.launcher:
                    launcher = self.job.settings.launchers[name_of_launcher]
                    argv = launcher_command(launcher, argv, words, env, folder / EVENTS_FILE)
            else:
                argv = self._shell_command(batch.command, folder)
                if "{junit}" not in batch.command:
                    env.setdefault("GTEST_OUTPUT", f"xml:{folder}/")

            shell = replace(
                self.shell,
                cwd=cwd,
                env=env,
                log=log,
                command_log=log.with_name("commands.txt"),
                pause_file=folder / _PAUSE_FILE,
                test_limit=self._test_limit(folder),
                events_file=folder / EVENTS_FILE,
                temporary=temporary,
                container=self._container_for(cards),
                locks=[*self.shell.locks, ports_lock],
            )
            own_process = Process(shell, argv)
            process: Process | SpanningProcess = own_process
            if team and self.peers:
                links = self.peers.links[: batch.demand.nodes - 1]
                done, is_rerun = sorted(earlier.done), batch.demand.is_rerun
                start = Start(batch.key, team, done, earlier.first_collected, is_rerun)
                process = SpanningProcess(own_process, shell, logs, links, start)
            patterns = self.job.settings.keep_logs
            return TestProcess(
                batch,
                shell,
                process,
                folder,
                cleanup.pop_all(),
                patterns,
                started_ns,
                self.files_before,
            )

    @contextmanager
    def running(self, batch: Batch, cards: Sequence[Card]) -> Iterator[TestProcess]:
        """Start one process outside a job's tests. It is gone after the block."""
        nothing_yet = BatchResults(batch.name, [], retries=0, stop_at_first_failure=False)
        process = self.start(batch, cards, nothing_yet)
        try:
            yield process
        finally:
            process.stop()
            process.wait()
            process.close()

    def _pytest_options(self, settings: PytestSettings) -> list[str]:
        """Those from every place, in the order in which pytest reads them."""
        return [
            *settings.addopts,
            *split_options(self.shell.env.get("PYTEST_ADDOPTS")),
            *options_in_settings(self.job),
            *self.arguments.options,
        ]

    def _test_limit(self, folder: Path) -> LimitPerTest | None:
        seconds = self.job.settings.test_timeout
        if seconds is None:
            return None

        running = make_empty(folder / RUNNING_FOLDER)
        return {"seconds": seconds, "folder": str(running)}

    def _variables(self, cards: Sequence[Card]) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in self.shell.env.items()
            if not _REMOVED_VARIABLES.fullmatch(name)
        }

        env = with_cards(self.job, cards, self.host.hidden, inherited)
        env[MARKER_NAMES_VARIABLE] = " ".join(sorted(self.job.backend.marker_names))
        env["CARDRUN_SHAPE"] = shlex.join(self.arguments.shape)
        env["PYTHONUNBUFFERED"] = "1"
        return env

    def _container_for(self, cards: Sequence[Card]) -> Container | None:
        container = self.shell.container
        if container and self.terminal:
            container = container.mounting(self.terminal.path.parent)
        if container is None or self.job.is_simulated or not cards:
            return container

        vendor = self.job.backend.vendor
        ids = [card.uuid or card.selector for card in cards]
        container = container.adding(*vendor.options_for_runtime(cards))
        return container.with_devices(vendor.device_files(cards), vendor.cdi, ids)

    def _shell_command(self, command: str, folder: Path) -> list[str]:
        junit_file = shlex.quote(str(folder / "junit.xml"))
        return ["/bin/sh", "-c", self.job.expand(command).replace("{junit}", junit_file)]


def _file_name_for(batch: Batch) -> str:
    name = re.sub(r"[^\w.-]+", "-", batch.name.removesuffix(".py"))
    return name[-_MAX_LOG_NAME_LENGTH:]


def _extra_logs_folder(log: Path) -> Path:
    """The folder beside a process's log into which its tests and servers may write."""
    return log.with_suffix("")
