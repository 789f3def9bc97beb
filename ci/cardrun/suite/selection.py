"""Which pieces a selector reaches, as far as that can be told without importing their files."""

from collections.abc import Sequence

from cardrun.guest.selection import selects
from cardrun.suite.batches import Batch
from cardrun.suite.outline import enclosing_names
from cardrun.suite.routing import Piece


def surely_selects(selector: str, piece: Piece) -> bool:
    """Whether the selector matches one of the tests that we see in the piece."""
    return any(selects(selector, piece.test_id(test)) for test in piece.tests)


def may_select(selector: str, piece: Piece) -> bool:
    """Whether the selector may match a test once pytest has added parameters and inherited ones."""
    file_selector = selector.partition("::")[0]
    if piece.outline.incomplete_scopes and selects(file_selector, piece.file):
        return True

    without_parameters = selector.partition("[")[0]
    return surely_selects(without_parameters, piece)


def is_wanted(batch: Batch, selectors: Sequence[str]) -> bool:
    """Whether a job that is narrowed to these selectors needs a batch of one piece or command."""
    if batch.runs_other_files:
        return True
    if batch.command is not None:
        return any(selector.partition("::")[0] == batch.name for selector in selectors)

    (piece,) = batch.pieces
    return any(
        surely_selects(selector, piece) or _would_run_in(selector, piece) for selector in selectors
    )


def _would_run_in(selector: str, piece: Piece) -> bool:
    """Whether the test that the selector names, if there is one, would run in this piece."""
    file_selector, _, test = selector.partition("::")
    if not selects(file_selector, piece.file):
        return False

    without_parameters = test.partition("[")[0]
    known = [name for name in enclosing_names(without_parameters) if name in piece.decisions]
    return piece.decisions[known[-1]].action == "run"
