"""What a test job is to run: its tests, its shard of them, and their batches."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import NoTests, UsageError
from cardrun.base.files import is_within
from cardrun.base.text import first_few, suggest
from cardrun.guest.shared.selection import Selectors
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.results import Outcome, Reason, Shard, TestResult
from cardrun.source.ignored import ignored_files
from cardrun.source.tree import SourceTree
from cardrun.suite.discover.discovery import PytestSettings, pytest_settings_of
from cardrun.suite.route.left_out import find_left_out
from cardrun.suite.route.ownership import case_folders_of
from cardrun.suite.route.project import has_wildcard, routing_warnings, wildcard_message
from cardrun.suite.route.routing import Piece
from cardrun.suite.route.selection import PieceSelectors
from cardrun.suite.schedule.batches import (
    BENCH_BATCH,
    CARDLESS_UNIT_BATCH,
    OTHER_FILES,
    UNIT_BATCH,
    Batch,
    make_batches,
    share_processes,
    take_shard,
    with_other_files,
)
from cardrun.suite.schedule.demand import Demand


@dataclass(frozen=True)
class Plan:
    pytest_settings: PytestSettings
    # The job's paths that exist.
    paths: list[str] = field(default_factory=list)
    # Files and folders that a process must not collect, unless they are its own pieces'.
    assigned_paths: list[str] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    shard: Shard | None = None
    # The results of the tests that need no process, because they are skipped or wrongly marked.
    decided: list[TestResult] = field(default_factory=list)
    # A failure for each part of the source whose tests no job can run.
    missing: list[TestResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The keys that only pytest can match, such as one of a single parameter.
    unconfirmed_exclusions: list[str] = field(default_factory=list)
    unconfirmed_quarantine: list[str] = field(default_factory=list)
    # The user's selectors that name a test in one of this job's files, and no other job's test.
    own_selectors: set[str] = field(default_factory=set)


def plan_job(
    job: Job,
    pipeline: Pipeline,
    tree: SourceTree,
    all_pieces: Sequence[Piece],
    *,
    backend_names: Sequence[str],
    durations: Mapping[str, float],
    shard: Shard | None,
    selectors: Sequence[str],
) -> Plan:
    """`all_pieces` are the backend's, and `backend_names` are all in the settings.

    `selectors` narrow the job, if there are any.
    """
    paths = _existing_paths(job, tree.folder)
    left_out = find_left_out(
        job, pipeline, tree.folder, files=tree.files, pieces=all_pieces, backend_names=backend_names
    )
    batches = _all_batches(job, all_pieces, paths, durations, left_out.for_pytest)

    if shard:
        batches, shard = take_shard(batches, shard.index, shard.count)
    own_selectors = set()
    if selectors:
        wanted = PieceSelectors(selectors)
        own_selectors = _own_selectors(wanted, batches, all_pieces)
        batches = [batch for batch in batches if wanted.wants(batch)]

    pieces = [piece for batch in batches for piece in batch.pieces]
    decided = [test for piece in pieces if not piece.runs for test in piece.decided_results()]
    batches = [batch for batch in batches if all(piece.runs for piece in batch.pieces)]

    warnings = [
        f"{test.id} {test.message}."
        for test in decided
        if test.reason is Reason.NO_JOB_FITS and test.outcome is Outcome.SKIPPED
    ]
    warnings += [f"{path} does not exist." for path in job.own_paths if path not in paths]
    warnings += routing_warnings(
        pipeline, all_pieces, [*tree.files, *tree.manifest.unfetched], backend_names
    )
    warnings += left_out.warnings
    pytest_settings = pytest_settings_of(job, tree.folder)
    warnings += _ignored_test_warnings(job, tree, paths, pytest_settings)

    running = [piece for piece in pieces if piece.runs]
    return Plan(
        pytest_settings=pytest_settings,
        paths=paths,
        assigned_paths=_assigned_paths(job, pipeline, tree.files, all_pieces, paths),
        batches=_group_into_processes(job, batches),
        shard=shard,
        decided=decided,
        missing=_missing_results(job, tree, left_out.untaken),
        warnings=warnings,
        unconfirmed_exclusions=_unconfirmed(job.settings.exclude, all_pieces, running),
        unconfirmed_quarantine=_unconfirmed(job.settings.quarantine, all_pieces, running),
        own_selectors=own_selectors,
    )


def _existing_paths(job: Job, root: Path) -> list[str]:
    for pattern in job.path_patterns:
        if has_wildcard(pattern) and not (root / pattern).exists():
            raise UsageError(wildcard_message(pattern))

        # One backend may well lack its own folder, but a plain path that is missing is a mistake.
        if "{" in pattern or (root / pattern).exists():
            continue

        neighbours = [str(path.relative_to(root)) for path in (root / pattern).parent.glob("[!.]*")]
        hint = suggest(pattern, neighbours) if neighbours else ""
        raise UsageError(
            f"'{job.kind.value}' names {pattern}, which the source lacks or git ignores. {hint}"
        )

    return [path for path in job.paths if (root / path).exists()]


def _ignored_test_warnings(
    job: Job, tree: SourceTree, paths: Sequence[str], settings: PytestSettings
) -> list[str]:
    """Plain pytest would run these files, and the copy of the source lacks them."""
    exclusions = Selectors(job.settings.exclude)

    files = []
    for file in ignored_files(tree, paths):
        is_test = any(settings.collects(path, file) for path in paths)
        if is_test and "/site-packages/" not in file and not exclusions.matching(file):
            files.append(file)

    if not files:
        return []
    return [f"No job runs {first_few(files)}, which git ignores. To add one: git add --force FILE"]


def _all_batches(
    job: Job,
    all_pieces: Sequence[Piece],
    paths: Sequence[str],
    durations: Mapping[str, float],
    other_files: Sequence[str],
) -> list[Batch]:
    """One batch for each of the job's pieces and commands."""
    commands = job.settings.commands
    pieces = [piece for piece in all_pieces if piece.job == job.name]
    collects_other_files = job.shares_process and bool(paths)
    if not commands and not collects_other_files and not any(piece.demand for piece in pieces):
        raise NoTests(f"{job.name} collected no tests: {_why_no_tests(job, paths)}")

    command_cards = min(job.cards, job.settings.case_cards or job.cards)
    command_demand = Demand(job.backend.vendor.groups.round_up(command_cards))
    batches = make_batches(pieces, commands, command_demand, durations)

    if collects_other_files:
        batches.append(Batch(OTHER_FILES, _unit_demand(job), seconds=0, runs_other_files=True))
    elif other_files:
        batches = with_other_files(batches, other_files, command_demand)
    return batches


