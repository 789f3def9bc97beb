"""Taking stored passes in place of running their tests."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import Unavailable
from cardrun.base.files import make_empty
from cardrun.base.text import plural
from cardrun.coverage_data.measurements import Measurements
from cardrun.guest.protocol import Watch
from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.pool import Pool
from cardrun.job.passes.choosing import Choice, choose, refuse_passes_without, run_writers_too
from cardrun.job.passes.conditions import (
    Conditions,
    describe_packages,
    describe_settings,
    describe_system,
    describe_wheels,
)
from cardrun.job.passes.inputs import Inputs
from cardrun.job.passes.notes import NoteReader
from cardrun.job.passes.recording import PassRecorder
from cardrun.job.passes.records import Coverage, Pass
from cardrun.job.passes.source import Source
from cardrun.job.passes.storing import PassStore
from cardrun.job.passes.variables import RUN_PREFIXES, counted_variables, without_places
from cardrun.job.prepare.plan import Plan
from cardrun.job.progress import JobProgress
from cardrun.job.source_copy import Snapshot
from cardrun.model.results import RanAgain
from cardrun.process.run import Shell
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.store.records import Records
from cardrun.suite.route.routing import Piece
from cardrun.suite.schedule.batches import Batch


@dataclass
class JobReuse:
    """Call its methods in their order here. `take_passes` is for jobs that reuse passes."""

    context: Context
    progress: JobProgress
    pool: Pool
    # The user's options for pytest, and whether --fresh is among cardrun's.
    options: Sequence[str]
    fresh: bool
    # Why the job has started again, if it has.
    restart_reason: str | None = None

    _choices: Sequence[Choice] = ()
    _source: Source | None = None
    _recorder: PassRecorder | None = None

    def read_source(self, tree: SourceTree, pieces: Iterable[Piece]) -> str | None:
        """Return a name for the files that decide every test."""
        job = self.progress.job
        if not job.reuses_passes:
            return None

        routed = {piece.file for piece in pieces}
        self._source = Source(tree.fingerprints, routed, job.settings.no_retest)
        return self._source.common_id

    def take_passes(
        self, plan: Plan, shell: Shell, card_count: int, files_before: Snapshot
    ) -> Plan:
        """Add the stored passes to the job's progress, and return what is left to run."""
        progress = self.progress
        installation = progress.installation
        assert installation is not None

        context = self.context
        cards = self.pool.usable(card_count) if card_count else []
        conditions, inputs = self._describe(plan, shell, cards, files_before)
        records = Records(context.access, shell.cwd.with_name("record.json"))
        store = PassStore(context.stores, records, progress.job.name, conditions.key)
        own_folders = [self.context.state.root, self.context.state.kept_root]
        notes = NoteReader(
            inputs, shell.cwd, self.context.settings.project, installation.venv.folder, own_folders
        )
        self._recorder = PassRecorder(
            progress, store, conditions, notes, files_before, self.options, self.context.ci
        )

        choices = self._choose(plan.batches, store, conditions, inputs)
        self._restore(choices, store)
        self._explain(choices)
        self._choices = choices
        return replace(plan, batches=[choice.batch for choice in choices if not choice.entry])

    def watch(self) -> Watch | None:
        """What the test processes are to take notes of."""
        if not self._recorder:
            return None

        work = self.context.state.work(self.progress.job.name)
        return {
            "notes_folder": str(make_empty(self._recorder.notes_folder)),
            "folders": [str(work), str(self.context.settings.project)],
            "skipped": [str(self.progress.coverage_folder or self._recorder.notes_folder)],
            "variables": list(RUN_PREFIXES),
        }

    def why_start_again(self) -> str | None:
        """Ask this after the tests. One of them may have left a file that fails a reused one."""
        if not self._recorder or not self.progress.reused_from:
            return None

        for writer, leftover in self._recorder.leftovers():
            if reason := refuse_passes_without(writer, leftover, self._choices):
                return reason
        return None

    def record(self, error: BaseException | None) -> None:
        """`error` is what ended the job early, if anything did."""
        if self._recorder:
            self._recorder.record(error)

    def _describe(
        self, plan: Plan, shell: Shell, cards: Sequence[Card], files_before: Snapshot
    ) -> tuple[Conditions, Inputs]:
        job = self.progress.job
        tree, installation, source = self.progress.tree, self.progress.installation, self._source
        assert tree is not None and installation is not None and source is not None
        venv = installation.venv

        if job.settings.setup or job.settings.artifacts:
            source = source.with_additions(tree.folder, files_before, venv.site_packages)
        links = [file for file, value in tree.fingerprints.items() if value.startswith("l")]
        outside = {
            path: status
            for path, *status in outside_link_targets(tree.folder, links)
            if not Path(path).is_relative_to(venv.folder)
        }

        places = {
            "environment": str(venv.folder),
            "home": str(self.context.state.container_home),
            "state": str(self.context.state.root),
            "checkout": str(self.context.settings.project),
            "uv": str(Path(find_uv_bin()).parent),
        }
        env = without_places(shell.env, places)
        visibility = job.backend.vendor.variables
        variables = counted_variables(env, job.settings, visibility, self.context.host.environ)
        wheel_files, metadata = describe_wheels(installation.wheels, venv.site_packages)
        python_path = shell.env.get("PYTHONPATH", "")

        conditions: dict[str, Mapping[str, object]] = {
            "the source": source.common | outside,
            "the wheel": wheel_files,
            "packages": describe_packages(venv, installation.wheels, tree.folder, python_path),
            "variables": variables,
            "settings": describe_settings(job),
            "the system": describe_system(job, venv, cards),
        }
        inputs = Inputs(source, env, metadata, plan.paths, plan.assigned_paths)
        return Conditions(conditions), inputs

    def _choose(
        self, batches: Sequence[Batch], store: PassStore, conditions: Conditions, inputs: Inputs
    ) -> list[Choice]:
        if reason := self._why_nothing_is_reused():
            return [Choice(batch, reason=reason) for batch in batches]

        try:
            choices = choose(batches, store.runs(), inputs, self.options)
            unexplained = [choice for choice in choices if not choice.entry and not choice.reason]
            last = store.last_conditions(self.progress.name) if unexplained else None
        except Unavailable as error:
            self.progress.warnings.append(f"No passes are reused. {error}")
            return [Choice(batch, reason="The stored passes cannot be read.") for batch in batches]

        reason = "No pass of it is stored."
        if last and last.key != conditions.key:
            reason = conditions.changes_since(last)
        for choice in unexplained:
            choice.reason = reason
        return choices

    def _why_nothing_is_reused(self) -> str | None:
        if self.fresh:
            return "--fresh reuses nothing."
        if self.context.ci.is_scheduled:
            return "A scheduled run reuses nothing."
        if self.progress.partial:
            return "A partial run reuses nothing."
        return self.restart_reason

    def _restore(self, choices: Sequence[Choice], store: PassStore) -> None:
        run_writers_too(choices)
        by_run = defaultdict(list)
        for choice in choices:
            if choice.run:
                by_run[choice.run.passes_url].append(choice)

        # Nothing is added before all is read, since a batch that must run may bring back others.
        coverage = Measurements()
        passes = []
        try:
            for group in by_run.values():
                assert group[0].run is not None
                entries = [choice.entry for choice in group if choice.entry]
                for choice, content in zip(group, store.passes(group[0].run, entries), strict=True):
                    coverage.merge(content.coverage.measurements())
                    passes.append((choice, replace(content, coverage=Coverage())))
        except Unavailable as error:
            self.progress.warnings.append(f"No passes are reused. {error}")
            for choice in choices:
                if choice.entry:
                    choice.refuse("Its stored pass cannot be read.")
            return

        if passes and self.progress.job.is_measured:
            self.progress.reused_coverage = coverage
        self._add_passes(passes, running=[choice.batch for choice in choices if not choice.entry])

    def _add_passes(self, passes: Sequence[tuple[Choice, Pass]], running: list[Batch]) -> None:
        progress = self.progress
        known = {test.id for test in progress.tests}
        files_by_run: defaultdict[str, set[str]] = defaultdict(set)
        origins = {}

        for choice, content in passes:
            # Several batches may each have met the same folder that is skipped.
            progress.tests += [test for test in content.tests if test.id not in known]
            known.update(test.id for test in content.tests)
            progress.traced |= content.traced
            progress.deselected.update(content.deselected)
            progress.matched_exclusions.update(content.matched_exclusions)
            progress.warnings += [
                text for text in content.warnings if text not in progress.warnings
            ]

            files = {test.file for test in content.tests}
            pieces = choice.batch.pieces
            progress.empty_pieces += [piece for piece in pieces if piece.file not in files]

            assert choice.run is not None
            origins[choice.run.passes_url] = choice.run.record.origin
            files_by_run[choice.run.passes_url] |= files | {piece.file for piece in pieces}

        for url, files in files_by_run.items():
            progress.reused_from.append(replace(origins[url], files=sorted(files)))
        # A file's tests may be in several batches, if they differ in their cards.
        progress.reused = sorted(set().union(*files_by_run.values()) - _files_of(running))

    def _explain(self, choices: Sequence[Choice]) -> None:
        progress = self.progress
        batches_by_reason = defaultdict(list)
        for choice in choices:
            if not choice.entry:
                batches_by_reason[choice.reason].append(choice.batch)
        for reason, batches in batches_by_reason.items():
            progress.ran_again.append(RanAgain(reason, sorted(_files_of(batches))))

        for origin in progress.reused_from:
            self.context.console.say(
                f"Reusing {plural(len(origin.files), 'file')} {origin.phrase()}."
            )
        if progress.ran_again:
            count = len({file for group in progress.ran_again for file in group.files})
            self.context.console.say(
                f"{plural(count, 'file')} to run. To see why: cardrun why {progress.job.name}"
            )


def _files_of(batches: Collection[Batch]) -> set[str]:
    files = {piece.file for batch in batches for piece in batch.pieces}
    return files | {batch.name for batch in batches if not batch.pieces}
