"""cardrun's nox sessions. `register()` in a noxfile adds one for each job.

A session imports its stage only when it runs, so that `nox --list` stays quick.
"""

import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import nox
import nox.registry

from cardrun.base.errors import CardrunError, Failed, Unavailable, UsageError
from cardrun.base.text import first_few, plural, redact
from cardrun.commands.cli.nox_selection import (
    check_parallel_order,
    is_parallel_worker,
    remember_selection,
    selected_by_parent,
)
from cardrun.commands.cli.session_options import (
    Selection,
    parse_session_options,
)
from cardrun.config.load import load_settings
from cardrun.model.jobs import Job, JobKind, Pipeline, job_graph
from cardrun.model.order import in_order
from cardrun.model.runs import suites_with_tests
from cardrun.stage.options import TESTING, Options, SessionKind

if TYPE_CHECKING:
    from cardrun.stage.context import Context

__all__ = ["register"]

_Stage = Callable[["Context", Options], None]
_WHY_A_SESSION_FAILED = {
    Failed.code: "it failed",
    UsageError.code: "wrong usage or settings",
    Unavailable.code: "it could not judge",
}
_WHAT_A_JOB_RUNS = {JobKind.UNIT: "unit tests", JobKind.CASES: "cases", JobKind.BENCH: "benchmarks"}


def register() -> None:
    """Add cardrun's sessions for the settings beside the noxfile. A bare `nox` runs none."""
    root = Path.cwd()  # nox has changed to the noxfile's folder.
    pipelines = _read_pipelines(root)
    sessions = _Sessions(root, pipelines)
    add = sessions.add

    tags_by_backend = {name: _tags_of_pipeline(pipeline) for name, pipeline in pipelines.items()}
    all_tags = list(dict.fromkeys(chain.from_iterable(tags_by_backend.values())))
    remember_selection(sys.argv, os.environ)

    description = "Pack the working tree into the store."
    add("archive", description, SessionKind.ARCHIVE, _archive, tags=all_tags)
    add("fetch", "Download, verify and unpack --archive-url.", SessionKind.FETCH, _fetch)

    for job in _in_order_of_sessions(pipelines):
        backend = job.backend.name
        if job.kind is JobKind.BUILD:
            description = _describe_build(pipelines[backend])
            stage = partial(_build, backend)
            add(job.name, description, SessionKind.BUILD, stage, tags=tags_by_backend[backend])
            continue

        stage = partial(_test, backend, job.name)
        if job.kind is JobKind.BENCH:
            add(job.name, _describe(job), SessionKind.BENCH, stage)
        else:
            add(job.name, _describe(job), SessionKind.TESTS, stage, tags=_tags_of_job(job))

    description = "Combine the jobs' coverage and apply the gates."
    add("coverage_report", description, SessionKind.REPORT, _report, tags=all_tags)


def _in_order_of_sessions(pipelines: Mapping[str, Pipeline]) -> list[Job]:
    """A tag runs its sessions in this order, and `nox -j` knows nothing else of `after`."""
    jobs = {}
    needs = {}
    for pipeline in pipelines.values():
        own_jobs = [pipeline.build, pipeline.unit, *pipeline.cases, *pipeline.suite_jobs]
        if pipeline.bench.has_tests:
            own_jobs.append(pipeline.bench)

        for job in own_jobs:
            jobs[job.name] = job
            build = pipeline.shared_build if job is pipeline.build else pipeline.build
            needs[job.name] = [name for name in (build.name, *job.after) if name != job.name]
    return [jobs[name] for name in in_order(needs)]


def _tags_of_job(job: Job) -> list[str]:
    if not job.has_tests:
        return []
    if job.suite:
        return [job.suite, f"{job.backend.name}_{job.suite}"]
    return [job.backend.name]


def _tags_of_pipeline(pipeline: Pipeline) -> list[str]:
    tags = [pipeline.backend.name]
    for job in pipeline.suite_jobs:
        tags += _tags_of_job(job)
    return list(dict.fromkeys(tags))


def _read_pipelines(root: Path) -> dict[str, Pipeline]:
    try:
        settings = load_settings(root, os.environ)
        if not settings.file:
            raise UsageError(
                f"{root} has no cardrun settings. Run `cardrun init`, or add [tool.cardrun] to "
                'pyproject.toml with a line such as unit = ["tests"].'
            )
        return job_graph(settings)
    except CardrunError as error:
        from cardrun.commands.cli.entry import report_error

        raise SystemExit(report_error(error, debug="--debug" in sys.argv)) from None


def _describe_build(pipeline: Pipeline) -> str:
    description = f"Build the wheel for {pipeline.backend.name}."
    if pipeline.shared_build.name != pipeline.build.name:
        description += f" It shares that of {pipeline.shared_build.backend.name}."
    return description


def _describe(job: Job) -> str:
    cards = plural(job.cards, "simulated card" if job.is_simulated else "card")
    tests = f"{job.suite} cases" if job.suite else _WHAT_A_JOB_RUNS[job.kind]
    where = f"on {cards}" if job.cards else "without cards"
    return f"Run the {tests} of {job.backend.name} {where}."