def _why_no_tests(job: Job, paths: Sequence[str]) -> str:
    if not job.paths:
        return f"set '{job.kind.value}' to the folders that hold them."
    if job.suite:
        return (
            f"no test of the suite {job.suite} belongs to it. Name its folders in the suite's "
            "'cases', and the card counts that its tests need in the suite's 'cards'."
        )
    if not paths:
        return f"{', '.join(job.paths)} does not exist."
    return (
        f"no case under {', '.join(paths)} belongs to it. A case runs in the smallest job that has "
        "its cards; `cardrun matrix` shows where each goes."
    )


def _missing_results(job: Job, tree: SourceTree, untaken: Mapping[str, str]) -> list[TestResult]:
    results = [
        TestResult(file, Outcome.FAILED, message=why, reason=Reason.NO_JOB_FITS)
        for file, why in untaken.items()
    ]

    exclusions = Selectors(job.settings.exclude)
    for path, why in tree.manifest.unfetched.items():
        if not exclusions.matching(path):
            message = f"{why} If no build and no test needs it, say so in 'exclude'."
            results.append(
                TestResult(path, Outcome.FAILED, message=message, reason=Reason.NOT_FETCHED)
            )
    return results


def _group_into_processes(job: Job, batches: list[Batch]) -> list[Batch]:
    if job.kind is JobKind.UNIT:
        return _group_unit_tests(job, batches)
    if job.kind is JobKind.BENCH:
        demand = Demand(job.backend.vendor.groups.round_up(job.cards))
        return share_processes(batches, BENCH_BATCH, processes=1, demand=demand)
    return batches


def _group_unit_tests(job: Job, batches: list[Batch]) -> list[Batch]:
    demand = _unit_demand(job)
    usual = [batch for batch in batches if batch.demand.cards >= demand.cards]
    cardless = [batch for batch in batches if batch.demand.cards < demand.cards]

    processes = max(job.cards, 1)
    return [
        *share_processes(usual, UNIT_BATCH, processes, demand),
        *share_processes(cardless, CARDLESS_UNIT_BATCH, processes, Demand(cards=0)),
    ]


def _unit_demand(job: Job) -> Demand:
    return Demand(cards=min(job.cards, 1))


def _assigned_paths(
    job: Job,
    pipeline: Pipeline,
    files: Sequence[str],
    all_pieces: Sequence[Piece],
    paths: Sequence[str],
) -> list[str]:
    """Every file that was routed, and the folders of other kinds of job inside this job's paths."""
    folders = set(job.ignored_bench_paths)
    if job.kind is JobKind.UNIT:
        folders |= case_folders_of(pipeline, files)

    assigned = {piece.file for piece in all_pieces}
    for folder in folders:
        if not any(is_within(path, folder) for path in paths):
            assigned.add(folder)
    return sorted(assigned)


def _unconfirmed(
    keys: Collection[str], all_pieces: Sequence[Piece], running: Sequence[Piece]
) -> list[str]:
    if not keys:
        return []

    selectors = PieceSelectors(list(keys))
    running_names = {(piece.job, piece.name) for piece in running}

    # Only a job that runs every test which a pattern might match can tell that it does not.
    candidates = set()
    ruled_out = set()
    for piece in all_pieces:
        ruled_out |= selectors.surely_matching(piece)
        if (piece.job, piece.name) in running_names:
            candidates |= selectors.possibly_matching(piece)
        else:
            ruled_out |= selectors.possibly_matching(piece)

    return sorted(candidates - ruled_out)


def _own_selectors(
    selectors: PieceSelectors, batches: Sequence[Batch], all_pieces: Sequence[Piece]
) -> set[str]:
    pieces = [piece for batch in batches for piece in batch.pieces]
    names = {(piece.job, piece.name) for piece in pieces}

    own: set[str] = set()
    for piece in pieces:
        own.update(selector for selector in selectors.matching_file(piece.file) if "::" in selector)
    for piece in all_pieces:
        if (piece.job, piece.name) not in names:
            own -= selectors.possibly_matching(piece)
    return own
