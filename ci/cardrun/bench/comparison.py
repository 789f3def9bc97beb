"""What a benchmark job adds to a test job: choosing a baseline, and recording the next one."""

import fnmatch
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import first_few, plural
from cardrun.bench import table
from cardrun.bench.baselines import Baselines, Commit
from cardrun.bench.gate import RegressionGate
from cardrun.bench.records import TuningTable, find_winners
from cardrun.config.schema import Settings
from cardrun.hardware.cards import Card
from cardrun.model.benchmarks import Benchmarks, Figures
from cardrun.model.codec import dumps
from cardrun.model.jobs import Job, JobKind
from cardrun.model.manifests import Manifest
from cardrun.model.results import Outcome, TestResult
from cardrun.services.detect import CiRun
from cardrun.source.git import Git

# A name like this stands for a commit and not a branch, so it has no baseline of its own.
_COMMIT_NAME = re.compile(r"[0-9a-f]{7,}|HEAD|.*[~^@].*")
NO_LASTING_STORE = (
    "A CI service's checkout removes the store, and all earlier values with it. Set 'store' to a "
    "bucket, or to a folder outside the checkout."
)
_BRANCH_PREFIX = re.compile(r"^(refs/(heads|remotes)/)?((origin|upstream)/)?")


@dataclass(frozen=True)
class Revision:
    """The source that is being measured."""

    manifest: Manifest
    ci: CiRun
    # The checkout, if it is a git repository.
    git: Git | None

    @property
    def branch(self) -> str | None:
        return self.ci.branch or self.manifest.branch

    @property
    def id(self) -> str:
        if self.manifest.commit and not self.manifest.has_uncommitted_edits:
            return self.manifest.commit
        return self.manifest.content_id

    @property
    def is_branch_tip(self) -> bool:
        # A CI service makes the branch anew at whichever commit it runs, so its git cannot tell.
        if self.ci.service or not self.git:
            return False
        return self.git.ask("rev-parse", f"refs/heads/{self.branch}") == self.id

    def base_candidates(self, base: str | None, main_branches: Sequence[str]) -> list[str]:
        """The branches to compare with, in order. `base` is the value of --base."""
        named = base or self.ci.target
        if not named and self.manifest.changes:
            named = self.manifest.changes.base
        if named and not _COMMIT_NAME.fullmatch(named):
            return [_BRANCH_PREFIX.sub("", named)]

        branch = self.branch
        if branch and any(fnmatch.fnmatchcase(branch, pattern) for pattern in main_branches):
            return [branch]

        candidates = dict.fromkeys([*main_branches, "master", branch])
        return [name for name in candidates if name and "*" not in name]

    def is_unknown_to_git(self, ref: str) -> bool:
        if not self.git:
            return False
        spellings = (f"{ref}^{{commit}}", f"origin/{ref}")
        return not any(self.git.ask("rev-parse", "--verify", name) for name in spellings)


