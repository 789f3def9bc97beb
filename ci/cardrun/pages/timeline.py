"""The chart of what ran on each of a job's cards over time."""

from dataclasses import dataclass

from cardrun.model.results import JobResult, Span


@dataclass(frozen=True)
class Bar:
    """One test process on one card."""

    name: str
    passed: bool
    seconds: float
    # Its place in the lane, in percent of the job's time.
    left: float
    width: float

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]


@dataclass(frozen=True)
class Lane:
    card: int
    bars: list[Bar]
    # The fraction of the job's time in which the card was in use.
    busy: float

    @property
    def busy_percent(self) -> int:
        return round(100 * self.busy)


@dataclass(frozen=True)
class Timeline:
    job: str
    seconds: float
    lanes: list[Lane]

    @property
    def busy_percent(self) -> int:
        if not self.lanes:
            return 0
        return round(100 * sum(lane.busy for lane in self.lanes) / len(self.lanes))


def make_timeline(result: JobResult) -> Timeline:
    """The result must have at least one span."""
    job_seconds = max(span.end for span in result.spans) or 1

    lanes = []
    for card in result.cards:
        bars = [_make_bar(span, job_seconds) for span in result.spans if card in span.cards]
        busy_seconds = sum(bar.seconds for bar in bars)
        lanes.append(Lane(card=card, bars=bars, busy=busy_seconds / job_seconds))

    return Timeline(job=result.name, seconds=job_seconds, lanes=lanes)


def _make_bar(span: Span, job_seconds: float) -> Bar:
    seconds = span.end - span.start
    return Bar(
        name=span.name,
        passed=span.passed,
        seconds=seconds,
        left=round(100 * span.start / job_seconds, 2),
        width=round(100 * seconds / job_seconds, 2),
    )
