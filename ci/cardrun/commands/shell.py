"""Entering a job: its environment, container, variables and source copy, with its cards."""

import select
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty
from cardrun.base.tree import changed_names
from cardrun.guest.protocol import PACKAGE
from cardrun.hardware.cards import Card
from cardrun.job.execute.launch import Starter
from cardrun.job.findings import Findings
from cardrun.job.finish.updates import report_updates
from cardrun.job.prepare.cards import card_pool, check_cards
from cardrun.job.prepare.plan import Plan
from cardrun.job.prepare.workspace import Workspace
from cardrun.job.source_copy import take_snapshot
from cardrun.model.jobs import Job, find_test_job
from cardrun.process.terminal import has_terminal, terminal_server
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.stage.steps import Steps
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.discover.discovery import pytest_settings_of
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Demand

# A user's own start-up files would put other programs before the job's on PATH.
_START_A_SHELL = "if command -v bash >/dev/null; then exec bash --norc; else exec sh; fi"
_KILLED_BY_SIGNAL = 128


def shell(
    context: Context, job_name: str, command: str | None, cards: str | None, *, fresh: bool
) -> int:
    """Return the exit code of the shell or the command."""
    pipeline, job = find_test_job(context.settings, job_name)
    count = _card_count(job, cards)
    if command is not None and not command.strip():
        raise UsageError("--command needs a value.")

    host = context.host
    pool = card_pool(context.settings, host.environ, job.backend.name, job)
    check_cards(job, pool, count)
    options = Options(archive_url=host.archive_url, wheel_url=host.wheel_url, fresh=fresh)
    steps = Steps(context.console)

    with context.state.lock(job.name, context.console) as lock, ExitStack() as lease:
        # The job's own folder keeps the logs and results of its last run.
        logs = context.state.work(job.name) / "logs"
        workspace = Workspace(context, pipeline, job, options, pool, lock, logs, Findings())
        tree = workspace.copy_source()
        make_empty(logs)

        plan = Plan(pytest_settings_of(job, tree.folder))
        installation, job_shell = workspace.build_and_install(tree, plan.pytest_settings, steps)
        files_before = take_snapshot(tree.folder)
        leased, job_shell = workspace.lease_cards(count, job_shell, lease)
        for warning in (*installation.warnings, *workspace.findings.notes):
            context.console.warn(warning)
        if command is None:
            context.console.say(f"You are in {job.name}, in a copy of the source. To leave: exit")

        with workspace.starter(installation, job_shell, plan, PytestArguments()) as starter:
            code = _run_with_our_streams(starter, leased.cards, command or _START_A_SHELL)

        project = context.settings.project
        changed = changed_names(files_before, take_snapshot(tree.folder))
        report_updates(job.name, tree, changed, project, context.console, environ=host.environ)
    return code


def _card_count(job: Job, text: str | None) -> int:
    if text is None:
        return job.cards
    if job.cards == 0:
        raise UsageError(f"{job.name} has no cards, so it takes no --cards.")
    if not text.isdecimal() or not 1 <= int(text) <= job.cards:
        raise UsageError(f"--cards must be a number from 1 to {job.cards}, not '{text}'.")
    return int(text)


def _run_with_our_streams(starter: Starter, cards: Sequence[Card], command: str) -> int:
    # In a file, the command is safe from the words that cardrun expands in a job's `commands`.
    script = starter.shell.cwd.with_name("command.sh")
    script.write_text(f"export PS1='({starter.job.name}) \\W\\$ '\n{command}\n")
    start = [str(starter.python), "-m", f"{PACKAGE}.terminal", "/bin/sh", str(script)]
    batch = Batch("shell", Demand(len(cards)), 0, command=f"exec {shlex.join(start)}")

    # With this, a plain `pytest` knows cardrun's markers and fixtures.
    plugins = [*starter.shell.env.get("PYTEST_PLUGINS", "").split(","), f"{PACKAGE}.plugin"]
    env = {**starter.shell.env, "PYTEST_PLUGINS": ",".join(name for name in plugins if name)}

    with terminal_server() as terminal:
        starter = replace(starter, shell=replace(starter.shell, env=env), terminal=terminal)
        with starter.running(batch, cards) as process:
            ready, _, _ = select.select([terminal.fileno(), process.fileno()], [], [])
            has_started = terminal.fileno() in ready
            if has_started and has_terminal():
                terminal.accept().relay_until_end(process)
                process.stop()
            elif has_started:
                terminal.accept().lend_streams()
            result = process.shell.check(process.wait(), "The shell")

    if not has_started or result.code is None:
        cause = result.cause(process.shell.timeout)
        raise Unavailable(f"The shell {cause}:\n{process.shell.tail()}")
    return result.code if result.code >= 0 else _KILLED_BY_SIGNAL - result.code
