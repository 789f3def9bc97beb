"""The coverage report: from the inputs to the output folder and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.base.hashing import digest
from cardrun.base.text import first_few, suggest
from cardrun.config import values
from cardrun.coverage_data.analysis import analyse, write_formats
from cardrun.coverage_data.figures import Gate, diff_of, share_of, statements_by_job
from cardrun.coverage_data.globs import selected
from cardrun.coverage_data.merge import Input, Merger
from cardrun.coverage_data.project import Project, read_rules
from cardrun.coverage_data.scope import counted_files, without_tests
from cardrun.coverage_data.shards import shard_faults
from cardrun.model.jobs import select_pipelines
from cardrun.model.manifests import Changes, Manifest
from cardrun.pages import folder as output
from cardrun.pages.folder import FORMATS
from cardrun.pages.render import write_pages
from cardrun.pages.summary import Summary, notes_on
from cardrun.pages.terminal import annotate, print_summary
from cardrun.pipeline.changed_lines import changed_lines
from cardrun.pipeline.checkout import checkout, list_project
from cardrun.pipeline.context import Context
from cardrun.pipeline.gather import (
    gather,
    given_inputs,
    missing_jobs,
    stored_inputs,
    why_nothing_stored,
)
from cardrun.source.files import content_id
from cardrun.source.git import find_git
from cardrun.store.download import local_path


@dataclass(frozen=True)
class ReportOptions:
    """As they were typed. The stage checks them, after it has taken the last report away."""

    url: Sequence[str] = ()
    base: str | None = None
    fail_under: str | None = None
    diff_fail_under: str | None = None
    diff_include: Sequence[str] = ()
    formats: str | None = None
    allow_partial: bool = False
    backend: Sequence[str] = ()
    archive_url: str | None = None
    out: str | None = None


def report(context: Context, options: ReportOptions) -> None:
    out = Path(options.out).resolve() if options.out else context.state.report
    given = [local_path(each.url) for each in given_inputs(context, options.url) if each.url]
    with context.state.lock(name := f"report-{digest(out)}", context.console):
        output.clear(out, [path.resolve() for path in given if path])
        scratch = make_empty(context.state.work(name))
        try:
            summary = _Report(context, options, scratch).make()
            write_pages(summary, scratch)
            output.publish(scratch, out)
        finally:
            remove(scratch)
    _tell(context, summary, out)
    verdict = summary.verdict + (f" ({'; '.join(summary.caveats)})" if summary.caveats else "")
    if summary.faults:
        raise Unavailable("\n".join([f"{verdict}:", *summary.faults]))
    if missed := [f"{gate}." for gate in summary.gates if not gate.passed]:
        lacking = [f"{each.name} ({each.status})" for each in summary.inputs if each.status != "ok"]
        without = [f"That is without {first_few(lacking, 20)}."] if lacking else []
        raise Failed("\n".join([f"{verdict}:", *missed, *without]))
    context.console.say(f"{verdict}.")


def _tell(context: Context, summary: Summary, out: Path) -> None:
    print_summary(summary, context.console)
    if context.ci.service:
        git = find_git(context.settings.project, context.host.environ)
        annotate(summary, git.text("rev-parse", "--show-prefix") if git else "", context.console)
    if context.ci.summary_file:
        with context.ci.summary_file.open("ab") as steps:
            steps.write((out / "summary.md").read_bytes())
    context.console.say(f"Report: {out / 'index.html'}")


class _Report:
    def __init__(self, context: Context, options: ReportOptions, scratch: Path) -> None:
        self.context, self.options, self.scratch = context, options, scratch
        settings = context.settings
        self.formats = _formats(options.formats)
        self.least = _percent("--fail-under", options.fail_under, settings.coverage.fail_under)
        self.diff_least = _percent(
            "--diff-fail-under", options.diff_fail_under, settings.coverage.diff_fail_under
        )
        select_pipelines(settings, options.backend)
        self.manifest: Manifest | None = None
        if url := options.archive_url or context.host.archive_url:
            tree = checkout(context, url, scratch / "source")
            folder, files, self.manifest = tree.folder, tree.files, tree.manifest
        else:
            folder, (_, files) = (
                settings.project,
                list_project(settings.project, context.host.environ, context.console),
            )
        self.project = Project(
            folder, settings.project, files, settings.of().build_dir, read_rules(folder)
        )
        self.least = self.project.rules.fail_under if self.least is None else self.least
        self.includes = options.diff_include or settings.coverage.diff_include
        for pattern in self.includes:
            if not selected([pattern], files):
                raise UsageError(
                    f"The diff-include pattern '{pattern}' matches no file of {settings.project}."
                )
        self.content_id = cache(
            lambda: self.manifest.content_id if self.manifest else content_id(folder, files)
        )

    def make(self) -> Summary:
        context, options = self.context, self.options
        wanted = given_inputs(context, options.url) or stored_inputs(
            context, self.content_id(), options.backend
        )
        merger = Merger(self.project)
        summary = Summary(inputs := gather(context, wanted, merger, self.scratch))
        inputs += missing_jobs(context, inputs, options.backend)
        summary.notes += notes_on(inputs, self.project)
        summary.faults += shard_faults(inputs)
        if not options.allow_partial:
            unreadable = (each for each in inputs if each.status == "unreadable")
            summary.faults += [f"Unreadable input: {each.detail}" for each in unreadable]
        changes = self._changes(summary)
        files = self._counted(summary)
        if not any(each.executed.get(file) for each in inputs for file in files):
            summary.faults.append(self._why_no_data(inputs))
            return summary
        merger.measured.files |= files
        merger.measured.renamed({file: file for file in files}).write(self.scratch / ".coverage")
        del merger  # Before the workers are forked, which would each count its memory.
        self._analyse(summary, files, changes)
        return summary

    def _changes(self, summary: Summary) -> Changes | None:
        records = [each.bundle for each in summary.inputs if each.bundle and each.bundle.changes]
        recorded = self.manifest and self.manifest.changes
        recorded = recorded or next(
            (b.changes for b in records if b.content_id == self.content_id()), None
        )
        project, note = self.project, summary.notes.append
        try:
            changes = changed_lines(
                self.context, self.options.base, recorded, project.folder, project.modules, note
            )
        except Unavailable as error:
            # A pull request with no diff gate has asked for nothing that needs the base.
            (summary.faults.append if self.options.base or self.diff_least is not None else note)(
                str(error)
            )
            return None
        if not changes and self.options.diff_fail_under is not None:
            raise UsageError("--diff-fail-under needs a base to compare with. Give --base REF.")
        if not changes and self.diff_least is not None:
            note(
                "The diff gate is not applied, since there is no base. Give --base REF to apply it."
            )
        return changes

    def _counted(self, summary: Summary) -> set[str]:
        good = [each for each in summary.inputs if each.status == "ok"]
        files = counted_files(
            self.project,
            {package for each in good if each.bundle for package in each.bundle.packages},
            {file for each in good if each.bundle for file in each.executed},
            {file for each in good if not each.bundle for file in each.executed},
            self.includes,
            summary.notes.append,
        )
        files -= {file for each in good if each.bundle for file in each.bundle.generated}
        backends = self.context.settings.backends
        present = {*self.options.backend, *(result.backend for result in summary.tested)}
        owned = {name: selected(each.own_files, files) for name, each in backends.items()}
        kept = {file for name in present & backends.keys() for file in owned[name]}
        for name in sorted(backends.keys() - present) if present else ():
            if foreign := (owned[name] - kept) & files:
                summary.notes.append(
                    f"Left out, since {name} was not in this run: {first_few(sorted(foreign))}."
                )
                files -= foreign
        return files

    def _analyse(self, summary: Summary, files: set[str], changes: Changes | None) -> None:
        project, data_file, bar = (
            self.project,
            self.scratch / ".coverage",
            self.context.console.progress,
        )
        touched = {*changes.lines, *changes.cuts} & project.known if changes else set()
        gated = (
            selected(self.includes, touched) if self.includes else without_tests(touched, project)
        )
        changed = gated & files
        if uncounted := sorted(gated - files):
            summary.notes.append(
                f"Changed, but not among the files that count: {first_few(uncounted)}."
            )
        whole = bool(self.formats) or self.least is not None
        analysed, broken = analyse(
            project, data_file, sorted(files if whole else changed), bar, keep=bool(self.formats)
        )
        for file, cause in broken.items():
            if file in changed:
                summary.faults.append(
                    f"{file} has changed, and this Python cannot parse it: {cause}"
                )
            else:
                summary.notes.append(
                    f"{file} is left out, since this Python cannot parse it: {cause}"
                )
        summary.by_job = statements_by_job(summary.inputs, analysed)
        summary.files = {file: share_of([each]) for file, each in analysed.items()}
        if whole and not any(each.statements for each in analysed.values()):
            summary.faults.append("No file that counts has a statement to measure.")
        elif whole:
            summary.total = share_of(analysed.values())
        if summary.total and self.least is not None:
            summary.gates.append(Gate("total coverage", summary.total, self.least))
        if changes:
            summary.diff = diff_of(
                changes, {f: each for f, each in analysed.items() if f in changed}, project.read
            )
            if self.diff_least is not None:
                summary.gates.append(Gate("diff coverage", summary.diff.share, self.diff_least))
        if self.formats and analysed:
            label = " (simulated cards)" if summary.simulated else ""
            write_formats(project, data_file, analysed, self.formats, self.scratch, label, bar)
            summary.formats = self.formats

    def _why_no_data(self, inputs: Sequence[Input]) -> str:
        if not inputs or (
            not self.options.url
            and not self.context.host.coverage_urls
            and not any(i.result for i in inputs)
        ):
            return f"There is no coverage data. {why_nothing_stored(self.context)}"
        if strangers := sorted({path for each in inputs for path in each.left_out}):
            return (
                f"No measured file that ran maps to a file of {self.project.home}: the data has "
                f"{first_few(strangers, 3)}. Run the report in the project, or add a [paths] entry to "
                "its coverage.py settings."
            )
        if all(each.result and each.result.benchmarks for each in inputs):
            return "There is no coverage data: benchmarks run without it. Run a test job too."
        if any(each.status == "ok" for each in inputs):
            return "There is no coverage data: no line ran in a file that counts."
        return "There is no coverage data: no input holds any."


def _formats(text: str | None) -> list[str]:
    names = list(FORMATS) if text is None else [each.strip().lower() for each in text.split(",")]
    for name in set(names) - FORMATS.keys() if names != ["none"] else ():
        raise UsageError(
            f"--formats takes a list of formats, or none alone, and not '{name}'. "
            + suggest(name, FORMATS)
        )
    return [name for name in FORMATS if name in names]


def _percent(option: str, text: str | None, default: float | None) -> float | None:
    try:
        return default if text is None else values.percent(float(text))
    except ValueError:
        raise UsageError(f"{option} must be a number from 0 to 100, not '{text}'.") from None
