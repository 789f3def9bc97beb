"""The coverage report: from the inputs to the output folder and the verdict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.base.hashing import digest
from cardrun.base.text import first_few, suggest
from cardrun.config import values
from cardrun.config.schema import CoverageSettings, Settings
from cardrun.coverage_data.gates import GateSettings
from cardrun.coverage_data.globs import select_files
from cardrun.coverage_data.project import Project, read_coverage_config
from cardrun.model.jobs import Job, select_pipelines
from cardrun.model.keys import bundles_prefix
from cardrun.model.manifests import FORMATS, Changes
from cardrun.model.results import Status
from cardrun.model.runs import select_suites
from cardrun.report.changed_lines import changed_lines
from cardrun.report.history import use_history
from cardrun.report.inputs.gather import (
    ExpectedInput,
    gather,
    given_inputs,
    stored_failed_builds,
    stored_inputs,
)
from cardrun.report.inputs.merge import Merger
from cardrun.report.pages.folder import (
    INDEX_PAGE,
    MARKDOWN_PAGE,
    check_folder,
    clear_folder,
    publish,
)
from cardrun.report.pages.render import write_pages
from cardrun.report.pages.terminal import annotate_uncovered, give_verdict, print_summary
from cardrun.report.parse_cache import ParseCache
from cardrun.report.roster import Expectation, roster
from cardrun.report.subject import find_subject
from cardrun.report.summarise import (
    add_figures,
    any_line_ran,
    choose_files,
    conclude_without_data,
    no_job_measures,
    summarise_inputs,
    why_no_data,
    write_data_file,
)
from cardrun.report.summary import Summary
from cardrun.services.detect import CiRun
from cardrun.source.git import find_git
from cardrun.source.tree import SourceTree
from cardrun.stage.checkout import checkout, default_base, list_project
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.state.folder import StateFolder
from cardrun.store.download import local_path
from cardrun.store.records import Records
from cardrun.suite.cov_options import cov_options_of

_NAME_A_BASE = "\nThe diff gate needs a base. Give --base, or correct 'workflow.branches'."


def report(context: Context, options: Options) -> None:
    """Write the report. Raise if a gate was missed, or if coverage could not be judged."""
    console = context.console
    out = Path(options.out).resolve() if options.out else context.state.report
    given = given_inputs(options.url, context.host.coverage_urls)
    summary = write_report(context, options, given, out)

    print_summary(summary, console)
    project, environ = context.settings.project, context.host.environ
    _show_in_ci(summary, out, context.ci, project=project, environ=environ, console=console)
    console.say(f"Report: {out / INDEX_PAGE}")
    give_verdict(summary, console)


def write_report(
    context: Context, options: Options, given: Sequence[ExpectedInput], out: Path
) -> Summary:
    """With no input `given`, it is on this run's bundles in the store."""
    settings = context.settings
    console = context.console
    environ = context.host.environ
    ci = context.ci

    with _draft_folder(out, given, context.state, console) as draft:
        formats = _parse_formats(options.formats)
        check_folder(out, formats)
        gates = _gate_settings(options, settings.coverage)
        pipelines = select_pipelines(settings, options.backend)
        suites = select_suites(settings, pipelines, options.suite)
        expectation = Expectation(pipelines, bool(options.backend), suites, options.sessions)
        named_backends = [*options.backend, *[job.backend.name for job in expectation.named_jobs()]]

        archive_url = options.archive_url or context.host.archive_url
        archive = checkout(context, archive_url, draft / "source") if archive_url else None
        project = _open_project(archive, settings, expectation.all_jobs, gates, environ, console)
        _check_diff_include(gates.diff_include, project)
        if gates.fail_under is None:
            gates = replace(gates, fail_under=project.config.fail_under)

        # The store is opened only if no input is given.
        store = None
        expected = list(given)
        failed_builds = []
        if not given:
            store = context.stores.own
            prefix = bundles_prefix(ci.id, project.content_id)
            expected = stored_inputs(store, prefix, expectation)
            records = Records(context.access, draft / "build.json")
            failed_builds = stored_failed_builds(store, prefix, expectation, records)

        merger = Merger(project)
        inputs = gather(expected, merger, context.downloader, draft, console)
        inputs = roster(expectation, inputs, failed_builds)
        jobs = [job for pipeline in pipelines for job in pipeline.jobs]

        summary = summarise_inputs(inputs, project, jobs, allow_partial=options.allow_partial)
        summary.subject = find_subject(summary.results, project, ci.branch, environ)
        files = choose_files(
            summary,
            project,
            diff_include=gates.diff_include,
            backends=settings.backends,
            named_backends=named_backends,
            traced=merger.traced,
        )
        changes = _find_changes(
            summary,
            project,
            options,
            gates,
            files=files,
            target=ci.target,
            fallback=default_base(settings, ci, summary.subject.branch),
            environ=environ,
        )

        if any_line_ran(inputs, files):
            data = write_data_file(merger, files, draft)
            # Each worker that the next step forks would count this memory as its own.
            del merger.measurements
            add_figures(
                summary,
                project,
                files,
                changes,
                data=data,
                cache=ParseCache(context, draft / "parsed.msgpack"),
                gates=gates,
                formats=formats,
                draft=draft,
                console=console,
            )
        elif no_job_measures(inputs, jobs, options.sessions):
            conclude_without_data(summary, gates, changes)
        else:
            summary.faults.append(why_no_data(summary, project, store, ci.id))

        if not settings.suites and summary.run.status is Status.PASSED:
            reported = {metric.name for _, metric in summary.metrics}
            if silent := sorted(settings.metrics.keys() - reported):
                summary.notes.append(f"No test has reported the metric {first_few(silent)}.")
        use_history(context, summary, jobs, options.base, draft)
        write_pages(summary, draft)
        publish(draft, out)
    return summary


