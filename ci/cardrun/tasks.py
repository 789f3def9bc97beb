"""cardrun's invoke tasks: `namespace` for a tasks.py, and the `cardrun` command with the same ones.

A task imports its code only when it runs, so that `invoke --list` stays quick.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from invoke.collection import Collection
from invoke.context import Context as Invocation
from invoke.exceptions import Exit
from invoke.program import Program
from invoke.tasks import Task

from cardrun import __version__
from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.commands.cli.entry import run_command
from cardrun.commands.cli.task_arguments import (
    count_missing_values,
    has_positional_argument,
    require_values,
)
from cardrun.commands.cli.task_help import COMMON_OPTIONS, TASK_OPTIONS
from cardrun.config.host import read_host
from cardrun.config.load import find_root
from cardrun.report.pages.folder import discard_report
from cardrun.stage.context import Context
from cardrun.state.folder import STATE_FOLDER_NAME, StateFolder


def _task(
    *, repeatable: Sequence[str] = (), positional: Sequence[str] = ()
) -> Callable[[Callable[..., None]], "Task[Any]"]:
    """Make a task that has only long options, with their texts from `task_help`."""

    def decorate(function: Callable[..., None]) -> "Task[Any]":
        option_help = {**TASK_OPTIONS[function.__name__], "debug": COMMON_OPTIONS["--debug"]}
        return Task(
            function,
            iterable=repeatable,
            positional=positional,
            help=option_help,
            auto_shortflags=False,
        )

    return decorate


def _run(
    command: Callable[[Context], object], *, debug: bool, assignments: Sequence[str] = ()
) -> None:
    code = run_command(command, assignments=assignments, debug=debug)
    if code:
        raise Exit(code=code)  # invoke ignores what a task returns.


def _backends(values: list[str] | None) -> list[str]:
    return require_values(sys.argv, "--backend", values)


@_task(repeatable=["url", "diff_include", "backend", "suite"])
def coverage_report(
    _: Invocation,
    url: list[str] | None = None,
    base: str | None = None,
    fail_under: str | None = None,
    diff_fail_under: str | None = None,
    diff_include: list[str] | None = None,
    formats: str | None = None,
    allow_partial: bool = False,
    backend: list[str] | None = None,
    archive_url: str | None = None,
    out: str | None = None,
    debug: bool = False,
    suite: list[str] | None = None,
) -> None:
    """Combine the jobs' coverage into one report and apply the gates."""
    # This comes before all that can fail, so that an earlier report never passes for the new one.
    with suppress(OSError):
        discard_report(Path(out) if out else _default_report_folder(), in_state_folder=not out)

    from cardrun.report.session import ReportOptions, report

    # The report counts a --url without a value as an input that is absent.
    urls = list(url or ())
    urls += [""] * count_missing_values(sys.argv, "--url", urls)

    def run_report(context: Context) -> None:
        options = ReportOptions(
            url=urls,
            base=base,
            fail_under=fail_under,
            diff_fail_under=diff_fail_under,
            diff_include=require_values(sys.argv, "--diff-include", diff_include),
            formats=formats,
            allow_partial=allow_partial,
            backend=_backends(backend),
            suite=require_values(sys.argv, "--suite", suite),
            archive_url=archive_url,
            out=out,
        )
        report(context, options)

    _run(run_report, debug=debug)


def _default_report_folder() -> Path:
    chosen = read_host(os.environ).state_dir
    if chosen:
        return StateFolder(chosen).report

    try:
        root = find_root(Path.cwd())
    except UsageError:
        root = Path.cwd()  # The error is shown when the task reads the settings.
    return StateFolder(root / STATE_FOLDER_NAME).report


@_task()
def history(
    _: Invocation,
    days: str = "30",
    json: bool = False,
    out: str | None = None,
    pull_requests: bool = False,
    *,
    debug: bool = False,
) -> None:
    """Show flaky and failing tests, card-hours, and coverage and benchmarks over time."""
    from cardrun.commands.history import history

    def run_history(context: Context) -> None:
        history(context, days, out, as_json=json, pull_requests=pull_requests)

    _run(run_history, debug=debug)


@_task()
def cards(
    _: Invocation, backend: str | None = None, json: bool = False, debug: bool = False
) -> None:
    """Show each card with its memory, its holder and the queue."""
    from cardrun.commands.cards import show_cards

    _run(lambda context: show_cards(context, backend, as_json=json), debug=debug)


@_task(repeatable=["backend"])
def doctor(
    _: Invocation,
    backend: list[str] | None = None,
    debug: bool = False,
    run: bool = False,
    json: bool = False,
) -> None:
    """Check that this machine can run the jobs, and say how to fix what is wrong."""
    from cardrun.commands.doctor.command import doctor

    _run(lambda context: doctor(context, _backends(backend), run=run, as_json=json), debug=debug)


@_task()
def matrix(_: Invocation, format: str = "table", json: bool = False, debug: bool = False) -> None:
    """Show which test files run on which backend and job, and what is skipped and why."""
    from cardrun.commands.matrix import matrix

    output_format = "json" if json else format
    _run(lambda context: matrix(context, output_format), debug=debug)


@_task(positional=["job"])
def shell(
    _: Invocation,
    job: str,
    command: str | None = None,
    cards: str | None = None,
    fresh: bool = False,
    *,
    debug: bool = False,
) -> None:
    """Enter a job's environment, container and source copy, with its cards leased."""
    from cardrun.commands.shell import shell

    codes = []
    _run(
        lambda context: codes.append(shell(context, job, command, cards, fresh=fresh)), debug=debug
    )
    if codes[0]:
        raise Exit(code=codes[0])


