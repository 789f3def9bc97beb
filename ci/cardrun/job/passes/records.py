"""What a store keeps about the test processes of a run."""

from dataclasses import dataclass, field
from typing import ClassVar

from cardrun.coverage_data.measurements import Measurements
from cardrun.model.manifests import TracedFile
from cardrun.model.results import ReusedFrom, TestResult


@dataclass(frozen=True)
class Entry:
    """How one batch has ended, and what that depended on besides the job's stamp."""

    # A digest of what its process was told to run.
    batch: str
    pieces: list[str]
    # The value of each input that it has used. job/passes/inputs.py names them.
    inputs: dict[str, str]
    # Why it cannot be reused, as a sentence. Empty for a pass that can.
    obstacle: str = ""
    # One of the files that it left in the copy of the source, where other tests may see them.
    leftover: str | None = None


@dataclass(frozen=True)
class RunRecord:
    FORMAT: ClassVar[int] = 1

    origin: ReusedFrom
    entries: list[Entry]
    # The inputs that count for each of its passes.
    shared: dict[str, str] = field(default_factory=dict)
    # The test files that may have left something in the copy of the source.
    writers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Coverage:
    """`Measurements` in the types of JSON. Lines and arcs are by context, and then by file."""

    files: list[str] = field(default_factory=list)
    # Each set of lines is a hexadecimal number.
    lines: dict[str, dict[str, str]] = field(default_factory=dict)
    arcs: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    tracers: dict[str, str] = field(default_factory=dict)
    branch: bool = False

    @staticmethod
    def of(data: Measurements) -> "Coverage":
        coverage = Coverage(sorted(data.files), tracers=data.tracers, branch=data.branch)
        for (file, context), bits in data.lines.items():
            coverage.lines.setdefault(context, {})[file] = f"{bits:x}"
        for (file, context), arcs in data.arcs.items():
            coverage.arcs.setdefault(context, {})[file] = sorted(arcs)
        return coverage

    def measurements(self) -> Measurements:
        data = Measurements(set(self.files), tracers=dict(self.tracers), branch=self.branch)
        for context, lines_by_file in self.lines.items():
            for file, bits in lines_by_file.items():
                data.lines[file, context] = int(bits, 16)
        for context, arcs_by_file in self.arcs.items():
            for file, arcs in arcs_by_file.items():
                data.arcs[file, context] = set(arcs)
        return data


@dataclass(frozen=True)
class Pass:
    """All that a batch which passed has added to its job's result."""

    FORMAT: ClassVar[int] = 1

    tests: list[TestResult]
    coverage: Coverage = field(default_factory=Coverage)
    traced: dict[str, TracedFile] = field(default_factory=dict)
    deselected: list[str] = field(default_factory=list)
    matched_exclusions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