@contextmanager
def _draft_folder(
    out: Path, given: Sequence[ExpectedInput], state: StateFolder, console: Console
) -> Iterator[Path]:
    """Lock `out`, remove the earlier report there, and yield a folder to write the new one in."""
    local_inputs = []
    for expected in given:
        path = local_path(expected.url) if expected.url else None
        if path:
            local_inputs.append(path.resolve())

    name = f"report-{digest(out)}"
    with state.lock(name, console):
        clear_folder(out, local_inputs, in_state_folder=out == state.report)
        draft = make_empty(state.work(name))
        try:
            yield draft
        finally:
            remove(draft)


def _parse_formats(text: str | None) -> list[str]:
    if text is None:
        return list(FORMATS)

    names = [name.strip().lower() for name in text.split(",")]
    if names == ["none"]:
        return []

    unknown = [name for name in names if name not in FORMATS]
    if unknown:
        raise UsageError(
            f"--formats takes a list of formats, or none alone, and not '{unknown[0]}'. "
            + suggest(unknown[0], FORMATS)
        )
    return [name for name in FORMATS if name in names]


def _gate_settings(options: Options, settings: CoverageSettings) -> GateSettings:
    return GateSettings(
        fail_under=_parse_percent("--fail-under", options.fail_under, settings.fail_under),
        diff_fail_under=_parse_percent(
            "--diff-fail-under", options.diff_fail_under, settings.diff_fail_under
        ),
        diff_include=options.diff_include or settings.diff_include,
    )


def _parse_percent(option: str, text: str | None, default: float | None) -> float | None:
    if text is None:
        return default

    try:
        return values.percent(float(text))
    except ValueError as error:
        raise UsageError(f"{option} must be a number from 0 to 100, not '{text}'.") from error


def _open_project(
    archive: SourceTree | None,
    settings: Settings,
    jobs: Sequence[Job],
    gates: GateSettings,
    environ: Mapping[str, str],
    console: Console,
) -> Project:
    """The source to report on: the archive if there is one, and otherwise the working tree."""
    if archive:
        folder = archive.folder
        files = archive.files
    else:
        folder = settings.project
        _, listing = list_project(folder, environ, console)
        files = listing.files

    measured = [job for job in jobs if job.is_measured]
    pytest_cov = cov_options_of(measured, folder, settings.coverage.rcfile)
    config = read_coverage_config(folder, pytest_cov.config_file)
    config = replace(config, fail_under=pytest_cov.fail_under or config.fail_under)
    if pytest_cov.source and config.fail_under and gates.fail_under is None:
        # The gate was set for these files.
        config = replace(config, source=pytest_cov.source, source_packages=[])

    return Project(
        folder=folder,
        checkout=settings.project,
        files=files,
        build_dir=settings.of().build_dir,
        config=config,
        manifest=archive.manifest if archive else None,
    )


def _check_diff_include(patterns: Sequence[str], project: Project) -> None:
    for pattern in patterns:
        if not select_files([pattern], project.files):
            raise UsageError(
                f"The diff-include pattern '{pattern}' matches no file of {project.checkout}."
            )


def _find_changes(
    summary: Summary,
    project: Project,
    options: Options,
    gates: GateSettings,
    *,
    files: set[str],
    target: str | None,
    fallback: str,
    environ: Mapping[str, str],
) -> Changes | None:
    """The changed lines. Where they are needed and unknown, the summary says why."""
    has_diff_gate = gates.diff_fail_under is not None
    try:
        changes = changed_lines(
            project,
            summary.inputs,
            base=options.base,
            target=target,
            fallback=fallback if has_diff_gate else None,
            counted_files=files,
            environ=environ,
            note=summary.notes.append,
        )
    except Unavailable as error:
        if options.base or has_diff_gate:
            summary.faults.append(str(error) + ("" if options.base or target else _NAME_A_BASE))
        else:
            # A pull request with no diff gate has asked for nothing that needs the base.
            summary.notes.append(str(error))
        return None

    return changes


def _show_in_ci(
    summary: Summary,
    out: Path,
    ci: CiRun,
    *,
    project: Path,
    environ: Mapping[str, str],
    console: Console,
) -> None:
    if ci.service:
        git = find_git(project, environ)
        prefix = git.text("rev-parse", "--show-prefix") if git else ""
        annotate_uncovered(summary, prefix, console)

    ci.write_summary(out / MARKDOWN_PAGE)
