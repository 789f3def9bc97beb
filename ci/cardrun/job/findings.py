"""What a job's batches have found out. This is all that a job's steps change as they go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from cardrun.guest.protocol import OutputEvent
from cardrun.model.results import Outcome, Span, TestResult
from cardrun.suite.route.routing import Piece
from cardrun.suite.schedule.batches import Batch


@dataclass(frozen=True)
class BatchOutcome:
    """What a batch adds to its job, whether it ran or its pass was restored."""

    tests: Sequence[TestResult]
    # None for what no batch has found, such as the tests that routing skips.
    batch: Batch | None = None
    # Its processes in this run.
    spans: Sequence[Span] = ()
    has_run_all: bool = True
    was_in_debugger: bool = False
    # The pieces of which pytest has collected no test.
    empty_pieces: Sequence[Piece] = ()
    deselected: Collection[str] = ()
    matched_exclusions: Collection[str] = ()
    matched_selectors: Collection[str] = ()
    # Files of the wheel's packages that a process took from a source tree.
    source_imports: Collection[str] = ()
    leaked_processes: Sequence[str] = ()
    # What its processes have written for options such as --junitxml.
    output_files: Sequence[OutputEvent] = ()
    # The seconds of each piece or command, if all ran and passed.
    durations: Mapping[str, float] = field(default_factory=dict)
    # By file, the GiB of a `memory` marker that would fit.
    suggested_memory: Mapping[str, int] = field(default_factory=dict)
    warnings: Sequence[str] = ()


class Findings:
    """A job that is cut short publishes what is here."""

    def __init__(self) -> None:
        self.outcomes: list[BatchOutcome] = []
        self.notes: list[str] = []
        # The tests of all outcomes, and those of them that have failed.
        self.tests: list[TestResult] = []
        self.failures: list[TestResult] = []
        self._known: set[tuple[str, Outcome]] = set()

    def add(self, outcome: BatchOutcome) -> None:
        self.outcomes.append(outcome)
        self.note(*outcome.warnings)

        # Several batches may each meet the same folder or file that fails to collect.
        new = [test for test in outcome.tests if (test.id, test.outcome) not in self._known]
        self._known.update((test.id, test.outcome) for test in new)
        self.tests += new
        self.failures += [test for test in new if test.outcome is Outcome.FAILED]

    def note(self, *notes: str) -> None:
        for note in notes:
            if note not in self.notes:
                self.notes.append(note)

    @property
    def spans(self) -> list[Span]:
        spans = [span for outcome in self.outcomes for span in outcome.spans]
        return sorted(spans, key=lambda span: span.end)

    @property
    def source_imports(self) -> list[str]:
        return sorted({file for outcome in self.outcomes for file in outcome.source_imports})

    @property
    def suggested_memory(self) -> dict[str, int]:
        return {file: gib for each in self.outcomes for file, gib in each.suggested_memory.items()}

    @property
    def was_in_debugger(self) -> bool:
        return any(outcome.was_in_debugger for outcome in self.outcomes)
