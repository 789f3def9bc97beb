"""The report's figures: the total, the changed lines, what each job covers, and the gates."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from cardrun.coverage_data.analysis import Analysed
from cardrun.coverage_data.data import bits_of, numbers
from cardrun.coverage_data.merge import Input
from cardrun.coverage_data.statements import logical_lines
from cardrun.model.manifests import Changes


@dataclass(frozen=True)
class Share:
    """Covered out of all. As in coverage.py, statements and branches count alike."""

    statements: int
    missing: int
    branches: int = 0
    missed_branches: int = 0

    @property
    def exact(self) -> Fraction:
        whole = self.statements + self.branches
        return 100 - Fraction(100 * (self.missing + self.missed_branches), whole or 1)

    @property
    def percent(self) -> float:
        return float(self.exact)

    def __str__(self) -> str:
        """Rounded down, so that a miss never looks like a pass."""
        return f"{math.floor(self.exact * 100) / 100:g}%"


@dataclass(frozen=True)
class Gate:
    name: str
    share: Share
    least: float

    @property
    def passed(self) -> bool:
        return self.share.exact >= Fraction(str(self.least))

    def __str__(self) -> str:
        verb = "meets" if self.passed else "is below"
        return f"{self.name} {self.share} {verb} the gate of {self.least:g}%"


@dataclass(frozen=True)
class Diff:
    base: str
    merge_base: str
    # The changed statements and those of them that never ran, by their first lines.
    changed: dict[str, list[int]]
    missing: dict[str, list[int]]

    @property
    def share(self) -> Share:
        return Share(*(sum(map(len, each.values())) for each in (self.changed, self.missing)))


def share_of(files: Iterable[Analysed]) -> Share:
    rows = [(len(f.statements), len(f.missing), f.branches, f.missed_branches) for f in files]
    return Share(*map(sum, zip((0, 0, 0, 0), *rows, strict=True)))


def diff_of(
    changes: Changes, analysed: Mapping[str, Analysed], read: Callable[[str], bytes]
) -> Diff:
    diff = Diff(changes.base, changes.merge_base, {}, {})
    for file, facts in analysed.items():
        touched = set(changes.lines.get(file, ()))
        if file.endswith((".py", ".pyw")):
            logical = logical_lines(read(file))
            first = logical.first
            touched = {first[line] for line in touched & logical.code}
            touched |= {
                first[n] for n in changes.cuts.get(file, ()) if first.get(n, 0) == first.get(n + 1)
            }
        if changed := touched & facts.statements:
            diff.changed[file] = sorted(changed)
        if missing := changed & facts.missing:
            diff.missing[file] = sorted(missing)
    return diff


def statements_by_job(
    inputs: Sequence[Input], analysed: Mapping[str, Analysed]
) -> dict[str, dict[str, int]]:
    """For each file, the statements that each job ran, as the bits of a number."""
    found: dict[str, dict[str, int]] = {}
    for file, facts in analysed.items():
        covered = bits_of(facts.statements - facts.missing)
        continued = bits_of(line for line, first in facts.first.items() if line != first)
        jobs = found[file] = {}
        for each in inputs:
            bits = each.executed.get(file, 0)
            if bits & continued:
                bits |= bits_of(facts.first[line] for line in numbers(bits & continued))
            if bits & covered:
                jobs[each.job] = jobs.get(each.job, 0) | bits & covered
    return found


def covered_alone(by_job: Mapping[str, Mapping[str, int]]) -> dict[str, dict[str, list[int]]]:
    """For each job, the statements that no other job ran."""
    alone: dict[str, dict[str, list[int]]] = {}
    for file, jobs in by_job.items():
        once = twice = 0
        for bits in jobs.values():
            once, twice = once | bits, twice | once & bits
        for job, bits in jobs.items():
            if bits & ~twice:
                alone.setdefault(job, {})[file] = numbers(bits & ~twice)
    return alone


def ranges(lines: Sequence[int]) -> list[tuple[int, int]]:
    """Sorted lines as runs of neighbours."""
    runs: list[tuple[int, int]] = []
    for line in lines:
        runs.append((runs.pop()[0], line) if runs and runs[-1][1] == line - 1 else (line, line))
    return runs


def spelled(lines: Sequence[int]) -> str:
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in ranges(lines))
