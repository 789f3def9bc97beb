"""Coverage data in memory: reading it from data files and journals, merging it, writing it."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import Unavailable

SQLITE = b"SQLite format 3\0"
_SCHEMA = 7  # coverage.py documents it, and has kept it since 5.0.
_DATA_NAME = re.compile(r"\.coverage\..*|.*\.coverage")
_SIDECAR = re.compile(
    r"(-(journal|wal|shm)|\.(lock|xml|json|html|txt|log|info|lcov|md|md5|sha\d+))$"
)
_PRE_5 = b"!coverage.py: This is a private format"
# An arc is kept as one number, which SQL can list and a set can hold much faster than a pair.
_SPAN = 1 << 24
_ARCS = f"select file_id, context_id, group_concat(fromno * {_SPAN} + tono) from arc group by 1, 2"


@dataclass
class Measured:
    """Lines (as the bits of a number) and arcs, by file and context."""

    files: set[str] = field(default_factory=set)
    lines: dict[tuple[str, str], int] = field(default_factory=dict)
    arcs: dict[tuple[str, str], set[int]] = field(default_factory=dict)
    tracers: dict[str, str] = field(default_factory=dict)
    branch: bool = False

    def absorb(self, other: "Measured", names: Mapping[str, str] | None = None) -> None:
        """Take over another's data, which is not to be used again. `names` renames and selects."""
        names = dict(zip(other.files, other.files, strict=True)) if names is None else names
        self.files.update(names[file] for file in other.files if file in names)
        self.tracers.update((names[f], tracer) for f, tracer in other.tracers.items() if f in names)
        self.branch |= other.branch
        for (file, context), bits in other.lines.items():
            if file in names:
                key = names[file], context
                self.lines[key] = self.lines.get(key, 0) | bits
        for (file, context), arcs in other.arcs.items():
            if (
                file in names
                and (own := self.arcs.setdefault((names[file], context), arcs)) is not arcs
            ):
                own |= arcs

    def renamed(self, names: Mapping[str, str]) -> "Measured":
        (result := Measured()).absorb(self, names)
        return result

    def executed(self) -> dict[str, int]:
        """The lines that ran in each file, in any context."""
        found: dict[str, int] = {}
        for (file, _), bits in self._as_lines():
            found[file] = found.get(file, 0) | bits
        return found

    def write(self, path: Path) -> None:
        """Write a data file. Branches are dropped if any data has lines alone."""
        from coverage import CoverageData

        path.unlink(missing_ok=True)
        data = CoverageData(path)
        with_arcs = not self.lines and (self.branch or bool(self.arcs))
        add = data.add_arcs if with_arcs else data.add_lines
        entries = self.arcs.items() if with_arcs else self._as_lines()
        contexts: dict[str, dict[str, list[object]]] = {"": {}}
        for (file, context), each in entries:
            values = numbers(each) if isinstance(each, int) else map(_unpacked, sorted(each))
            contexts.setdefault(context, {}).setdefault(file, []).extend(values)
        for context, files in sorted(contexts.items()):
            data.set_context(context)
            add(dict(sorted(files.items())))  # type: ignore[arg-type]
        data.touch_files(sorted(self.files))
        data.add_file_tracers(self.tracers)
        data.close()

    def _as_lines(self) -> Iterator[tuple[tuple[str, str], int]]:
        yield from self.lines.items()
        for key, arcs in self.arcs.items():
            half = _SPAN // 2
            ends = {(arc + half) // _SPAN for arc in arcs} | {
                (arc + half) % _SPAN - half for arc in arcs
            }
            yield key, bits_of(ends - {0})


def bits_of(lines: Iterable[int]) -> int:
    return sum(1 << line for line in set(lines) if line >= 0)


def numbers(bits: int) -> list[int]:
    return [line for line, digit in enumerate(reversed(bin(bits))) if digit == "1"]


