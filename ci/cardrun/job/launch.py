"""One test process: its command, variables, ports, folders and log."""

import json
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cardrun.base.files import is_within, make_empty, remove
from cardrun.hardware.cards import Card
from cardrun.hardware.leases import Ledger, Ticket
from cardrun.hardware.pool import Pool
from cardrun.hardware.ports import lease_ports
from cardrun.hardware.visibility import showing
from cardrun.job.install import GUEST
from cardrun.job.plan import Plan
from cardrun.model.jobs import Job, JobKind
from cardrun.model.results import Outcome, TestResult
from cardrun.process.run import Process, Shell
from cardrun.suite.arguments import Arguments
from cardrun.suite.batches import Batch
from cardrun.suite.junit import read_junit

# These would start a second measurement, or send pytest-xdist's idea of us to a child.
_DROPPED = re.compile(r"COVERAGE_(PROCESS_\w+|FILE)|COV_CORE_\w+|PYTEST_(XDIST_\w+|CURRENT_TEST)")


@dataclass(frozen=True)
class Rig:
    """What all of a job's processes share."""

    job: Job
    plan: Plan
    arguments: Arguments
    pool: Pool
    ledger: Ledger
    owner: Ticket
    python: Path
    # Its folder is the copy of the source, and its log lies among the job's logs.
    shell: Shell


class Launch:
    def __init__(
        self, rig: Rig, batch: Batch, cards: Sequence[Card], number: int, done: set[str]
    ) -> None:
        self.batch, self.cards = batch, cards
        slug = f"{number:03}-" + re.sub(r"[^\w.-]+", "-", batch.name.removesuffix(".py"))[-120:]
        self._folder = make_empty(rig.shell.cwd.parent / "processes" / slug)
        self._events, self._read = self._folder / "events", 0
        self._events.touch()
        log = rig.shell.log.with_name(f"{slug}.log")
        backend, container, shown = rig.pool.vendor, rig.shell.container, cards
        if container:
            shown = backend.in_container(cards)
        if container and not rig.pool.simulated:
            ids = [card.uuid or card.selector for card in cards]
            container = container.with_devices(backend.device_files(cards), backend.cdi, ids)
        with ExitStack() as stack:
            ports, port_lock = stack.enter_context(lease_ports(rig.ledger, rig.owner))
            # Not below the checkout: the path of a Unix socket may have only 107 bytes.
            parent = None if container else rig.shell.env.get("TMPDIR")
            temporary = tempfile.mkdtemp(prefix="cardrun-", dir=parent)
            stack.callback(remove, Path(temporary))
            env = {
                name: text for name, text in rig.shell.env.items() if not _DROPPED.fullmatch(name)
            }
            env = showing(backend, shown, env) | {
                "CARDRUN_CARDS": ",".join(str(card.index) for card in cards),
                "CARDRUN_PORTS": f"{ports[0]}-{ports[-1]}",
                "CARDRUN_LOGS": str(make_empty(log.with_suffix(""))),
                "TMPDIR": temporary,
                "PYTHONUNBUFFERED": "1",
            }
            env["CARDRUN_SHAPE"] = shlex.join(rig.arguments.shape)
            env.pop("CARDRUN_SIMULATED", None)
            if rig.pool.simulated:
                env["CARDRUN_SIMULATED"] = "1"
            if batch.command is None:
                argv = self._pytest(rig, done)
            else:
                if "{junit}" not in batch.command:
                    env.setdefault("GTEST_OUTPUT", f"xml:{self._folder}/")
                junit = shlex.quote(str(self._folder / "junit.xml"))
                argv = ["/bin/sh", "-c", rig.job.expand(batch.command).replace("{junit}", junit)]
            self.shell = replace(
                rig.shell,
                env=env,
                log=log,
                temporary=temporary,
                container=container,
                locks=[*rig.shell.locks, port_lock],
            )
            self.process = Process(self.shell, argv)
            self._held = stack.pop_all()

    def fileno(self) -> int:
        return self.process.fileno()

    def events(self) -> Iterator[dict[str, Any]]:
        """The whole lines that are new since the last call."""
        with self._events.open("rb") as file:
            file.seek(self._read)
            lines = file.read().split(b"\n")[:-1]
        self._read += sum(map(len, lines)) + len(lines)
        return map(json.loads, lines)

    def masked(self, test: TestResult) -> TestResult:
        mask = self.shell.secrets.masked
        properties = {name: mask(text) for name, text in test.properties.items()}
        message, detail = mask(test.message), mask(test.detail)
        return replace(
            test, id=mask(test.id), message=message, detail=detail, properties=properties
        )

    def command_results(self, succeeded: bool) -> list[TestResult]:
        """The tests in a command's JUnit files. One that writes none counts as a single test."""
        name, files = self.batch.name, sorted(self._folder.glob("*.xml"))
        try:
            results = [each for file in files for each in read_junit(file, name)]
        except ValueError as error:
            return [
                TestResult(name, Outcome.FAILED, message=f"Its JUnit file cannot be read: {error}.")
            ]
        if results or not succeeded:
            return results
        if files or "{junit}" in (self.batch.command or ""):
            return [TestResult(name, Outcome.FAILED, message="It reported no tests.")]
        return [TestResult(name, Outcome.PASSED)]

    def close(self) -> None:
        """Give back the ports and folders, once the process has ended."""
        self._held.close()
        extra_logs = self.shell.log.with_suffix("")
        for log in extra_logs.rglob("*.log"):
            self.shell.secrets.mask_file(log)
        if not any(extra_logs.glob("*")):
            remove(extra_logs)

    def _pytest(self, rig: Rig, done: set[str]) -> list[str]:
        batch, plan, copy = self.batch, rig.plan, rig.shell.cwd
        files = {
            each.file: {n: asdict(e) for n, e in each.entries.items()} for each in batch.pieces
        }
        ignored = [each for each in plan.foreign if each not in files]
        order = {
            "backend": rig.job.backend.name,
            "cards": len(self.cards),
            "files": files,
            "rest": batch.rest,
            "ignore": ignored if batch.rest else [],
            "only": rig.arguments.only,
            "exclude": dict(rig.job.settings.exclude),
            "done": sorted(done),
            "events": str(self._events),
        }
        (self._folder / "plan.json").write_text(json.dumps(order))
        # pytest would look above the copy, and find the checkout's settings and conftest.py.
        (blank := self._folder / "pytest.ini").touch()
        config = copy / plan.naming.config_file if plan.naming.config_file else blank
        # Folders and not files, since pytest collects a named file whatever conftest.py ignores.
        paths = [
            path
            for path in plan.paths
            if path not in done and path not in ignored
            if batch.rest or any(is_within(file, path) for file in files)
        ]
        own = ["--exitfirst"] if rig.job.settings.fail_fast else []
        if rig.job.runs_benchmarks:
            own += (
                ["-p", f"{GUEST}.timing"]
                if rig.job.kind is JobKind.BENCH
                else ["--benchmark-disable"]
            )
        return [
            *(str(rig.python), "-m", "pytest", "-c", str(config), f"--rootdir={copy}"),
            f"--confcutdir={copy if config == blank else config.parent}",
            *("-p", "no:cardrun", "-p", f"{GUEST}.plugin", "-p", f"{GUEST}.runner"),
            f"--cardrun-plan={self._folder / 'plan.json'}",
            *("--continue-on-collection-errors", *own),
            # With no path at all, pytest would fall back on the project's own.
            *(paths or [str(make_empty(self._folder / "nothing"))]),
            *rig.arguments.rest,
        ]
