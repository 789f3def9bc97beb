"""Deciding which batches need not run, and saying why the others must."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cardrun.base.hashing import digest
from cardrun.job.passes.inputs import InputValues, describe_inputs
from cardrun.job.passes.records import Entry
from cardrun.job.passes.storing import StoredRun
from cardrun.suite.schedule.batches import OTHER_FILES, Batch

_COMMAND = "It is a command, and what a command reads cannot be seen."
_OTHER_BATCH = "Its process had other files, tests or options when it passed."
_LEAVES_FILES = "It may leave {} in the copy of the source, and other tests may depend on that."
_NEW_WRITER = "{} leaves {} in the copy of the source, and other files have not run beside that."


@dataclass
class Choice:
    batch: Batch
    # The pass to reuse, and the run that it is from.
    entry: Entry | None = None
    run: StoredRun | None = None
    # Why it must run. Empty if it need not, or if nothing is stored about it.
    reason: str = ""

    def refuse(self, reason: str) -> None:
        self.entry = None
        self.run = None
        self.reason = reason


def batch_id(batch: Batch, options: Sequence[str]) -> str:
    """`options` are the user's, for pytest."""
    pieces = [[piece.name, piece.decisions, piece.pytest_settings] for piece in batch.pieces]
    return digest(pieces, batch.demand, batch.runs_other_files, batch.other_files, options)


def piece_names(batch: Batch) -> list[str]:
    names = [piece.name for piece in batch.pieces]
    return [*names, OTHER_FILES] if batch.runs_other_files else names


def choose(
    batches: Sequence[Batch], runs: Iterable[StoredRun], inputs: InputValues, options: Sequence[str]
) -> list[Choice]:
    """`runs` come newest first. The newest entry whose inputs are unchanged decides."""
    choices = [Choice(batch, reason=_COMMAND if batch.command else "") for batch in batches]
    undecided = {
        batch_id(choice.batch, options): choice for choice in choices if not choice.batch.command
    }

    for run in runs if undecided else ():
        entries_by_piece = defaultdict(list)
        for entry in run.record.entries:
            for piece in entry.pieces:
                entries_by_piece[piece].append(entry)

        for key, choice in list(undecided.items()):
            entries = {
                entry.batch: entry
                for piece in piece_names(choice.batch)
                for entry in entries_by_piece[piece]
            }
            if any(_decides(choice, key, entry, run, inputs) for entry in entries.values()):
                del undecided[key]
        if not undecided:
            break
    return choices


def refuse_passes_without(writer: Batch, leftover: str, choices: Sequence[Choice]) -> str | None:
    """Refuse the passes of runs in which `writer` left nothing. If there are any, say why."""
    files = {piece.file for piece in writer.pieces}
    reason = None
    for choice in choices:
        if choice.run and not files.issubset(choice.run.record.writers):
            reason = _NEW_WRITER.format(writer.name, leftover)
            choice.refuse(reason)
    return reason


def run_writers_too(choices: Sequence[Choice]) -> None:
    """A test may fail, or pass, only for a file that another has left."""
    for choice in choices:
        if choice.entry and choice.entry.leftover:
            refuse_passes_without(choice.batch, choice.entry.leftover, choices)

    if all(choice.entry for choice in choices):
        return
    for choice in choices:
        if choice.entry and choice.entry.leftover:
            choice.refuse(_LEAVES_FILES.format(choice.entry.leftover))


def _decides(choice: Choice, key: str, entry: Entry, run: StoredRun, inputs: InputValues) -> bool:
    used = entry.inputs if entry.obstacle else entry.inputs | run.record.shared
    if changed := inputs.changed(used):
        choice.reason = choice.reason or f"Changed since it last ran: {describe_inputs(changed)}."
        return False

    # A failure counts in whatever company and with whatever options it happened.
    if entry.obstacle:
        choice.reason = entry.obstacle
        return True

    if entry.batch != key:
        choice.reason = choice.reason or _OTHER_BATCH
        return False

    choice.entry = entry
    choice.run = run
    choice.reason = ""
    return True