@_task(positional=["job"])
def apply_updates(_: Invocation, job: str, debug: bool = False) -> None:
    """Bring the files that a job's last run has updated, such as snapshots, into the checkout."""
    from cardrun.commands.apply_updates import apply_updates

    _run(lambda context: apply_updates(context, job), debug=debug)


@_task(positional=["job"])
def why(_: Invocation, job: str, file: str | None = None, debug: bool = False) -> None:
    """Say which files a job's last run has reused, and why it ran the others."""
    from cardrun.commands.why import why

    _run(lambda context: why(context, job, file), debug=debug)


@_task(positional=["service"], repeatable=["backend"])
def workflow(
    _: Invocation,
    service: str,
    backend: list[str] | None = None,
    out: str | None = None,
    check: bool = False,
    *,
    debug: bool = False,
) -> None:
    """Write a CI service's workflow from the job graph."""
    from cardrun.commands.workflow import workflow

    def run_workflow(context: Context) -> None:
        workflow(context, service, _backends(backend), out, check=check)

    _run(run_workflow, debug=debug)


@_task(repeatable=["backend", "suite"])
def submit(
    _: Invocation,
    backend: list[str] | None = None,
    base: str | None = None,
    suite: list[str] | None = None,
    *,
    debug: bool = False,
) -> None:
    """Run the job graph on a Slurm cluster, and wait for the verdict."""
    from cardrun.commands.submit import submit

    def run_submit(context: Context) -> None:
        submit(context, _backends(backend), require_values(sys.argv, "--suite", suite), base)

    _run(run_submit, debug=debug)


@_task()
def clean(_: Invocation, days: str = "14", dry_run: bool = False, debug: bool = False) -> None:
    """Remove old work folders, environments and entries of a folder store."""
    from cardrun.commands.clean import clean

    _run(lambda context: clean(context, days, dry_run=dry_run), debug=debug)


@_task(positional=["url"])
def sign(_: Invocation, url: str, hours: str = "24", debug: bool = False) -> None:
    """Print a URL under which a stored file can be read without keys, for a while."""
    from cardrun.commands.sign import sign

    _run(lambda context: sign(context, url, hours), debug=debug)


@_task()
def init(_: Invocation, debug: bool = False) -> None:
    """Write settings, noxfile.py and tasks.py for the project here. Nothing is overwritten."""
    from cardrun.commands.init.command import init

    other_tasks = sorted(TASK_OPTIONS.keys() - {"init"})
    _run(lambda context: init(context, other_tasks), debug=debug)


@_task(
    positional=["job"] if has_positional_argument(sys.argv, "config") else [], repeatable=["set"]
)
def config(
    _: Invocation, job: str | None = None, set: list[str] | None = None, debug: bool = False
) -> None:
    """Print a job's resolved settings, and where each comes from."""
    from cardrun.commands.config import config

    _run(lambda context: config(context, job), debug=debug, assignments=set or ())


@_task()
def schema(_: Invocation, debug: bool = False) -> None:
    """Print the JSON schema of cardrun.toml, for editors."""
    from cardrun.config.json_schema import schema_text

    # This does not read the settings, because it is most useful while they are wrong. It starts no
    # command either, so --debug has nothing to show.
    Console().say(schema_text())


class _Program(Program):
    """invoke's program, with cardrun's help and cardrun's meaning of --debug."""

    def parse_core_args(self) -> None:
        super().parse_core_args()

        # invoke would turn on its own debug log for a --debug that comes before the task.
        self._debug_all_tasks = self.args.debug.value
        self.args.debug.value = False

    def parse_tasks(self) -> None:
        # invoke would take the --help in `cardrun sign --help` for the missing positional argument.
        words = self.core.unparsed
        if "--help" in words or "-h" in words:
            first_task = self.collection.tasks.get(words[0])
            if first_task and first_task.positional:
                self.args.help.value = words[0]
                words.clear()

        super().parse_tasks()

    def execute(self) -> None:
        if self._debug_all_tasks:
            for parsed_task in self.tasks:
                parsed_task.args["debug"].value = True

        super().execute()

    def print_help(self) -> None:
        print(f"Usage: {self.binary} [--debug] TASK [options]\n\nTasks:\n")
        tasks = sorted(self.collection.tasks.items())
        self.print_columns([(name, task.__doc__) for name, task in tasks])

        print("Options:\n")
        self.print_columns(list(COMMON_OPTIONS.items()))

    def print_task_help(self, name: str) -> None:
        usage = [self.binary, name]
        rows = []
        for flag, argument in self.parser.contexts[name].flags.items():
            if argument.positional:
                usage.append(argument.name.upper())
                rows.append((argument.name.upper(), argument.help))
            elif argument.takes_value:
                rows.append((f"{flag} VALUE", argument.help))
            else:
                rows.append((flag, argument.help))

        print(f"Usage: {' '.join(usage)} [options]\n")
        print(f"{self.collection[name].__doc__}\n\nOptions:\n")
        self.print_columns(rows)


namespace = Collection(
    init,
    config,
    schema,
    coverage_report,
    history,
    cards,
    doctor,
    matrix,
    shell,
    apply_updates,
    why,
    workflow,
    submit,
    clean,
    sign,
)
program = _Program(namespace=namespace, name="cardrun", version=__version__)
