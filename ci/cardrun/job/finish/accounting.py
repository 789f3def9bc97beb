"""Checking, after a job's tests, that all which the user or the settings named has run."""

from collections.abc import Sequence

from cardrun.base.errors import UsageError
from cardrun.base.text import first_few
from cardrun.guest.selection import Selectors
from cardrun.job.prepare.plan import Plan
from cardrun.job.progress import JobProgress
from cardrun.suite.route.project import unmatched_exclusion_warning
from cardrun.suite.route.routing import Piece
from cardrun.suite.route.selection import PieceSelectors


def whole_run_warnings(plan: Plan, progress: JobProgress) -> list[str]:
    """Name the exclusions that matched nothing, and the files of which nothing was collected."""
    warnings = [
        unmatched_exclusion_warning(pattern)
        for pattern in plan.unconfirmed_exclusions
        if pattern not in progress.matched_exclusions
    ]

    empty_files = sorted({piece.file for piece in progress.empty_pieces if not _is_search(piece)})
    if empty_files:
        warnings.append(
            f"pytest collected no test for this job from {', '.join(empty_files)}. If that is "
            "meant, say why in 'exclude'."
        )
    return warnings


def check_selectors(
    selectors: Sequence[str], plan: Plan, progress: JobProgress, *, typed_by_user: bool
) -> None:
    """As in pytest, a mistyped test id is an error. One that may be another job's is a warning."""
    unmatched = _unmatched(selectors, progress)
    # A job without tests fails for that, and a failure may have kept a file from being read.
    if not unmatched or not progress.tests or progress.failures:
        return

    mistyped = [selector for selector in unmatched if selector in plan.own_selectors]
    if mistyped and typed_by_user:
        raise UsageError(f"There is no test {first_few(mistyped)}.")
    progress.warnings.append(f"No test of this job matches {', '.join(unmatched)}.")


def _unmatched(selectors: Sequence[str], progress: JobProgress) -> list[str]:
    whole = Selectors(selectors)
    by_piece = PieceSelectors(selectors)
    matched = set(progress.matched_selectors)

    for test in progress.tests:
        matched.update(whole.matching(test.id))
        if test.id == test.file:  # The file was skipped as a whole.
            matched.update(by_piece.matching_file(test.file))
        elif not test.attempts:  # It was skipped unimported, so its parameters are unknown.
            matched.update(by_piece.matching_function(test.id))

    return [selector for selector in selectors if selector not in matched]


def _is_search(piece: Piece) -> bool:
    return any(decision.action == "search" for decision in piece.tests.values())
