"""What the history says about cards: for how long jobs held them, and where tests failed."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from cardrun.history.tests import SECONDS_PER_HOUR
from cardrun.model.history import CardUse, JobRecord
from cardrun.model.results import Status


@dataclass
class CardUsage:
    """One job on one day. Each shard and each rerun counts as a run of the job."""

    day: str
    job: str
    simulated: bool
    runs: int = 0
    card_hours: float = 0.0
    # How long the runs waited for cards on their hosts. A CI service's queue is not known.
    wait_hours: float = 0.0


@dataclass
class HostHistory:
    host: str
    backend: str
    simulated: bool
    jobs: int = 0
    not_passed: int = 0
    cards: list[CardUse] = field(default_factory=list)


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def count_runs(records: Sequence[JobRecord]) -> int:
    """Jobs with the same run's id and source are one run. Where one runs again, so does the run."""
    names_by_run: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        names_by_run[record.origin.run, record.origin.content_id][record.name] += 1
    return sum(max(names.values()) for names in names_by_run.values())


def usage_by_job_and_day(records: Sequence[JobRecord]) -> list[CardUsage]:
    rows: dict[tuple[str, str, bool], CardUsage] = {}
    for record in records:
        key = (day_of(record.started), record.job, record.simulated)
        row = rows.setdefault(key, CardUsage(*key))
        row.runs += 1
        row.card_hours += record.card_seconds / SECONDS_PER_HOUR
        row.wait_hours += record.wait_seconds / SECONDS_PER_HOUR
    return [rows[key] for key in sorted(rows)]


def failures_by_host(records: Sequence[JobRecord]) -> list[HostHistory]:
    groups = defaultdict(list)
    for record in records:
        # A newer push cancels a job, whichever host it is on.
        if not record.cancelled:
            groups[record.host, record.backend, record.simulated].append(record)

    hosts = []
    for key, on_host in sorted(groups.items()):
        processes: Counter[int] = Counter()
        failed: Counter[int] = Counter()
        for record in on_host:
            for card in record.cards:
                processes[card.index] += card.processes
                failed[card.index] += card.failed

        host = HostHistory(*key, jobs=len(on_host))
        host.not_passed = sum(record.status is not Status.PASSED for record in on_host)
        host.cards = [CardUse(card, processes[card], failed[card]) for card in sorted(processes)]
        hosts.append(host)
    return hosts
