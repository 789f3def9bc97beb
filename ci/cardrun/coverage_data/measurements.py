"""Coverage data in memory: merging it, renaming its files, and writing it as a data file.

A set of line numbers is kept as the bits of one integer, so that a union is a single operation.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# An arc from one line to another is packed into the number `start * ARC_BASE + end`. SQL can list
# such numbers, and a set can hold them, much faster than pairs. Either line may be negative.
ARC_BASE = 1 << 24
_HALF_BASE = ARC_BASE // 2

FileAndContext = tuple[str, str]


@dataclass
class Measurements:
    """The lines and arcs that ran, by file and by coverage.py's context."""

    files: set[str] = field(default_factory=set)
    lines: dict[FileAndContext, int] = field(default_factory=dict)
    arcs: dict[FileAndContext, set[int]] = field(default_factory=dict)
    # For each file that a coverage.py plugin traced, the name of that plugin.
    tracers: dict[str, str] = field(default_factory=dict)
    # Whether branch coverage was on, even if no arc was recorded.
    branch: bool = False

    def merge(self, other: "Measurements", names: Mapping[str, str] | None = None) -> None:
        """Add the data of `other`, which must not be used again because its sets are not copied.

        If `names` is given, only the files in it are added, under their new names.
        """
        if names is None:
            names = {file: file for file in other.files}

        self.branch |= other.branch
        self.files.update(names[file] for file in other.files if file in names)

        for file, tracer in other.tracers.items():
            if file in names:
                self.tracers[names[file]] = tracer

        for (file, context), bits in other.lines.items():
            if file in names:
                key = (names[file], context)
                self.lines[key] = self.lines.get(key, 0) | bits

        for (file, context), arcs in other.arcs.items():
            if file in names:
                key = (names[file], context)
                if key in self.arcs:
                    self.arcs[key] |= arcs
                else:
                    self.arcs[key] = arcs

    def renamed(self, names: Mapping[str, str]) -> "Measurements":
        """The data of the files in `names`, under their new names."""
        result = Measurements()
        result.merge(self, names)
        return result

    def executed(self) -> dict[str, int]:
        """The lines that ran in each file, in any context."""
        executed: dict[str, int] = {}
        for (file, _), bits in self._as_lines():
            executed[file] = executed.get(file, 0) | bits
        return executed

    def write(self, path: Path) -> None:
        """Write a data file. It has no branches if any of the data was measured without them."""
        # coverage.py is slow to import, and a job needs it only here.
        from coverage import CoverageData

        with_arcs = not self.lines and (self.branch or bool(self.arcs))
        by_context = self._arcs_by_context() if with_arcs else self._lines_by_context()

        path.unlink(missing_ok=True)
        data = CoverageData(path)
        add = data.add_arcs if with_arcs else data.add_lines

        # Even with no data, one call must tell coverage.py whether the file is for lines or arcs.
        by_context.setdefault("", {})
        for context, files in sorted(by_context.items()):
            data.set_context(context)
            add(dict(sorted(files.items())))

        data.touch_files(sorted(self.files))
        data.add_file_tracers(self.tracers)
        data.close()

    def _arcs_by_context(self) -> dict[str, dict[str, list[Any]]]:
        by_context: dict[str, dict[str, list[Any]]] = {}
        for (file, context), arcs in self.arcs.items():
            files = by_context.setdefault(context, {})
            files[file] = [_unpack_arc(arc) for arc in sorted(arcs)]
        return by_context

    def _lines_by_context(self) -> dict[str, dict[str, list[Any]]]:
        by_context: dict[str, dict[str, list[Any]]] = {}
        for (file, context), bits in self._as_lines():
            files = by_context.setdefault(context, {})
            files.setdefault(file, []).extend(to_lines(bits))
        return by_context

    def _as_lines(self) -> Iterator[tuple[FileAndContext, int]]:
        """All data as lines. A line ran if an arc starts or ends there."""
        yield from self.lines.items()

        for key, arcs in self.arcs.items():
            # This repeats `_unpack_arc`, because a call for every arc would be slow.
            starts = {(arc + _HALF_BASE) // ARC_BASE for arc in arcs}
            ends = {(arc + _HALF_BASE) % ARC_BASE - _HALF_BASE for arc in arcs}
            yield key, to_bits((starts | ends) - {0})


def to_bits(lines: Iterable[int]) -> int:
    """Negative numbers, which stand for entering or leaving a function, are dropped."""
    return sum(1 << line for line in set(lines) if line >= 0)


def to_lines(bits: int) -> list[int]:
    lowest_first = reversed(bin(bits))
    return [line for line, digit in enumerate(lowest_first) if digit == "1"]


def _unpack_arc(arc: int) -> tuple[int, int]:
    start = (arc + _HALF_BASE) // ARC_BASE
    return start, arc - start * ARC_BASE
