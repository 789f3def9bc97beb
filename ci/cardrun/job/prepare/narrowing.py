"""Making a narrowed run take only the cards that its tests need."""

from collections.abc import Sequence
from dataclasses import replace

from cardrun.job.execute.launch import Starter
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job, JobKind
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.outcome.process_record import ProcessRecord
from cardrun.suite.route.selection import PieceSelectors
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Demand

_COLLECTION = "(collection)"


def cards_needed(
    job: Job, batches: Sequence[Batch], arguments: PytestArguments, *, is_narrowed: bool = False
) -> int:
    """As many as the batches can use at once, and at most the job's.

    `is_narrowed` tells that batches were taken out for another cause than the arguments.
    """
    counts = [batch.demand.cards for batch in batches]
    if not any(counts):
        return 0
    if not arguments.may_narrow and not is_narrowed:
        return job.cards

    at_once = max(counts) if arguments.debugger_option else sum(counts)
    return min(job.cards, job.backend.vendor.groups.round_up(at_once))


def needs_collection(job: Job, arguments: PytestArguments) -> bool:
    """Whether only pytest can tell which of the job's batches the arguments leave."""
    return job.kind is JobKind.CASES and job.cards > 1 and arguments.selects_by_expression


def narrow_by_collection(starter: Starter) -> Plan:
    """Let pytest collect with no cards, and drop the batches of which it selects no test.

    In any doubt, a batch stays: a file may skip itself, or fail to import, for lack of cards.
    """
    plan = starter.plan
    # One piece stands for all tests of its file, since its plan says nothing about any of them.
    pieces = {piece.file: piece for batch in plan.batches for piece in batch.pieces}
    whole_files = [replace(piece, decisions={}) for piece in pieces.values()]
    if len({piece.pytest_settings.config_file for piece in whole_files}) != 1:
        return plan

    other_files = [file for batch in plan.batches for file in batch.other_files]
    record = _collect(
        starter, Batch(_COLLECTION, Demand(cards=0), 0, whole_files, other_files=other_files)
    )
    doubtful_files = set(record.results)
    if not record.collected or not doubtful_files <= pieces.keys():
        return plan

    selected = PieceSelectors([*record.collected, *doubtful_files])
    batches = [batch for batch in plan.batches if batch.command or selected.wants(batch)]
    return replace(plan, batches=batches) if batches else plan


def _collect(starter: Starter, batch: Batch) -> ProcessRecord:
    options = [*starter.arguments.options, "--collect-only", "--quiet"]
    starter = replace(starter, arguments=replace(starter.arguments, options=options))

    with starter.running(batch, []) as process:
        process.wait()

    record = ProcessRecord(batch.name)
    for event in process.new_events():
        record.add_event(event)
    return record