class Comparison:
    """One run of a benchmark job against its baseline."""

    def __init__(
        self,
        baselines: Baselines,
        revision: Revision,
        *,
        base: str | None,
        main_branches: Sequence[str],
        threshold_percent: float,
        store_lasts: bool,
    ) -> None:
        self._store_lasts = store_lasts
        self._baselines = baselines
        self._revision = revision
        self._candidates = revision.base_candidates(base, main_branches)
        self._base, figures = self._first_baseline()
        self.gate = RegressionGate(figures, threshold_percent)

        # A misspelt --base must not turn the gate off.
        has_no_own_baseline = base and (not self._base or _COMMIT_NAME.fullmatch(base))
        if base and has_no_own_baseline and revision.is_unknown_to_git(base):
            raise UsageError(f"--base names '{base}', which has no baseline and is not in git.")

    def _first_baseline(self) -> tuple[str | None, dict[str, Figures]]:
        for branch in self._candidates:
            figures = self._baselines.read(branch, self._revision.id)
            if figures:
                return branch, figures
        return None, {}

    def results(self, tests: Sequence[TestResult]) -> Benchmarks:
        return Benchmarks(self._baselines.model, self._base, self.gate.timings(tests))

    def show(self, benchmarks: Benchmarks, console: Console) -> None:
        for name, timings in table.by_benchmark(benchmarks).items():
            console.say(f"\n{name}")
            console.table(*table.header_and_rows(timings))
        console.say(f"\n{table.caption(benchmarks, self._baselines.simulated)}")

    def write_tuning_table(self, benchmarks: Benchmarks, path: Path, *, partial: bool) -> None:
        tuning_table = TuningTable(
            backend=self._baselines.backend,
            model=benchmarks.model,
            simulated=self._baselines.simulated,
            partial=partial,
            fastest=find_winners(benchmarks.timings),
        )
        path.write_text(dumps(tuning_table))

    def gaps(self, benchmarks: Benchmarks, *, partial: bool) -> list[str]:
        """Warnings about what the gate could not compare."""
        warnings = []
        measured = [timing for timing in benchmarks.timings if timing.figures]
        new = [timing for timing in measured if timing.ratio is None]
        if not self._base and not self._store_lasts:
            warnings.append(f"The benchmarks are not gated. {NO_LASTING_STORE}")
        elif not self._base:
            branches = " or ".join(self._candidates) or "any branch"
            warnings.append(
                f"There is no baseline from {branches} for {benchmarks.model}, so the benchmarks "
                "are not gated."
            )
        elif new:
            warnings.append(f"{self._base} has no baseline for {plural(len(new), 'measurement')}.")

        lost = sorted(self.gate.baseline.keys() - {timing.id for timing in measured})
        if lost and not partial:
            warnings.append(f"Measured on {self._base}, and not in this run: {first_few(lost)}.")
        return warnings

    def record_baseline(
        self, benchmarks: Benchmarks, tests: Sequence[TestResult], console: Console
    ) -> list[str]:
        """Keep a whole run's figures as its branch's baseline, if it may. Return any warnings."""
        revision = self._revision
        figures = {timing.id: timing.figures for timing in benchmarks.timings if timing.figures}
        if revision.ci.pull_request or not figures:
            return []
        if not revision.branch:
            console.say("This run is not kept as a baseline, since it is on no git branch.")
            return []
        if revision.manifest.has_uncommitted_edits:
            console.say("This run is not kept as a baseline, since the tree has uncommitted edits.")
            return []

        commit = Commit(revision.id, revision.manifest.committed, revision.is_branch_tip)
        failed = [test.id for test in tests if test.outcome is Outcome.FAILED]
        is_complete = all(test_id in figures for test_id in failed)
        try:
            kept = self._baselines.record(revision.branch, commit, figures, is_complete=is_complete)
        except Unavailable as error:
            return [f"The baseline is not recorded. {error}"]

        if kept:
            console.say(f"Kept as the baseline of {revision.branch}.")
        else:
            console.say(f"{revision.branch} has a newer baseline.")
        return []


def check_gate_can_apply(settings: Settings, job: Job) -> None:
    """Call this for a job that runs on a CI service."""
    has_gate = job.kind is JobKind.BENCH and settings.is_set(
        "bench_threshold", job.backend.name, job.name
    )
    if has_gate and not settings.store_is_outside:
        raise UsageError(f"'bench-threshold' is set, and cannot be applied. {NO_LASTING_STORE}")


def model_name(job: Job, cards: Sequence[Card]) -> str:
    """What a baseline was measured on, such as "2 x MI300X"."""
    if job.is_simulated or not job.backend.vendor.has_cards or not cards:
        name = _processor_name()
    else:
        name = " and ".join(sorted({card.name or "unnamed card" for card in cards}))

    if len(cards) <= 1:
        return name
    return f"{len(cards)} x {name}"


def _processor_name() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.machine()
