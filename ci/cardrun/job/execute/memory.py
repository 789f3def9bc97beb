"""Measuring the card memory of cases, and what a job says about their `memory` markers."""

import math
from collections.abc import Mapping, Sequence

from cardrun.base.text import first_few
from cardrun.hardware.cards import Card
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.peaks import MemoryWatcher
from cardrun.job.execute.active import ActiveBatch
from cardrun.model.jobs import Job, JobKind
from cardrun.model.results import Outcome, Reason
from cardrun.suite.schedule.demand import MIB_PER_GIB

# The probe sees only some moments, so a suggestion is this many times the peak.
_MARGIN = 1.25
# A marker is worth suggesting if two such cases fit on the card.
_MOST_OF_A_CARD = 0.45
_MAX_SHOWN = 10

NO_SHARING_UNDER_XDIST = (
    "Cases that are marked 'memory' did not share cards, since pytest-xdist runs several tests of "
    "a file at once. To let them share, add -n0 to the job's 'pytest-args'."
)


def memory_watcher(job: Job, pool: Pool, cards: Sequence[Card]) -> MemoryWatcher | None:
    """Only cases are watched. Unit tests share a process, and a probe would disturb benchmarks."""
    shows_memory = not pool.simulated and any(card.used_mib is not None for card in cards)
    return MemoryWatcher(pool.probe) if shows_memory and job.kind is JobKind.CASES else None


def suggest_gib(card: Card, peak_mib: float) -> int | None:
    """The argument of a `memory` marker for a case that had this peak on the card."""
    # A probe that saw no more than the idle card may have missed all of a short case.
    own_gib = _own_gib(card, peak_mib)
    if not card.total_mib or own_gib <= 0:
        return None

    gib = math.ceil(own_gib * _MARGIN)
    return gib if gib * MIB_PER_GIB <= card.total_mib * _MOST_OF_A_CARD else None


def describe_suggestions(gib_by_file: Mapping[str, int]) -> str:
    lines = ["By their peak memory, these one-card cases could share a card:"]
    for file in sorted(gib_by_file)[:_MAX_SHOWN]:
        lines.append(f"  {file}: pytest.mark.memory({gib_by_file[file]})")
    if len(gib_by_file) > _MAX_SHOWN:
        lines.append(f"  and {len(gib_by_file) - _MAX_SHOWN} more, which result.json lists")
    return "\n".join(lines)


def marker_warnings(
    name: str, marked_gib: float, card: Card, peak_mib: Sequence[float]
) -> list[str]:
    """`peak_mib` is empty if it was not measured."""
    marked = f"{name} is marked memory({marked_gib:g})"
    if card.total_mib and marked_gib * MIB_PER_GIB > card.total_mib:
        total_gib = card.total_mib / MIB_PER_GIB
        return [f"{marked}, and its card has only {total_gib:.0f} GiB. It ran there alone."]

    # A marker need not count the runtime's own memory, and the probe does.
    if peak_mib and _own_gib(card, peak_mib[0]) > marked_gib + 1:
        return [f"{marked}, and used {_own_gib(card, peak_mib[0]):.1f} GiB. Raise its marker."]
    return []


def rerun_alone_warnings(active: ActiveBatch) -> list[str]:
    """Name a finished batch's tests that failed on a shared card, and passed alone."""
    failed_attempts = {}
    for test in active.results.tests.values():
        for attempt in test.attempts:
            if test.outcome is Outcome.FLAKY and attempt.reason is Reason.FAILED_WHILE_SHARING:
                failed_attempts[test.id] = attempt
    if not failed_attempts:
        return []

    attempt = next(iter(failed_attempts.values()))
    return [
        f"{first_few(list(failed_attempts))} failed while sharing card {attempt.cards[0]}, and "
        f"passed alone on card {active.cards[0]}. Its memory marker or a neighbour's may be too "
        f"low. See {attempt.log}."
    ]


def _own_gib(card: Card, peak_mib: float) -> float:
    """`card` is as the job got it, with what an idle card has in use."""
    return (peak_mib - (card.used_mib or 0)) / MIB_PER_GIB