class _Sessions:
    def __init__(self, root: Path, pipelines: Mapping[str, Pipeline]) -> None:
        self._root = root
        self._backends = set(pipelines)
        self._suites = set(suites_with_tests(list(pipelines.values())))
        self._kinds: dict[str, SessionKind] = {}
        self._tags: dict[str, Sequence[str]] = {}
        self._stages: dict[str, _Stage] = {}
        self._after = {job.name: job.after for line in pipelines.values() for job in line.jobs}
        # The exit codes of the sessions that have run before their turn.
        self._early_codes: dict[str, int] = {}
        self._started: set[str] = set()
        self._has_warned = False

    def add(
        self,
        name: str,
        description: str,
        kind: SessionKind,
        stage: _Stage,
        *,
        tags: Sequence[str] = (),
    ) -> None:
        if name in nox.registry.get():
            return  # The project's own session keeps its name.

        def run(session: nox.Session) -> None:
            code = self._early_codes.get(name)
            if code is None:
                code = self._run_in_order(name, session)
            if code:
                session.error(_WHY_A_SESSION_FAILED[code])

        run.__doc__ = description
        # nox starts a session that is not parallel only once all before it have ended.
        allow_parallel = kind is SessionKind.TESTS and not self._after[name]
        decorator = nox.session(
            name=name, python=False, default=False, tags=tags, allow_parallel=allow_parallel
        )
        decorator(run)
        self._kinds[name] = kind
        self._tags[name] = tags
        self._stages[name] = stage

    def _run_in_order(self, name: str, session: nox.Session) -> int:
        """First run the selected sessions that `after` names. nox's `requires` would add others."""
        self._started.add(name)
        for earlier in self._after.get(name, ()):
            is_due = earlier in self._stages and earlier not in self._started
            if is_due and _is_selected(earlier, session):
                session.log(f"Running {earlier} first, since {name} comes after it.")
                self._early_codes[earlier] = self._run_in_order(earlier, session)

        return self._run(name, self._stages[name], session)

    def _run(self, name: str, stage: _Stage, session: nox.Session) -> int:
        from cardrun.commands.clean import prune_if_due
        from cardrun.commands.cli.entry import report_error, run_command
        from cardrun.process.cancel import follow_parent
        from cardrun.stage.uploads import results_for_upload

        selected = [other for other in self._kinds if other == name or _is_selected(other, session)]
        kinds = {self._kinds[other] for other in selected}
        selection = Selection(kinds, self._backends, self._suites)
        try:
            line = parse_session_options(session.posargs, os.environ, selection)
        except UsageError as error:
            return report_error(error, debug="--debug" in session.posargs)

        in_this_call = selected
        if is_parallel_worker(sys.argv):
            in_this_call = selected_by_parent(self._tags, os.environ)
            follow_parent()  # `nox -j` does not pass a SIGTERM on to its sessions.
        test_jobs = [other for other in in_this_call if self._kinds[other] in TESTING]
        options = replace(line.options, sessions=in_this_call, is_only_job=len(test_jobs) <= 1)

        def warn_and_run(context: "Context") -> None:
            if line.unused and not self._has_warned:
                self._has_warned = True
                context.console.warn(_unused_warning(line.unused, selected, selection))

            is_test = self._kinds[name] in TESTING
            try:
                with results_for_upload(context, name, options.shard, is_test=is_test):
                    stage(context, options)
            except CardrunError:
                prune_if_due(context)
                raise
            prune_if_due(context)

        return run_command(warn_and_run, root=self._root, assignments=options.set, debug=line.debug)


def _is_selected(name: str, session: nox.Session) -> bool:
    """nox has no public way to ask this."""
    runner = getattr(session, "_runner", None)
    return name in getattr(runner, "manifest", ())


def _unused_warning(words: Sequence[str], sessions: Sequence[str], selection: Selection) -> str:
    warning = f"{redact(shlex.join(words))} is not used by {first_few(sessions)}."
    if SessionKind.TESTS in selection.kinds:
        warning += " If it is meant for pytest, put it after a second `--`."
    return warning


def _archive(context: "Context", options: Options) -> None:
    from cardrun.stage.archive import archive

    archive(context, options.base)


def _fetch(context: "Context", options: Options) -> None:
    from cardrun.stage.archive import fetch

    fetch(context, options.archive_url)


def _build(backend: str, context: "Context", options: Options) -> None:
    from cardrun.wheels.session import build

    # The graph is made again, because --set may have changed the settings.
    pipeline = job_graph(context.settings)[backend]
    build(context, pipeline, options.archive_url, fresh=options.fresh)


def _test(backend: str, name: str, context: "Context", options: Options) -> None:
    from cardrun.job.run import run_job

    pipeline = job_graph(context.settings)[backend]
    job = pipeline.job_named(name)
    if is_parallel_worker(sys.argv):
        check_parallel_order(name, job.after, options.sessions)
    if job.kind is JobKind.BENCH:
        options = replace(options, shard=None)
    run_job(context, pipeline, job, options)


def _report(context: "Context", options: Options) -> None:
    from cardrun.report.session import report

    report(context, options)
