"""Telling a project's unit tests, cases and benchmarks apart, for its first settings."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cardrun.base.files import is_within
from cardrun.hardware.vendors import VENDORS
from cardrun.suite.discovery import PytestSettings
from cardrun.suite.outline import read_outline

_HOME = re.compile(r"(.*?/)??(unit_?)?test(s|ing)?(?=/)")
_ASIDE = re.compile(
    r"(.*/)?(3rdparty|third_party|_?vendor|extern(al)?|docs?|examples?|scripts|tools)/"
)
_COUNTED = re.compile(r"(.*?)(\d+)([-_]?(?:card|gpu)[^/]*)(?=/)")
_NAMED_CASES = re.compile(r"(.*?/)??[^/]*cases(?=/)")
_NAMED_BENCH = re.compile(r"(.*?/)??[^/]*bench[^/]*(?=/)")
_BACKEND = re.compile(rf"(?<![a-z])({'|'.join(VENDORS)})(?![a-z])")


@dataclass(frozen=True)
class Survey:
    unit: list[str]
    cases: list[str]
    bench: list[str]
    # The card counts that cases ask for, by their markers or their folders.
    counts: list[int]
    # Whether some cases stand unmarked beside marked ones.
    unmarked: bool
    # Those that have a folder of cases of their own.
    backends: list[str]


def survey(files: Sequence[str], naming: PytestSettings, read: Callable[[str], bytes]) -> Survey:
    paths = [posixpath.normpath(each) for each in naming.testpaths]
    tests = [f for f in files if any(naming.collects(path, f) for path in paths)]
    found = [f for f in files if naming.collects(".", f) and not _ASIDE.match(f)]
    bench = {
        folder[0]
        for file in found
        if (folder := _NAMED_BENCH.match(file))
        if re.search(rb"def \w+\([^)]*\bbenchmark\b", read(file))
    }
    unit, cases, counts, backends, unmarked = set(), set(), set(), set(), False
    # Beside a folder with a usual name, files that only look like tests are seldom meant.
    usual = [f for f in found if _HOME.match(f) or _COUNTED.match(f) or _NAMED_CASES.match(f)]
    for file in tests or usual or found:
        if any(is_within(file, each) for each in bench):
            continue
        marked = [each.cards for each in read_outline(read(file), naming).tests.values()]
        if counted := _COUNTED.match(file):
            cases.add(_BACKEND.sub("{backend}", f"{counted[1]}{{cards}}{counted[3]}"))
            backends.update(_BACKEND.findall(counted[0]))
            counts.add(int(counted[2]))
        elif any(n and n > 1 for n in marked) or (any(marked) and _NAMED_CASES.match(file)):
            cases.add(named[0] if (named := _NAMED_CASES.match(file)) else _parent(file))
            counts.update(filter(None, marked))
            unmarked |= None in marked
        elif tests:
            unit.add((next(path for path in paths if naming.collects(path, file)), file))
        else:
            unit.add((home[0] if (home := _HOME.match(file)) else _parent(file), file))
    plain = {(home, file) for home, file in unit if not any(is_within(file, c) for c in cases)}
    return Survey(
        _outermost(home for home, _ in plain),
        _outermost(cases),
        _outermost(bench),
        sorted(counts - {0}),
        unmarked or plain != unit,
        sorted(backends),
    )


def _parent(file: str) -> str:
    """A file at the top stands for itself, or every folder would be searched."""
    return posixpath.dirname(file) or file


def _outermost(paths: Iterable[str]) -> list[str]:
    every = set(paths)
    return sorted(path for path in every if not any(is_within(path, p) for p in every - {path}))
