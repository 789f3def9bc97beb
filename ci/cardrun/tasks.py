"""cardrun's invoke tasks: `namespace` for a tasks.py, and the `cardrun` command with the same ones.

A task imports its code only when it runs, so that `invoke --list` stays quick.
"""

import inspect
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
from cardrun.base.text import suggest
from cardrun.commands.cli.entry import report_error, run_command
from cardrun.commands.cli.task_arguments import (
    count_missing_values,
    has_positional_argument,
    require_values,
)
from cardrun.config.host import read_host
from cardrun.config.load import find_root
from cardrun.report.pages.folder import discard_report
from cardrun.stage.context import Context
from cardrun.stage.options import OPTIONS, Options
from cardrun.state.folder import STATE_FOLDER_NAME, StateFolder

# The type of an option that can be repeated.
_Repeated = list[str] | None
_COMMON_OPTIONS = {
    "--debug": "Show every command, and the traceback behind an error.",
    "-h, --help": "Show this help. After a task's name, show that task's options.",
    "-l, --list": "List the tasks.",
    "-V, --version": "Show cardrun's version.",
}
_BACKEND = "Only this backend. Repeatable."
_JOB = "A test job, such as cuda_4cards."
_JSON = "Print JSON."


def _task(
    *, positional: Sequence[str] = (), **texts: str
) -> Callable[[Callable[..., None]], "Task[Any]"]:
    """Make a task that has only long options. `texts` are the help of those that sessions lack."""

    def decorate(function: Callable[..., None]) -> "Task[Any]":
        _, *options = inspect.signature(function).parameters.values()
        known = {"debug": _COMMON_OPTIONS["--debug"], **texts}
        return Task(
            function,
            iterable=[option.name for option in options if option.annotation == _Repeated],
            positional=positional,
            help={
                option.name: known.get(option.name) or OPTIONS[option.name].help
                for option in options
            },
            auto_shortflags=False,
        )

    return decorate


def _run(
    command: Callable[[Context], object], *, debug: bool, assignments: Sequence[str] = ()
) -> None:
    code = run_command(command, assignments=assignments, debug=debug)
    if code:
        raise Exit(code=code)  # invoke ignores what a task returns.


def _backends(values: _Repeated) -> list[str]:
    return require_values(sys.argv, "--backend", values)


