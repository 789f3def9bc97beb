"""What a test job is to run: its tests, its shard of them, and the processes for them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import Failed, UsageError
from cardrun.base.files import is_within
from cardrun.base.text import suggest
from cardrun.guest.selection import selects
from cardrun.hardware.groups import Groups
from cardrun.hardware.vendors import VENDORS
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.results import Shard, TestResult
from cardrun.suite.batches import BENCH, REST, UNIT, Batch, share_processes, take_shard, weigh
from cardrun.suite.discovery import Naming, read_naming
from cardrun.suite.routing import Piece, case_folders, route


@dataclass(frozen=True)
class Plan:
    naming: Naming
    # The job's paths that exist, and what pytest must keep out of below them.
    paths: list[str]
    foreign: list[str]
    batches: list[Batch]
    shard: Shard | None
    # The results of tests in files that are never imported.
    settled: list[TestResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Exclusions that only pytest can match, such as those of one parameter.
    open_exclusions: list[str] = field(default_factory=list)


def route_source(
    pipeline: Pipeline, root: Path, files: Sequence[str], groups: Groups
) -> list[Piece]:
    names = list(files)
    for link in (name for name in files if os.path.isdir(root / name)):
        # pytest follows a link to a folder, as when backends share their cases.
        target = os.path.relpath((root / link).resolve(), root.resolve())
        if not is_within(link, target):
            names += [link + name.removeprefix(target) for name in files if is_within(name, target)]
    modules = sorted(name for name in names if name.endswith(".py") and os.path.isfile(root / name))
    return route(
        pipeline,
        modules,
        lambda name: (root / name).read_bytes(),
        lambda job: read_naming(root, job.paths),
        groups.round_up,
    )


def doubts(pipeline: Pipeline, pieces: Sequence[Piece], backends: Sequence[str]) -> list[str]:
    """Exclusions that match no test, and markers that name no backend."""
    patterns = {each for job in pipeline.jobs_with_tests for each in job.settings.exclude}
    known = {*VENDORS, *backends}
    misspelt = {
        (piece.file, name)
        for piece in pieces
        for marks in piece.marks.tests.values()
        for name in marks.backends - known
    }
    return [
        *(
            unmatched(pattern)
            for pattern in sorted(patterns)
            if not any(_may_select(pattern, piece) for piece in pieces)
        ),
        *(
            f"A marker in {file} names the unknown backend '{name}'. {suggest(name, known)}"
            for file, name in sorted(misspelt)
        ),
    ]


def unmatched(pattern: str) -> str:
    return f"The exclusion '{pattern}' matches no test."


def plan_job(
    job: Job,
    pipeline: Pipeline,
    root: Path,
    files: Sequence[str],
    pieces: Sequence[Piece],
    groups: Groups,
    measured: dict[str, float],
    shard: tuple[int, int] | None,
    only: Sequence[str],
) -> Plan:
    settings, paths = job.settings, _existing_paths(job, root)
    own = [piece for piece in pieces if piece.job == job.name]
    if not (settings.commands or any(p.fits for p in own) or (job.shares_process and paths)):
        raise Failed(f"{job.name} collected no tests: {_why_none(job, paths)}")
    command_cards = min(job.cards, settings.case_cards or job.cards)
    batches = weigh(own, settings.commands, groups.round_up(command_cards), measured)
    if job.shares_process and paths:
        batches.append(Batch(REST, 1, 0))
    record = None
    if shard:
        batches, record = take_shard(batches, *shard)
    batches = [each for each in batches if not only or _is_wanted(each, only)]
    idle = [each for each in batches if each.pieces and not each.pieces[0].runs]
    batches = [each for each in batches if not each.pieces or each.pieces[0].runs]
    settled = [
        TestResult(
            piece.test_id(test), "skipped" if entry.action == "skip" else "failed", 0, entry.reason
        )
        for piece in (each.pieces[0] for each in idle)
        for test, entry in piece.tests.items()
    ]
    notes = [f"{each.id} {each.message}." for each in settled if each.message.startswith("fits no")]
    notes += [f"{path} does not exist." for path in job.paths if path not in paths]
    running = [piece for each in batches for piece in each.pieces]
    cases = case_folders(pipeline) if job.kind is JobKind.UNIT else None
    foreign = {match[0] for name in files if cases and (match := cases.match(name))}
    foreign.update(job.ignored_bench_paths)
    if job.kind is JobKind.UNIT:
        batches = share_processes(batches, UNIT, processes=job.cards, cards=1)
    elif job.kind is JobKind.BENCH:
        batches = share_processes(batches, BENCH, processes=1, cards=groups.round_up(job.cards))
    return Plan(
        naming=read_naming(root, job.paths),
        paths=paths,
        foreign=sorted(
            {each.file for each in pieces}
            | {each for each in foreign if each and not any(is_within(p, each) for p in paths)}
        ),
        batches=batches,
        shard=record,
        settled=settled,
        notes=notes,
        open_exclusions=[
            pattern
            for pattern in settings.exclude
            if not any(_selects_any(pattern, piece) for piece in pieces)
            # Only a job that runs every test which it might match can tell that it does not.
            and (owners := [piece for piece in pieces if _may_select(pattern, piece)])
            and all(piece in running for piece in owners)
        ],
    )


def _existing_paths(job: Job, root: Path) -> list[str]:
    for pattern in job.path_patterns:
        # One backend may well lack its folder. A plain path that is missing is a slip.
        if "{" not in pattern and not (root / pattern).exists():
            parent = (root / pattern).parent
            beside = [str(each.relative_to(root)) for each in parent.glob("[!.]*")]
            raise UsageError(
                f"'{job.kind.value}' names {pattern}, which the source lacks or git ignores. "
                + (suggest(pattern, beside) if beside else "")
            )
    return [path for path in job.paths if (root / path).exists()]


def _why_none(job: Job, paths: Sequence[str]) -> str:
    if not job.paths:
        return f"set '{job.kind.value}' to the folders that hold them."
    if not paths:
        return f"{', '.join(job.paths)} does not exist."
    return (
        f"no case under {', '.join(paths)} belongs to it. A case runs in the smallest job that has "
        "its cards; `cardrun matrix` shows where each goes."
    )


def _is_wanted(batch: Batch, only: Sequence[str]) -> bool:
    if batch.name == REST:
        return True
    if batch.command is not None:
        return any(each.partition("::")[0] == batch.name for each in only)
    piece = batch.pieces[0]
    return any(_selects_any(each, piece) or _leaves_to_pytest(each, piece) for each in only)


def _may_select(pattern: str, piece: Piece) -> bool:
    unseen = piece.marks.open and selects(pattern.partition("::")[0], piece.file)
    return bool(unseen) or _selects_any(pattern.partition("[")[0], piece)


def _selects_any(selector: str, piece: Piece) -> bool:
    return any(selects(selector, piece.test_id(test)) for test in piece.tests)


def _leaves_to_pytest(selector: str, piece: Piece) -> bool:
    """Whether a test that the selector names, if it exists, would run in this piece."""
    file, _, inner = selector.partition("::")
    names = inner.partition("[")[0].split("::")
    while names and "::".join(names) not in piece.entries:
        names.pop()
    return selects(file, piece.file) and piece.entries["::".join(names)].action == "run"
