"""The invoke door: `namespace` for a tasks.py, and the `cardrun` command with the same tasks.

Stages are imported when their task runs, so that `invoke --list` stays quick.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.collection import Collection
from invoke.context import Context as Invocation
from invoke.exceptions import Exit
from invoke.program import Program
from invoke.tasks import task

from cardrun import __version__
from cardrun.base.errors import UsageError
from cardrun.commands.entry import run_command
from cardrun.config.load import find_root
from cardrun.pages.folder import retire

if TYPE_CHECKING:
    from cardrun.pipeline.context import Context


def _run(stage: Callable[["Context"], object], assignments: Sequence[str] = ()) -> None:
    # invoke ignores what a task returns.
    if code := run_command(stage, assignments=assignments):
        raise Exit(code=code)


def _root_or_here() -> Path:
    try:
        return find_root(Path.cwd())
    except UsageError:
        return Path.cwd()


def _without_value(option: str, values: list[str] | None) -> int:
    """How often a repeatable option came with no value. invoke drops those in silence."""
    return max(0, sum(word.partition("=")[0] == option for word in sys.argv) - len(values or ()))


def _values(option: str, values: list[str] | None) -> list[str]:
    if _without_value(option, values):
        raise UsageError(f"{option} needs a value.")
    return values or []


@task(
    iterable=["url", "diff_include", "backend"],
    auto_shortflags=False,
    help={
        "url": "A bundle, archive, data file or folder. Repeatable. Default: the COVERAGE_*_URL "
        "variables, else this run's bundles in the store.",
        "base": "The git ref that changed lines are measured from.",
        "fail_under": "Least total coverage, in percent.",
        "diff_fail_under": "Least coverage of changed lines, in percent.",
        "diff_include": "Only changed files that match this pattern count. Repeatable.",
        "formats": "Some of xml,json,lcov,html, or none. Default: all.",
        "allow_partial": "Judge the rest when an input is unreadable.",
        "backend": "Expect every job of this backend. Repeatable.",
        "archive_url": "Report on this source archive, not on the working tree.",
        "out": "The output folder. Default: .cardrun/report.",
    },
)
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
) -> None:
    """Combine the jobs' coverage into one report and apply the gates."""
    with suppress(OSError):
        retire(Path(out) if out else _root_or_here() / ".cardrun/report")
    from cardrun.pipeline.report import ReportOptions, report

    def stage(context: "Context") -> None:
        gates = (fail_under, diff_fail_under, _values("--diff-include", diff_include))
        # An unquoted empty variable leaves --url without a value: that input is absent.
        urls = [*(url or ()), *[""] * _without_value("--url", url)]
        backends = _values("--backend", backend)
        report(
            context,
            ReportOptions(urls, base, *gates, formats, allow_partial, backends, archive_url, out),
        )

    _run(stage)


@task(auto_shortflags=False, help={"backend": "Only this backend.", "json": "Print JSON."})
def cards(_: Invocation, backend: str | None = None, json: bool = False) -> None:
    """Show each card with its memory, its holder and the queue."""
    from cardrun.commands.cards import show_cards

    _run(lambda context: show_cards(context, backend, as_json=json))


@task(iterable=["backend"], auto_shortflags=False, help={"backend": "Only this one. Repeatable."})
def doctor(_: Invocation, backend: list[str] | None = None) -> None:
    """Check that this machine can run the jobs, and say how to mend what is wrong."""
    from cardrun.commands import doctor

    _run(lambda context: doctor.doctor(context, _values("--backend", backend)))


@task(
    auto_shortflags=False, help={"format": "table, markdown or json.", "json": "As --format json."}
)
def matrix(_: Invocation, format: str = "table", json: bool = False) -> None:
    """Show which test files run on which backend and job, and what is skipped and why."""
    from cardrun.commands import matrix

    _run(lambda context: matrix.matrix(context, "json" if json else format))


@task(
    iterable=["backend"],
    auto_shortflags=False,
    help={
        "service": "github or azure.",
        "backend": "Only this one. Repeatable.",
        "out": "The file to write. Default: the service's usual place.",
        "check": "Write nothing, and fail if the file is stale.",
    },
)
def workflow(
    _: Invocation,
    service: str,
    backend: list[str] | None = None,
    out: str | None = None,
    check: bool = False,
) -> None:
    """Write a CI service's workflow from the job graph."""
    from cardrun.commands.workflow import workflow

    _run(
        lambda context: workflow(context, service, _values("--backend", backend), out, check=check)
    )


@task(
    iterable=["backend"],
    auto_shortflags=False,
    help={
        "backend": "Only this one. Repeatable.",
        "base": "The git ref that changed lines are measured from.",
    },
)
def submit(_: Invocation, backend: list[str] | None = None, base: str | None = None) -> None:
    """Run the job graph on a Slurm cluster, and wait for the verdict."""
    from cardrun.commands.submit import submit

    _run(lambda context: submit(context, _values("--backend", backend), base))


@task(
    auto_shortflags=False,
    help={"days": "Keep what was used within so many days.", "dry_run": "Only list."},
)
def clean(_: Invocation, days: str = "14", dry_run: bool = False) -> None:
    """Remove old work folders, environments and entries of a folder store."""
    from cardrun.commands.clean import clean

    _run(lambda context: clean(context, days, dry_run=dry_run))


@task(auto_shortflags=False, help={"url": "A file in the S3 store.", "hours": "At most 168."})
def sign(_: Invocation, url: str, hours: str = "24") -> None:
    """Print a URL under which a stored file can be read without keys, for a while."""
    from cardrun.commands.sign import sign

    _run(lambda context: sign(context, url, hours))


@task
def init(_: Invocation) -> None:
    """Write settings, noxfile.py and tasks.py for the project here. Nothing is overwritten."""
    from cardrun.commands.init.command import init

    names = sorted(each.__name__ for each in namespace.tasks.values() if each.__name__ != "init")
    _run(lambda context: init(context, names))


@task(
    auto_shortflags=False,
    # invoke has no optional positional argument, so it is one only when a word follows.
    positional=["job"] * any(a == "config" and b[:1] != "-" for a, b in pairwise(sys.argv)),
    iterable=["set"],
    help={
        "job": "Such as xpu_4cards. Default: every job, without the defaults.",
        "set": "KEY=VALUE, as a session takes it. Repeatable.",
    },
)
def config(_: Invocation, job: str | None = None, set: list[str] | None = None) -> None:
    """Print a job's resolved settings, and where each comes from."""
    from cardrun.commands.config import config

    _run(lambda context: config(context, job), set or ())


namespace = Collection(
    init, config, coverage_report, cards, doctor, matrix, workflow, submit, clean, sign
)
program = Program(namespace=namespace, name="cardrun", version=__version__)
