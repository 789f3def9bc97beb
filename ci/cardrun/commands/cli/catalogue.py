"""The sessions that a project's settings give. nox and `cardrun run` both run them from here.

A session imports its stage only when it runs, so that `nox --list` stays quick.
"""

import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cardrun.base.errors import CardrunError, UsageError
from cardrun.base.text import first_few, plural, redact
from cardrun.commands.cli.nox_selection import (
    check_parallel_order,
    is_parallel_worker,
    selected_by_parent,
)
from cardrun.commands.cli.session_options import CommandLine, Selection, parse_session_options
from cardrun.config.host import RUN_COMMAND
from cardrun.config.load import load_settings
from cardrun.model.jobs import Job, JobKind, Pipeline, job_graph
from cardrun.model.order import in_order
from cardrun.model.runs import suites_with_tests
from cardrun.stage.options import TESTING, Options, SessionKind

if TYPE_CHECKING:
    from cardrun.stage.context import Context

_Stage = Callable[["Context", Options], None]

_WHAT_A_JOB_RUNS = {JobKind.UNIT: "unit tests", JobKind.CASES: "cases", JobKind.BENCH: "benchmarks"}


@dataclass(frozen=True)
class Entry:
    """One session."""

    description: str
    kind: SessionKind
    stage: _Stage
    tags: Sequence[str] = ()
    # The sessions that run before it, if the same call has selected them.
    after: Sequence[str] = ()


@dataclass
class Catalogue:
    root: Path
    pipelines: Mapping[str, Pipeline]
    # The words that start a session, as its messages are to repeat them.
    command: Sequence[str]
    # In the order in which a tag runs them.
    entries: dict[str, Entry]
    # The exit code of each session that has started in this process.
    codes: dict[str, int] = field(default_factory=dict)

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(tag for entry in self.entries.values() for tag in entry.tags))

    def run(self, name: str, words: Sequence[str], selected: Sequence[str]) -> int:
        """Run a session, unless it has run before its turn. Return its exit code."""
        if name not in self.codes:
            self.codes[name] = 0
            for earlier in self.entries[name].after:
                if earlier in selected:
                    self.run(earlier, words, selected)
            self.codes[name] = self._run(name, words, selected)
        return self.codes[name]

    def read_line(self, words: Sequence[str], selected: Sequence[str]) -> CommandLine:
        kinds = {self.entries[name].kind for name in selected}
        suites = set(suites_with_tests(list(self.pipelines.values())))
        selection = Selection(kinds, set(self.pipelines), suites, self.root)
        return parse_session_options(words, os.environ, selection)

    def _run(self, name: str, words: Sequence[str], selected: Sequence[str]) -> int:
        from cardrun.commands.clean import prune_if_due
        from cardrun.commands.cli.entry import report_error, run_command
        from cardrun.process.cancel import follow_parent
        from cardrun.stage.uploads import results_for_upload

        try:
            line = self.read_line(words, selected)
        except UsageError as error:
            return report_error(error, debug="--debug" in words)

        in_this_call = selected
        if is_parallel_worker(sys.argv):
            tags = {other: entry.tags for other, entry in self.entries.items()}
            in_this_call = selected_by_parent(tags, os.environ)
            follow_parent()  # `nox -j` does not pass a SIGTERM on to its sessions.

        test_jobs = [other for other in in_this_call if self.entries[other].kind in TESTING]
        options = replace(
            line.options,
            sessions=in_this_call,
            is_only_job=len(test_jobs) <= 1,
            command=self.command,
        )
        entry = self.entries[name]
        is_test = entry.kind in TESTING

        def warn_and_run(context: "Context") -> None:
            if line.unused and len(self.codes) == 1:
                context.console.warn(_unused_warning(line.unused, selected, bool(test_jobs)))
            # A person has no use for a URL that a later session finds by itself.
            is_for_a_person = context.console.is_terminal or self.command == RUN_COMMAND
            if "coverage_report" in in_this_call or (is_test and is_for_a_person):
                context = replace(context, shows_outputs=False)
            try:
                with results_for_upload(context, name, options.shard, is_test=is_test):
                    entry.stage(context, options)
            except CardrunError:
                prune_if_due(context)
                raise
            prune_if_due(context)

        return run_command(warn_and_run, root=self.root, assignments=options.set, debug=line.debug)


def read_catalogue(root: Path, command: Sequence[str]) -> Catalogue:
    settings = load_settings(root, os.environ)
    if not settings.file:
        raise UsageError(
            f"{root} has no cardrun settings. Run `cardrun init`, or add [tool.cardrun] to "
            'pyproject.toml with a line such as unit = ["tests"].'
        )

    pipelines = job_graph(settings)
    tags_by_backend = {name: _tags_of_pipeline(pipeline) for name, pipeline in pipelines.items()}
    all_tags = list(dict.fromkeys(chain.from_iterable(tags_by_backend.values())))
    entries = {
        "archive": Entry(
            "Pack the working tree into the store.", SessionKind.ARCHIVE, _archive, all_tags
        ),
        "fetch": Entry("Download, verify and unpack --archive-url.", SessionKind.FETCH, _fetch),
    }
    for job in _in_order_of_sessions(pipelines):
        backend = job.backend.name
        test = partial(_test, backend, job.name)
        if job.kind is JobKind.BUILD:
            description, build = _describe_build(pipelines[backend]), partial(_build, backend)
            entry = Entry(description, SessionKind.BUILD, build, tags_by_backend[backend])
        elif job.kind is JobKind.BENCH:
            entry = Entry(_describe(job), SessionKind.BENCH, test, after=job.after)
        else:
            entry = Entry(_describe(job), SessionKind.TESTS, test, _tags_of_job(job), job.after)
        entries[job.name] = entry

    description = "Combine the jobs' coverage and apply the gates."
    entries["coverage_report"] = Entry(description, SessionKind.REPORT, _report, all_tags)
    return Catalogue(root, pipelines, command, entries)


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


def _describe_build(pipeline: Pipeline) -> str:
    description = f"Build the wheel for {pipeline.backend.name}."
    if pipeline.shared_build.name != pipeline.build.name:
        description += f" It shares that of {pipeline.shared_build.backend.name}."
    return description


def _describe(job: Job) -> str:
    cards = plural(job.cards, "simulated card" if job.is_simulated else "card")
    tests = f"{job.suite} cases" if job.suite else _WHAT_A_JOB_RUNS[job.kind]
    where = f"on {cards}" if job.cards else "without cards"
    if job.nodes > 1:
        where = f"on {job.nodes} nodes with {cards} each"
    return f"Run the {tests} of {job.backend.name} {where}."


def _unused_warning(words: Sequence[str], sessions: Sequence[str], has_tests: bool) -> str:
    warning = f"{redact(shlex.join(words))} is not used by {first_few(sessions)}."
    if has_tests:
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
