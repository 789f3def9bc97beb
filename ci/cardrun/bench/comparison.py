"""What a benchmark job adds to a test job: the baseline, the table and the tuning file."""

import fnmatch
import json
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import first_few, plural
from cardrun.bench.baselines import Baselines, Source
from cardrun.bench.gate import TimingGate, tuning_table
from cardrun.hardware.cards import Card
from cardrun.job.bundle import Outcome
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.manifests import Manifest
from cardrun.pipeline.context import Context
from cardrun.source.git import find_git
from cardrun.store.records import Records

FORMAT = 1
# What names a commit, and so has no baseline of its own.
_REVISION = re.compile(r"[0-9a-f]{7,}|HEAD|.*[~^@].*")


class Comparison:
    def __init__(
        self,
        context: Context,
        outcome: Outcome,
        manifest: Manifest,
        cards: Sequence[Card],
        records: Records,
        base: str | None,
    ) -> None:
        self._context, self._outcome, self._manifest = context, outcome, manifest
        history, job = manifest.history, outcome.job
        checked_out = history.branch or "" if history else ""
        self._branch = context.ci.branch or checked_out.removeprefix("refs/heads/")
        self._edited = bool(history and history.dirty)
        self._commit = (
            manifest.content_id if self._edited else manifest.commit or manifest.content_id
        )
        model = _model(cards, on_processor=outcome.simulated or not job.backend.vendor.has_cards)
        # A pull request records nothing, so the main part of the store has them all.
        self._baselines = Baselines(
            context.stores.main, records, job.backend.name, outcome.simulated, model
        )
        self._bases = self._candidates(base)
        found = {each: self._baselines.read(each, self._commit) for each in self._bases}
        self._base = next(filter(found.get, found), None)
        self._git = git = find_git(context.settings.project, context.host.environ)
        unsure = base and (not self._base or _REVISION.fullmatch(base))
        refs = [f"{base}^{{commit}}", f"origin/{base}"] if unsure else []
        if refs and git and not any(git.ask("rev-parse", "--verify", each) for each in refs):
            raise UsageError(f"--base names '{base}', which has no baseline and is not in git.")
        self.gate = TimingGate(found.get(self._base or "", {}), job.settings.bench_threshold)

    def conclude(self) -> None:
        outcome, console, model = self._outcome, self._context.console, self._baselines.model
        timings = self.gate.timings(outcome.account.tests)
        outcome.benchmarks = found = Benchmarks(model, self._base, timings)
        if not timings:
            return
        for name, rows in found.tables.items():
            console.say(f"\n{name}")
            console.table(found.HEAD, rows)
        console.say(f"\n{found.caption(outcome.simulated)}")
        document = {
            "format": FORMAT,
            "backend": outcome.job.backend.name,
            "model": model,
            "simulated": outcome.simulated,
            "partial": outcome.partial,
            "fastest": tuning_table(timings),
        }
        (file := outcome.folder / "tuning.json").write_text(json.dumps(document, indent=1) + "\n")
        console.say(f"Tuning table: {file}")
        if not self._base:
            outcome.account.notes.append(
                f"There is no baseline from {' or '.join(self._bases) or 'any branch'} for "
                f"{model}, so the regression gate is not applied."
            )
        elif new := [each for each in timings if each.figures and each.ratio is None]:
            outcome.account.notes.append(
                f"{self._base} has no baseline for {plural(len(new), 'measurement')}."
            )
        lost = self.gate.baseline.keys() - {each.id for each in timings if each.figures}
        if lost and not outcome.partial:
            outcome.account.notes.append(
                f"Measured on {self._base}, and not in this run: {first_few(sorted(lost))}."
            )
        self._record(found)

    def _candidates(self, base: str | None) -> list[str]:
        """The branches to compare with. The first that has a baseline counts."""
        changes, own = self._manifest.changes, self._branch
        named = base or self._context.ci.target or (changes and changes.base)
        if named and not _REVISION.fullmatch(named):
            return [re.sub(r"^(refs/(heads|remotes)/)?((origin|upstream)/)?", "", named)]
        trunks = self._context.settings.workflow.branches
        if own and any(fnmatch.fnmatchcase(own, each) for each in trunks):
            return [own]
        return [
            each for each in dict.fromkeys([*trunks, "master", own]) if each and "*" not in each
        ]

    def _record(self, found: Benchmarks) -> None:
        outcome, branch, say = self._outcome, self._branch, self._context.console.say
        figures = {each.id: each.figures for each in found.timings if each.figures}
        if outcome.partial or self._context.ci.pull_request or not figures:
            return
        if not branch or self._edited:
            why = "the tree has uncommitted edits" if branch else "it is on no git branch"
            say(f"This run is not kept as a baseline, since {why}.")
            return
        whole = all(t.id in figures or t.outcome != "failed" for t in outcome.account.tests)
        # A CI service makes the branch anew at whichever commit it runs.
        git = None if self._context.ci.service else self._git
        is_tip = bool(git and git.ask("rev-parse", f"refs/heads/{branch}") == self._commit)
        source = Source(self._commit, self._manifest.committed, is_tip)
        try:
            kept = self._baselines.record(branch, source, figures, whole=whole)
        except Unavailable as error:
            outcome.account.notes.append(f"The baseline is not recorded. {error}")
        else:
            say(f"Kept as the baseline of {branch}." if kept else f"{branch} has a newer baseline.")


def _model(cards: Sequence[Card], *, on_processor: bool) -> str:
    names = " and ".join(sorted({card.name or "unnamed card" for card in cards}))
    name = _processor() if on_processor else names
    return name if len(cards) == 1 else f"{len(cards)} x {name}"


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()