def _unpacked(arc: int) -> tuple[int, int]:
    start = (arc + _SPAN // 2) // _SPAN
    return start, arc - start * _SPAN


def read_journals(folder: Path) -> Measured:
    """All that a job's processes recorded (see guest/journal.py)."""
    measured = Measured()
    for path in folder.iterdir():
        if path.suffix != ".journal":
            try:
                _read_data_file(path, measured, set())
            except (sqlite3.Error, ValueError):
                continue  # coverage.py's own save, cut short by a kill.
        for line in path.read_bytes().splitlines() if path.suffix == ".journal" else ():
            try:
                kind, context, files = json.loads(line)
            except ValueError:
                continue  # Torn by a kill.
            measured.files.update(files)
            for file, values in files.items():
                key = file, context
                if kind == "tracers":
                    measured.tracers[file] = values
                elif kind == "lines":
                    measured.lines[key] = measured.lines.get(key, 0) | bits_of(values)
                else:
                    measured.arcs.setdefault(key, set()).update(a * _SPAN + b for a, b in values)
    return measured


def is_data(name: str, head: bytes) -> bool:
    """Whether a file is coverage data, or ought to be by its name."""
    if head.startswith((SQLITE, _PRE_5)):
        return True
    blank = not head[: len(SQLITE)].strip(b"\0")
    named = _DATA_NAME.fullmatch(name) or (blank and name.startswith("coverage."))
    return bool(named and not _SIDECAR.search(name))


def read_data_files(files: Sequence[tuple[str, Path]]) -> tuple[Measured, int]:
    """Merge files, given with the names to blame them by. Also tell how many were data files."""
    measured, found = Measured(), 0
    # Processes of one program run much the same code, so many lists come again and again.
    seen: set[tuple[str, str, str]] = set()
    for name, path in files:
        try:
            found += _read_data_file(path, measured, seen)
        except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"the data file {name} is unusable: {error}") from None
    return measured, found


def _read_data_file(path: Path, into: Measured, seen: set[tuple[str, str, str]]) -> bool:
    with path.open("rb") as file:
        _check_header(file.read(100), path.stat().st_size)
    # Immutable: SQLite then takes no lock, writes no journal and never changes an input.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as db:
        tables = {name for (name,) in db.execute("select name from sqlite_master")}
        if "coverage_schema" not in tables:
            if path.name.startswith(".coverage"):
                raise ValueError("it is a database without coverage.py's tables")
            return False
        if (schema := db.execute("select version from coverage_schema").fetchone()) != (_SCHEMA,):
            raise ValueError(f"its schema is {schema and schema[0]}, and cardrun reads {_SCHEMA}")
        if (verdict := db.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
            raise ValueError(f"it is corrupt ({verdict.splitlines()[-1]})")
        files = dict(db.execute("select id, path from file"))
        contexts = dict(db.execute("select id, context from context"))
        into.files.update(files.values())
        into.branch |= ("has_arcs", "1") in db.execute("select key, value from meta").fetchall()
        tracers = db.execute("select file_id, tracer from tracer where tracer != ''")
        into.tracers.update((files[file], tracer) for file, tracer in tracers)
        for file, context, bits in db.execute("select file_id, context_id, numbits from line_bits"):
            key = files[file], contexts[context]
            into.lines[key] = into.lines.get(key, 0) | int.from_bytes(bits, "little")
        for file, context, arcs in db.execute(_ARCS):
            key = files[file], contexts[context]
            if (*key, arcs) not in seen:
                seen.add((*key, arcs))
                into.arcs.setdefault(key, set()).update(json.loads(f"[{arcs}]"))
    return True


def _check_header(head: bytes, size: int) -> None:
    if head.startswith(_PRE_5):
        raise ValueError(
            "it was written by coverage.py 4 or older; measure again with 5.0 or later"
        )
    if not head.startswith(SQLITE):
        raise ValueError("it is not a SQLite database" if head else "it is empty")
    page, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
    if size < max(100, pages * (65536 if page == 1 else page)):
        raise ValueError("it is cut short")
