"""The gates on what a job's tests have measured: benchmarks' times, and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardrun.bench.baselines import Baselines
from cardrun.bench.comparison import NO_LASTING_STORE, Comparison, Revision, model_name
from cardrun.hardware.cards import Card
from cardrun.job.findings import Findings
from cardrun.job.reached import Reached
from cardrun.metrics.gate import MetricGate, Source
from cardrun.metrics.series import LEAST_VALUES
from cardrun.metrics.stored import SeriesStore
from cardrun.model.jobs import Job, JobKind
from cardrun.model.manifests import BUNDLE_TUNING, Manifest
from cardrun.model.metrics import JudgedMetric, describe_range, describe_value
from cardrun.source.git import find_git
from cardrun.stage.context import Context
from cardrun.store.records import Records
from cardrun.suite.outcome.process_record import Check

_MAX_SHOWN_METRICS = 20


@dataclass(frozen=True)
class Gates:
    context: Context
    model: str
    comparison: Comparison | None
    metrics: MetricGate | None

    @property
    def checks(self) -> list[Check]:
        checks: list[Check] = [self.comparison.gate.check] if self.comparison else []
        return [*checks, self.metrics.check] if self.metrics else checks

    def conclude(self, reached: Reached, findings: Findings) -> Reached:
        """Show and keep what was measured."""
        if self.comparison:
            reached = replace(reached, benchmarks=self.comparison.results(findings.tests))
            self._conclude_benchmarks(self.comparison, reached, findings)
        if not self.metrics:
            return reached

        tests = findings.tests
        is_whole = not reached.is_partial(findings)
        results = self.metrics.results(tests)
        self._show(results)
        findings.note(*self.metrics.warnings(tests, has_all_tests=is_whole and not reached.shard))
        if results and not _store_lasts(self.context):
            findings.note(f"The metrics are not gated. {NO_LASTING_STORE}")
        if is_whole:
            findings.note(*self.metrics.record(tests, reached.name))
        return replace(reached, model=self.model, metrics=results)

    def _show(self, results: Sequence[JudgedMetric]) -> None:
        rows = []
        for each in sorted(results, key=lambda each: not each.regressed)[:_MAX_SHOWN_METRICS]:
            usual = f"not gated before {LEAST_VALUES} values"
            if each.usual:
                usual = describe_range(each.usual)
            rows.append([each.name, describe_value(each.value, each.unit), usual, each.test])
        if rows:
            self.context.console.table(("metric", "value", "usual", "test"), rows)

    def _conclude_benchmarks(
        self, comparison: Comparison, reached: Reached, findings: Findings
    ) -> None:
        benchmarks = reached.benchmarks
        if not benchmarks or not benchmarks.timings:
            return

        console = self.context.console
        partial = reached.is_partial(findings)
        comparison.show(benchmarks, console)
        tuning_file = reached.folder / BUNDLE_TUNING
        comparison.write_tuning_table(benchmarks, tuning_file, partial=partial)
        console.say(f"Tuning table: {tuning_file}")

        findings.note(*comparison.gaps(benchmarks, partial=partial))
        if not partial:
            findings.note(*comparison.record_baseline(benchmarks, findings.tests, console))


def open_gates(
    context: Context,
    job: Job,
    manifest: Manifest,
    cards: Sequence[Card],
    records: Records,
    *,
    base: str | None,
) -> Gates:
    """`base` is the value of --base."""
    if job.kind is not JobKind.BENCH and not job.metrics:
        return Gates(context, "", None, None)

    settings, ci = context.settings, context.ci
    revision = Revision(manifest, ci, find_git(settings.project, context.host.environ))
    branches = settings.workflow.branches
    # A pull request records nothing, so the main part of the store has all earlier values.
    place = (context.stores.main, records, job.backend.name, job.is_simulated)

    comparison = None
    if job.kind is JobKind.BENCH:
        comparison = Comparison(
            Baselines(*place, model_name(job, cards)),
            revision,
            base=base,
            main_branches=branches,
            threshold_percent=job.settings.bench_threshold,
            store_lasts=_store_lasts(context),
        )

    # A narrowed run holds fewer cards, so their number must not count.
    model = model_name(job, cards[:1])
    gate = None
    if job.metrics:
        is_of_branch = not ci.pull_request and not manifest.has_uncommitted_edits
        source = Source(
            manifest.commit, manifest.committed, revision.branch if is_of_branch else None
        )
        bases = revision.base_candidates(base, branches)
        store = SeriesStore(*place, model)
        gate = MetricGate(job, store, source, bases, backends=len(settings.backends))
    return Gates(context, model, comparison, gate)


def _store_lasts(context: Context) -> bool:
    return context.settings.store_is_outside or not context.ci.service
