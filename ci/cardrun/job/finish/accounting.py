"""Checking, after a job's tests, that all which the user or the settings named has run."""

from collections.abc import Sequence

from cardrun.base.errors import UsageError
from cardrun.base.text import first_few
from cardrun.guest.shared.selection import Selectors
from cardrun.job.findings import Findings
from cardrun.job.prepare.plan import Plan
from cardrun.suite.route.project import unmatched_warning
from cardrun.suite.route.selection import PieceSelectors


def whole_run_warnings(plan: Plan, findings: Findings) -> list[str]:
    """Name the keys that matched nothing, and the files of which nothing was collected."""
    matched = {key for outcome in findings.outcomes for key in outcome.matched_exclusions}
    warnings = [
        unmatched_warning(pattern, "exclude")
        for pattern in plan.unconfirmed_exclusions
        if pattern not in matched
    ]

    quarantine = Selectors(plan.unconfirmed_quarantine)
    met = {
        key for test in findings.tests if test.quarantine for key in quarantine.matching(test.id)
    }
    warnings += [
        unmatched_warning(key, "quarantine")
        for key in plan.unconfirmed_quarantine
        if key not in met
    ]

    empty = [piece for outcome in findings.outcomes for piece in outcome.empty_pieces]
    empty_files = sorted({piece.file for piece in empty if not piece.is_search})
    if empty_files:
        warnings.append(
            f"pytest collected no test for this job from {', '.join(empty_files)}. If that is "
            "meant, say why in 'exclude'."
        )
    return warnings


def check_selectors(
    selectors: Sequence[str], plan: Plan, findings: Findings, *, typed_by_user: bool
) -> None:
    """As in pytest, a mistyped test id is an error. One that may be another job's is a warning."""
    unmatched = _unmatched(selectors, findings)
    # A job without tests fails for that, and a failure may have kept a file from being read.
    if not unmatched or not findings.tests or findings.failures:
        return

    mistyped = [selector for selector in unmatched if selector in plan.own_selectors]
    if mistyped and typed_by_user:
        raise UsageError(f"There is no test {first_few(mistyped)}.")
    findings.note(f"No test of this job matches {', '.join(unmatched)}.")


def _unmatched(selectors: Sequence[str], findings: Findings) -> list[str]:
    whole = Selectors(selectors)
    by_piece = PieceSelectors(selectors)
    matched = {each for outcome in findings.outcomes for each in outcome.matched_selectors}

    for test in findings.tests:
        matched.update(whole.matching(test.id))
        if test.id == test.file:  # The file was skipped as a whole.
            matched.update(by_piece.matching_file(test.file))
        elif not test.attempts:  # It was skipped unimported, so its parameters are unknown.
            matched.update(by_piece.matching_function(test.id))

    return [selector for selector in selectors if selector not in matched]
