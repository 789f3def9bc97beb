"""The report's figures: the total and the changed lines."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from cardrun.coverage_data.analysis import FileAnalysis
from cardrun.coverage_data.project import PYTHON_SUFFIXES
from cardrun.coverage_data.statements import logical_lines
from cardrun.model.manifests import Changes


@dataclass(frozen=True)
class Counts:
    """What there is to cover, and what was missed. As in coverage.py, branches count too."""

    statements: int
    missing: int
    branches: int = 0
    missed_branches: int = 0

    @property
    def exact_percent(self) -> Fraction:
        total = self.statements + self.branches
        if total == 0:
            return Fraction(100)

        covered = total - self.missing - self.missed_branches
        return Fraction(100 * covered, total)

    @property
    def percent(self) -> float:
        return float(self.exact_percent)

    def __str__(self) -> str:
        """The percentage is rounded down, so that a missed gate never looks like a pass."""
        hundredths = math.floor(self.exact_percent * 100)
        return f"{hundredths / 100:g}%"


@dataclass(frozen=True)
class DiffCoverage:
    base: str
    merge_base: str
    # By file, the first lines of the changed statements, and of those of them that never ran.
    changed: dict[str, list[int]]
    missing: dict[str, list[int]]
    # All lines that differ in those files, also comments and the later lines of a statement.
    edited: dict[str, list[int]] = field(default_factory=dict)

    @property
    def counts(self) -> Counts:
        return Counts(
            statements=sum(len(lines) for lines in self.changed.values()),
            missing=sum(len(lines) for lines in self.missing.values()),
        )


def add_up(files: Collection[FileAnalysis]) -> Counts:
    return Counts(
        statements=sum(len(file.statements) for file in files),
        missing=sum(len(file.missing) for file in files),
        branches=sum(file.branches for file in files),
        missed_branches=sum(file.missed_branches for file in files),
    )


def diff_coverage(
    changes: Changes, analysed: Mapping[str, FileAnalysis], read: Callable[[str], bytes]
) -> DiffCoverage:
    diff = DiffCoverage(base=changes.base, merge_base=changes.merge_base, changed={}, missing={})

    for file, analysis in analysed.items():
        lines = set(changes.lines.get(file, ()))
        if file.endswith(PYTHON_SUFFIXES):
            lines = _changed_statements(read(file), lines, changes.cuts.get(file, ()))

        changed = lines & analysis.statements
        if changed:
            diff.changed[file] = sorted(changed)
            diff.edited[file] = changes.lines.get(file, [])

        missing = changed & analysis.missing
        if missing:
            diff.missing[file] = sorted(missing)

    return diff


def _changed_statements(source: bytes, lines: set[int], cuts: Sequence[int]) -> set[int]:
    """The first lines of the statements in which code changed, or from which lines were deleted."""
    logical = logical_lines(source)
    changed = {logical.first_line[line] for line in lines & logical.code}

    for line in cuts:
        statement = logical.first_line.get(line)
        if statement is not None and statement == logical.first_line.get(line + 1):
            changed.add(statement)

    return changed


def line_ranges(lines: Sequence[int]) -> list[tuple[int, int]]:
    """Group sorted lines into ranges: [1, 2, 3, 7] gives [(1, 3), (7, 7)]."""
    ranges: list[tuple[int, int]] = []
    for line in lines:
        if ranges and ranges[-1][1] == line - 1:
            first, _ = ranges[-1]
            ranges[-1] = (first, line)
        else:
            ranges.append((line, line))
    return ranges


def format_lines(lines: Sequence[int]) -> str:
    """For example "1-3, 7"."""
    parts = []
    for first, last in line_ranges(lines):
        parts.append(str(first) if first == last else f"{first}-{last}")
    return ", ".join(parts)
