"""The steps that fill in the report's summary, in the order in which `report` takes them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.text import first_few, plural
from cardrun.config.schema import BackendSettings
from cardrun.coverage_data.analysis import FileAnalysis, analyse
from cardrun.coverage_data.figures import add_up, diff_coverage
from cardrun.coverage_data.gates import GateSettings, apply_gates, files_for_diff_gate
from cardrun.coverage_data.project import Project
from cardrun.coverage_data.recorded_plugin import TRACER_NAME
from cardrun.coverage_data.scope import counted_files, without_other_backends
from cardrun.coverage_data.worker_coverage import MergedData
from cardrun.coverage_data.writing.writers import write_formats
from cardrun.model.jobs import Job
from cardrun.model.manifests import Changes
from cardrun.report.by_job import statements_by_input, statements_by_job
from cardrun.report.inputs.gather import why_nothing_stored
from cardrun.report.inputs.merge import Input, Merger
from cardrun.report.inputs.shards import shard_faults
from cardrun.report.pages.folder import DATA_FILE
from cardrun.report.parse_cache import ParseCache
from cardrun.report.skipped import skipped_everywhere
from cardrun.report.summary import Summary
from cardrun.source.changes import CODE_SUFFIXES
from cardrun.store.stores import Store

_WORKERS_DATA_FILE = "workers.coverage"


def summarise_inputs(
    inputs: list[Input], project: Project, jobs: Sequence[Job], *, allow_partial: bool
) -> Summary:
    """Start the summary with the notes and faults that the inputs give."""
    summary = Summary(inputs, allow_partial=allow_partial)

    summary.notes += _notes_on_data([item for item in inputs if item.is_ok])
    recorded = _plugins_with_records(inputs)
    for plugin in project.config.missing_plugins:
        text = f"The coverage.py plugin {plugin} is not applied: install it beside cardrun."
        if any(plugin in item.bundle.configuring_plugins for item in inputs if item.bundle):
            summary.faults.append(f"{text} It changes coverage.py's settings.")
        elif plugin not in recorded:
            summary.notes.append(text)
    for result in summary.results:
        if result.partial:
            summary.notes.append(f"{result.name} was a partial run, narrowed by pytest arguments.")
        summary.notes += [f"{result.name}: {note}" for note in result.notes]
        if suggested := sorted(result.suggested_memory.items()):
            markers = first_few([f"memory({gib}) on {file}" for file, gib in suggested])
            summary.notes.append(f"{result.name}: Cases could share a card with {markers}.")

    summary.skipped = skipped_everywhere(inputs, {job.name: job.backend.name for job in jobs})
    if summary.skipped.undecided:
        summary.notes.append(summary.skipped.remark)

    summary.faults += shard_faults(inputs)
    for item in inputs:
        if summary.is_fault(item):
            summary.faults.append(f"Unreadable input: {item.detail}")

    return summary


def _plugins_with_records(inputs: Sequence[Input]) -> set[str]:
    """The modules of the plugins that the jobs have asked, so that the report need not."""
    modules = set()
    for item in inputs:
        if item.bundle:
            for record in item.bundle.traced.values():
                modules.add(record.plugin.rpartition(".")[0])
    return modules


def _notes_on_data(merged: Sequence[Input]) -> Iterator[str]:
    plain = [item.name for item in merged if not item.bundle]
    if plain:
        yield f"The source of plain coverage.py data could not be verified: {first_few(plain)}."

    with_blank_lines = set()
    unmapped = set()
    rewritten = set()
    for item in merged:
        rewritten.update(item.rewritten_files)
        with_blank_lines.update(item.files_with_blank_lines_run)
        unmapped.update(item.unmapped_paths)

    if with_blank_lines:
        files = first_few(sorted(with_blank_lines))
        yield f"The data is probably from other source: blank lines ran in {files}."

    line_only = [item.name for item in merged if item.has_line_only_data]
    if line_only and any(item.has_branches for item in merged):
        yield f"Branches are not reported, because of line-only data in {first_few(line_only)}."

    if rewritten:
        yield f"Left out, since the build or a test rewrites them: {first_few(sorted(rewritten))}."

    if unmapped:
        count = plural(len(unmapped), "measured file")
        names = first_few(sorted(unmapped), 3)
        yield f"Left out {count} that the project lacks, or that are not Python: {names}."


def choose_files(
    summary: Summary,
    project: Project,
    *,
    diff_include: Sequence[str],
    backends: Mapping[str, BackendSettings],
    named_backends: Sequence[str],
    traced: Collection[str],
) -> set[str]:
    """The files that count. `named_backends` are in the run even if they left no bundle."""
    packages: set[str] = set()
    other_files: set[str] = set()
    generated: set[str] = set()
    from_bundles: set[str] = set()
    from_plain: set[str] = set()

    for item in summary.inputs:
        if not item.is_ok:
            continue
        if item.bundle:
            packages.update(item.bundle.packages)
            other_files.update(item.bundle.other_files)
            generated.update(item.bundle.generated)
            from_bundles.update(item.executed)
        else:
            from_plain.update(item.executed)

    files = counted_files(
        project,
        packages=packages,
        other_files=other_files,
        traced=traced,
        from_bundles=from_bundles,
        from_plain=from_plain,
        diff_include=diff_include,
        note=summary.notes.append,
    )
    in_run = {result.backend for result in summary.test_results}.union(named_backends)
    return without_other_backends(files - generated, backends, in_run, summary.notes.append)


def any_line_ran(inputs: Sequence[Input], files: set[str]) -> bool:
    for item in inputs:
        for file in files:
            if item.executed.get(file):
                return True
    return False


def no_job_measures(
    inputs: Sequence[Input], jobs: Sequence[Job], sessions: Collection[str]
) -> bool:
    """Whether a job has run, and every input is a job that is meant to give no data."""
    if any(job.is_measured and job.name in sessions for job in jobs):
        return False  # The same call of nox has run a job that should have left data.

    unmeasured = {job.name for job in jobs if not job.is_measured}
    for item in inputs:
        if item.result:
            is_measured = item.result.measured and not item.result.benchmarks
        else:
            # An absent shard has a name such as "cuda_unit.2of4".
            is_measured = item.name.partition(".")[0] not in unmeasured
        if is_measured:
            return False

    return any(item.is_ok and item.result for item in inputs)


def conclude_without_data(summary: Summary, gates: GateSettings, changes: Changes | None) -> None:
    """A run in which no job measures has a report of its tests, and can pass no gate."""
    summary.measured = False
    has_diff_gate = gates.diff_fail_under is not None and changes is not None
    if gates.fail_under is None and not has_diff_gate:
        return

    if not summary.test_results:
        summary.faults.append(
            "A coverage gate is set, and there is no coverage data: benchmarks run without it. "
            "Run a test job too."
        )
    else:
        summary.faults.append(
            "A coverage gate is set, and there is no coverage data: every job of this run has "
            "'measure = false'. Measure one of them, or remove the gate."
        )


def why_no_data(summary: Summary, project: Project, store: Store | None, run: str) -> str:
    """`store` is where the inputs were looked for, or None if they were given."""
    if store and not summary.results:
        return f"There is no coverage data. {why_nothing_stored(store, run)}"

    unmapped = set()
    for item in summary.inputs:
        unmapped.update(item.unmapped_paths)
    if unmapped:
        return (
            f"No measured file that ran maps to a file of {project.checkout}: the data has "
            f"{first_few(sorted(unmapped), 3)}. Run the report in the project, or add a [paths] "
            "entry to its coverage.py settings."
        )

    if any(item.is_ok for item in summary.inputs):
        return "There is no coverage data: no line ran in a file that counts."
    return "There is no coverage data: no input holds any."


def write_data_file(merger: Merger, files: set[str], draft: Path) -> MergedData:
    """Write the merged data of exactly the files that count, whether or not they ran."""
    merger.measurements.files |= files
    counted = merger.measurements.renamed({file: file for file in files})

    traced = {file: record for file, record in merger.traced.items() if file in files}
    counted.tracers |= {file: record.plugin for file, record in traced.items()}
    counted.write(draft / DATA_FILE)
    if not traced:
        return MergedData(draft / DATA_FILE, traced)

    # The published file names the project's own plugins, so the workers need a second one.
    counted.tracers |= dict.fromkeys(traced, TRACER_NAME)
    counted.write(draft / _WORKERS_DATA_FILE)
    return MergedData(draft / _WORKERS_DATA_FILE, traced)


def add_figures(
    summary: Summary,
    project: Project,
    files: set[str],
    changes: Changes | None,
    *,
    data: MergedData,
    cache: ParseCache,
    gates: GateSettings,
    formats: list[str],
    draft: Path,
    console: Console,
) -> None:
    """Analyse the data, apply the gates, and write coverage.py's formats into `draft`."""
    gated = files_for_diff_gate(gates, changes, project)
    changed = gated & files
    # The changes include all that might be templates, most of which are plain documents.
    uncounted = sorted(file for file in gated - files if file.endswith(CODE_SUFFIXES))
    if uncounted:
        summary.notes.append(
            f"Changed, but not among the files that count: {first_few(uncounted)}."
        )

    # Parsing takes most of the time, and the diff gate needs only the changed files.
    needs_total = bool(formats) or gates.fail_under is not None
    to_analyse = sorted(files if needs_total else changed)
    known = cache.load() if needs_total else {}
    analysis = analyse(project, data, to_analyse, console, known=known, formats=bool(formats))
    if needs_total:
        cache.save(analysis.parsed, known)
    has_total_gate = gates.fail_under is not None and not project.config.ignores_errors
    _add_parse_errors(summary, analysis.errors, changed, has_total_gate=has_total_gate)

    analysed = analysis.files
    summary.by_input = statements_by_input(summary.inputs, analysed)
    summary.by_job = statements_by_job(summary.inputs, summary.by_input)
    summary.files = {file: add_up([analysed[file]]) for file in analysed}
    if needs_total:
        _add_total(summary, analysed)
    if changes:
        analysed_changes = {file: analysed[file] for file in analysed if file in changed}
        summary.diff = diff_coverage(changes, analysed_changes, project.read)
    summary.gates = apply_gates(gates, summary.total, summary.diff)

    if formats and analysed:
        write_formats(
            project,
            data,
            analysed,
            console,
            formats=formats,
            out=draft,
            title_suffix=" (simulated cards)" if summary.simulated else "",
        )
        summary.formats = formats


def _add_parse_errors(
    summary: Summary, errors: Mapping[str, str], changed: set[str], *, has_total_gate: bool
) -> None:
    for file, cause in errors.items():
        if file in changed:
            summary.faults.append(f"{file} has changed, and this Python cannot parse it: {cause}")
        elif has_total_gate:
            summary.faults.append(
                f"The total gate needs {file}, and this Python cannot parse it: {cause}\nRun the "
                "report with a later Python, or name the file in coverage.py's setting `omit`."
            )
        else:
            summary.notes.append(f"{file} is left out, since this Python cannot parse it: {cause}")


def _add_total(summary: Summary, analysed: Mapping[str, FileAnalysis]) -> None:
    total = add_up(analysed.values())
    if total.statements:
        summary.total = total
    else:
        summary.faults.append("No file that counts has a statement to measure.")
