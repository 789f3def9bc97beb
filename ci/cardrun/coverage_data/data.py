"""Reading coverage data: coverage.py's data files, and the journals that test processes write."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import cast

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.measurements import ARC_BASE, Measurements, to_bits
from cardrun.guest.protocol import JOURNAL_SUFFIX, JournalLine

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_SQLITE_HEADER_SIZE = 100
_SQLITE_MAX_PAGE_SIZE = 65536
_COVERAGE_4_SIGNATURE = b"!coverage.py: This is a private format"
# coverage.py documents this schema, and has kept it since 5.0.
_SCHEMA_VERSION = 7

_DATA_FILE_NAME = re.compile(r"\.coverage\..*|.*\.coverage")
_COMPANION_FILE_ENDING = re.compile(
    r"""( -(journal|wal|shm)                        # SQLite's own files.
        | \.(xml|json|html|txt|log|info|lcov|md)    # Reports and logs.
        | \.(lock|md5|sha\d+)                       # Locks and checksums.
        )$
    """,
    re.VERBOSE,
)
_LINES_QUERY = "select file_id, context_id, numbits from line_bits"
_ARCS_QUERY = f"""
    select file_id, context_id, group_concat(fromno * {ARC_BASE} + tono)
    from arc group by file_id, context_id
"""

# A file, a context, and its packed arcs as the text that `_ARCS_QUERY` gives.
_ArcRow = tuple[str, str, str]


def read_journals(folder: Path) -> Measurements:
    """Read all that a job's processes recorded. guest/measuring/journal.py describes the format."""
    measurements = Measurements()
    for path in folder.rglob("*"):
        if path.suffix == JOURNAL_SUFFIX:
            _read_journal(path, measurements)
        elif not path.is_dir():
            # coverage.py saved this file itself, and a kill may have cut that short.
            with suppress(sqlite3.Error, ValueError):
                _read_data_file(path, measurements, seen=set())
    return measurements


def _read_journal(path: Path, into: Measurements) -> None:
    with path.open("rb") as journal:
        for text in journal:
            # A kill may have torn the line, or a test may have written to our descriptor.
            with suppress(ValueError, TypeError, AttributeError, RecursionError):
                into.merge(_parse_journal_line(text))


def _parse_journal_line(text: bytes) -> Measurements:
    """Raise if any part of the line has the wrong shape, so that none of it counts."""
    kind, context, files = cast(JournalLine, json.loads(text))
    if not isinstance(context, str):
        raise TypeError("the context is no text")

    line = Measurements(files=set(files))
    for file, values in files.items():
        if kind == "tracers" and isinstance(values, str):
            line.tracers[file] = values
        elif kind == "lines":
            numbers = cast("list[int]", values)
            _check_line_numbers(numbers)
            line.lines[file, context] = to_bits(numbers)
        elif kind == "arcs":
            pairs = cast("list[tuple[int, int]]", values)
            _check_line_numbers(list(chain.from_iterable(pairs)))
            line.arcs[file, context] = {start * ARC_BASE + end for start, end in pairs}
        else:
            raise ValueError("the line is of an unknown kind")
    return line


def _check_line_numbers(numbers: list[int]) -> None:
    # A sum is an integer only if all of its terms are, and it is faster than a test of each.
    if not isinstance(sum(numbers), int) or max(numbers, default=0) >= ARC_BASE:
        raise ValueError("these are no line numbers")


def has_data_signature(head: bytes) -> bool:
    """Whether a file starts as a data file of any version of coverage.py does."""
    return head.startswith((_SQLITE_SIGNATURE, _COVERAGE_4_SIGNATURE))


def has_data_name(name: str) -> bool:
    return bool(_DATA_FILE_NAME.fullmatch(name)) and not _COMPANION_FILE_ENDING.search(name)


def is_data_file(name: str, head: bytes) -> bool:
    """Whether a file is coverage data, or should be by its name and so must not be passed over."""
    if has_data_signature(head) or has_data_name(name):
        return True

    # A name such as coverage.db says less, so it counts only if the file is empty or zeroed.
    is_blank = not head[: len(_SQLITE_SIGNATURE)].strip(b"\0")
    return is_blank and name.startswith("coverage.") and not _COMPANION_FILE_ENDING.search(name)


def read_data_files(files: Sequence[tuple[str, Path]]) -> Measurements | None:
    """Merge files, each given with its name for messages. None if none of them is a data file."""
    measurements = Measurements()
    has_data = False
    # Processes of one program run much the same code, so most rows repeat and can be skipped.
    seen: set[_ArcRow] = set()

    for name, path in files:
        try:
            has_data |= _read_data_file(path, measurements, seen)
        except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"the data file {name} is unusable: {error}") from error

    return measurements if has_data else None


def _read_data_file(path: Path, into: Measurements, seen: set[_ArcRow]) -> bool:
    """Return False if the file is another program's database."""
    _check_header(path)

    # With `immutable`, SQLite takes no lock, writes no journal and never changes an input.
    uri = f"{path.absolute().as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        if "coverage_schema" not in tables:
            if path.name.startswith(".coverage"):
                raise ValueError("it is a database without coverage.py's tables")
            return False

        _check_database(database)
        _read_tables(database, into, seen)

    return True


def _check_header(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(_SQLITE_HEADER_SIZE)

    if not header:
        raise ValueError("it is empty")
    if header.startswith(_COVERAGE_4_SIGNATURE):
        raise ValueError(
            "it was written by coverage.py 4 or older; measure again with 5.0 or later"
        )
    if not header.startswith(_SQLITE_SIGNATURE):
        raise ValueError("it is not a SQLite database")

    page_count = int.from_bytes(header[28:32], "big")
    page_size = int.from_bytes(header[16:18], "big")
    if page_size == 1:  # The largest size does not fit in two bytes, and is written as 1.
        page_size = _SQLITE_MAX_PAGE_SIZE

    if path.stat().st_size < max(_SQLITE_HEADER_SIZE, page_count * page_size):
        raise ValueError("it is cut short")


def _check_database(database: sqlite3.Connection) -> None:
    row = database.execute("select version from coverage_schema").fetchone()
    version = row[0] if row else None
    if version != _SCHEMA_VERSION:
        raise ValueError(f"its schema is {version}, and cardrun reads {_SCHEMA_VERSION}")

    (integrity,) = database.execute("pragma quick_check(1)").fetchone()
    if integrity != "ok":
        raise ValueError(f"it is corrupt ({integrity.splitlines()[-1]})")


def _read_tables(database: sqlite3.Connection, into: Measurements, seen: set[_ArcRow]) -> None:
    files = dict(database.execute("select id, path from file"))
    contexts = dict(database.execute("select id, context from context"))
    meta = dict(database.execute("select key, value from meta"))

    into.files.update(files.values())
    into.branch |= meta.get("has_arcs") == "1"

    for file_id, tracer in database.execute(
        "select file_id, tracer from tracer where tracer != ''"
    ):
        into.tracers[files[file_id]] = tracer

    for file_id, context_id, numbits in database.execute(_LINES_QUERY):
        key = (files[file_id], contexts[context_id])
        into.lines[key] = into.lines.get(key, 0) | int.from_bytes(numbits, "little")

    for file_id, context_id, arcs in database.execute(_ARCS_QUERY):
        key = (files[file_id], contexts[context_id])
        row = (*key, arcs)
        if row not in seen:
            seen.add(row)
            # The JSON parser is the fastest way from "1,2,3" to integers.
            into.arcs.setdefault(key, set()).update(json.loads(f"[{arcs}]"))