@_task()
def coverage_report(
    _: Invocation,
    url: _Repeated = None,
    base: str | None = None,
    fail_under: str | None = None,
    diff_fail_under: str | None = None,
    diff_include: _Repeated = None,
    formats: str | None = None,
    allow_partial: bool = False,
    backend: _Repeated = None,
    archive_url: str | None = None,
    out: str | None = None,
    debug: bool = False,
    suite: _Repeated = None,
) -> None:
    """Combine the jobs' coverage into one report and apply the gates."""
    # This comes before all that can fail, so that an earlier report never passes for the new one.
    with suppress(OSError):
        discard_report(Path(out) if out else _default_report_folder(), in_state_folder=not out)

    from cardrun.report.session import report

    # The report counts a --url without a value as an input that is absent.
    urls = list(url or ())
    urls += [""] * count_missing_values(sys.argv, "--url", urls)

    def run_report(context: Context) -> None:
        options = Options(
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


@_task(
    days="How many days to look back. Default: 30.",
    json=_JSON,
    out="The folder for the page. Default: .cardrun/history.",
    pull_requests="Count the runs of pull requests too.",
)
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


@_task(backend="Only this backend.", json=_JSON)
def cards(
    _: Invocation, backend: str | None = None, json: bool = False, debug: bool = False
) -> None:
    """Show each card with its memory, its holder and the queue."""
    from cardrun.commands.cards import show_cards

    _run(lambda context: show_cards(context, backend, as_json=json), debug=debug)


@_task(
    backend=_BACKEND,
    run="Also lease cards, and ask each backend's framework which of them it sees.",
    json="Print JSON, with the probes' raw output.",
)
def doctor(
    _: Invocation,
    backend: _Repeated = None,
    debug: bool = False,
    run: bool = False,
    json: bool = False,
) -> None:
    """Check that this machine can run the jobs, and say how to fix what is wrong."""
    from cardrun.commands.doctor.command import doctor

    _run(lambda context: doctor(context, _backends(backend), run=run, as_json=json), debug=debug)


@_task(format="table, markdown or json. Default: table.", json="The same as --format json.")
def matrix(_: Invocation, format: str = "table", json: bool = False, debug: bool = False) -> None:
    """Show which test files run on which backend and job, and what is skipped and why."""
    from cardrun.commands.matrix import matrix

    output_format = "json" if json else format
    _run(lambda context: matrix(context, output_format), debug=debug)


@_task(
    positional=["job"],
    job=_JOB,
    command="Run this shell command, and exit with its code.",
    cards="Lease only this many cards. Default: all the job's.",
)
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


@_task(positional=["job"], job=_JOB)
def apply_updates(_: Invocation, job: str, debug: bool = False) -> None:
    """Bring the files that a job's last run has updated, such as snapshots, into the checkout."""
    from cardrun.commands.apply_updates import apply_updates

    _run(lambda context: apply_updates(context, job), debug=debug)


@_task(positional=["job"], job=_JOB, file="Only this test file, or those in this folder.")
def why(_: Invocation, job: str, file: str | None = None, debug: bool = False) -> None:
    """Say why a job's last run has built, installed and run what it did."""
    from cardrun.commands.why import why

    _run(lambda context: why(context, job, file), debug=debug)


@_task(
    positional=["service"],
    service="github, azure, gitlab or buildkite.",
    backend=_BACKEND,
    out="The file to write. Default: the service's usual place.",
    check="Write nothing, and fail if the file is stale.",
)
def workflow(
    _: Invocation,
    service: str,
    backend: _Repeated = None,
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


@_task(
    positional=["job", "test"],
    job=_JOB,
    test="A test's id, or a test file.",
    good="A commit on which it passes. Default: its last pass in the history.",
    bad="A commit on which it fails. Default: the first failure after that, or with --good, HEAD.",
)
def bisect(
    _: Invocation,
    job: str,
    test: str,
    good: str | None = None,
    bad: str | None = None,
    *,
    debug: bool = False,
) -> None:
    """Find the first commit on which a test fails, or its metric is worse."""
    from cardrun.commands.bisect.command import bisect

    _run(lambda context: bisect(context, job, test, good, bad), debug=debug)


@_task(backend=_BACKEND)
def publish_wheels(
    _: Invocation,
    backend: _Repeated = None,
    suite: _Repeated = None,
    archive_url: str | None = None,
    debug: bool = False,
) -> None:
    """Add the tested wheels of a green run to a page in the store, for `pip -f`."""
    from cardrun.commands.publish import publish_wheels

    def run_publish(context: Context) -> None:
        suites = require_values(sys.argv, "--suite", suite)
        options = Options(backend=_backends(backend), suite=suites, archive_url=archive_url)
        publish_wheels(context, options)

    _run(run_publish, debug=debug)


@_task(backend=_BACKEND)
def submit(
    _: Invocation,
    backend: _Repeated = None,
    base: str | None = None,
    suite: _Repeated = None,
    *,
    debug: bool = False,
) -> None:
    """Run the job graph on a Slurm cluster, and wait for the verdict."""
    from cardrun.commands.submit import submit

    def run_submit(context: Context) -> None:
        submit(context, _backends(backend), require_values(sys.argv, "--suite", suite), base)

    _run(run_submit, debug=debug)


@_task(
    days="Keep what was used within this many days. Default: 14.",
    dry_run="List the folders, and remove nothing.",
)
def clean(_: Invocation, days: str = "14", dry_run: bool = False, debug: bool = False) -> None:
    """Remove old work folders, environments and entries of a folder store."""
    from cardrun.commands.clean import clean

    _run(lambda context: clean(context, days, dry_run=dry_run), debug=debug)


@_task(
    positional=["url"],
    url="A file in the S3 store.",
    hours="How long the URL works, at most 168. Default: 24.",
)
def sign(_: Invocation, url: str, hours: str = "24", debug: bool = False) -> None:
    """Print a URL under which a stored file can be read without keys, for a while."""
    from cardrun.commands.sign import sign

    _run(lambda context: sign(context, url, hours), debug=debug)


@_task()
def init(_: Invocation, debug: bool = False) -> None:
    """Write settings, noxfile.py and tasks.py for the project here. Nothing is overwritten."""
    from cardrun.commands.init.command import init

    other_tasks = sorted(task.__name__ for task in namespace.tasks.values() if task.name != "init")
    _run(lambda context: init(context, other_tasks), debug=debug)


@_task(
    positional=["job"] if has_positional_argument(sys.argv, "config") else [],
    job="A job, as in `cardrun config xpu_4cards`, where --job is left out. "
    "Default: every job, without the defaults.",
    set="KEY=VALUE, as a session takes it. Repeatable.",
)
def config(
    _: Invocation, job: str | None = None, set: _Repeated = None, debug: bool = False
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

    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:
        program, *words = argv or sys.argv
        if words in (["--help", "run"], ["-h", "run"]):
            words.reverse()
        position = 1 if words[:1] == ["--debug"] else 0
        task = "".join(words[position : position + 1])
        # invoke's parser takes neither several names nor the words after `--`.
        if task == "run":
            from cardrun.commands.run import run

            if position:
                os.environ["CARDRUN_DEBUG"] = "1"
            sys.exit(run(words[position + 1 :]))

        if task and not task.startswith("-"):
            words[position] = task.replace("_", "-")
            if words[position] not in namespace.task_names:
                hint = suggest(task, ["run", *namespace.task_names])
                error = UsageError(
                    f"There is no task '{task}'. {hint} Jobs start with `cardrun run`."
                )
                sys.exit(report_error(error, debug=False))
        super().run([program, *words], exit)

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
        rows = [(name, task.__doc__) for name, task in tasks]
        self.print_columns([("run", "Run jobs or tags. `cardrun run --help` lists them."), *rows])

        print("Options:\n")
        self.print_columns(list(_COMMON_OPTIONS.items()))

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
    bisect,
    publish_wheels,
    workflow,
    submit,
    clean,
    sign,
)
program = _Program(namespace=namespace, name="cardrun", version=__version__)
