"""Telling a project's unit tests, cases and benchmarks apart, for its first settings."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from cardrun.base.console import ShowProgress
from cardrun.base.files import is_within
from cardrun.hardware.vendors import VENDORS
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.outline import FileOutline
from cardrun.suite.discover.outline_cache import Outlines

# Each of the next three patterns matches a file's path up to the first folder with such a name.
_TEST_FOLDER = re.compile(r"(.*?/)??(unit_?)?test(s|ing)?(?=/)")
_CASES_FOLDER = re.compile(r"(.*?/)??[^/]*cases(?=/)")
_BENCH_FOLDER = re.compile(r"(.*?/)??[^/]*bench[^/]*(?=/)")
# This matches up to a folder whose name has a card count, such as tests/xpu_ci/4cards_cases.
_COUNTED_FOLDER = re.compile(
    r"""(?P<before>.*?)
        (?P<count>\d+)
        (?P<after>[-_]?(?:card|gpu)[^/]*)
        (?=/)
    """,
    re.VERBOSE,
)
# Files in these folders are not the project's own tests.
FOREIGN_FOLDER = re.compile(
    r"(.*/)?(3rdparty|third_party|_?vendor|extern(al)?|docs?|examples?|scripts|tools)/"
)
# This matches a vendor's name as a word of its own, such as the "xpu" in "xpu_ci".
_VENDOR_NAME = re.compile(rf"(?<![a-z])({'|'.join(VENDORS)})(?![a-z])")
_USES_BENCHMARK_FIXTURE = re.compile(rb"def \w+\([^)]*\bbenchmark\b")

_CARD = r"(gpu|npu|xpu|hpu|card|device)s?"
_SEVERAL = r"(multi(ple)?|[2-9]|\d\d|two|four|eight)"
# This matches a decorator, a call or a keyword such as multi_gpu_test, gpu_num_2 and num_gpus.
_CARD_COUNT_NAME = re.compile(
    rf"""(^|_)({_SEVERAL}_?{_CARD} | (num|n|min)_?{_CARD} | {_CARD}_?(num|count|\d+))(_|$)
        | ^register_\w+_ci$ | ^world_size$
    """,
    re.VERBOSE | re.IGNORECASE,
)
# This matches a folder such as two_card, for whose count no pattern of `cases` can stand.
_CARD_COUNT_FOLDER = re.compile(rf"(?<![^/])(multi|two|four|eight)[-_]?{_CARD}/")
# These calls give a test its arguments, and say nothing of what it needs.
_CALLS_WITH_ANY_KEYWORDS = {"dict", "patch", "object", "param"}


@dataclass(frozen=True)
class Survey:
    unit: list[str]
    cases: list[str]
    bench: list[str]
    # The card counts that cases ask for, by their markers or their folders.
    card_counts: list[int]
    # Whether some cases have no `cards` marker while others have one.
    has_unmarked_cases: bool
    # The backends that have a folder of cases of their own.
    backends: list[str]
    # The vendors that the tests' folders name, or else any file of a project with cases.
    vendors: list[str]
    # The project's own decorators and folders that look like card counts, the commonest first.
    card_signs: list[str]
    # The top folders with test files that no setting names.
    left_out: list[str]


@dataclass
class _Cases:
    """What is known about the cases so far."""

    paths: set[str] = field(default_factory=set)
    card_counts: set[int] = field(default_factory=set)
    backends: set[str] = field(default_factory=set)
    has_unmarked: bool = False

    def add_counted_folder(self, match: re.Match[str]) -> None:
        pattern = match["before"] + "{cards}" + match["after"]
        self.paths.add(_VENDOR_NAME.sub("{backend}", pattern))
        self.backends.update(_VENDOR_NAME.findall(match[0]))
        self.card_counts.add(int(match["count"]))

    def add_marked_file(self, file: str, marked_cards: Sequence[int | None]) -> None:
        self.paths.add(_folder_of(file, _CASES_FOLDER))
        self.card_counts.update(cards for cards in marked_cards if cards)
        if None in marked_cards:
            self.has_unmarked = True


def survey(
    files: Sequence[str],
    pytest_settings: PytestSettings,
    outlines: Outlines,
    show_progress: ShowProgress,
    *,
    has_doctests: bool,
) -> Survey:
    collected = [
        file
        for file in files
        if pytest_settings.collects(".", file) and not FOREIGN_FOLDER.match(file)
    ]
    bench_folders = _find_bench_folders(collected, outlines.root)
    test_files = _choose_test_files(files, collected, pytest_settings)

    cases = _Cases()
    unit_paths = {}
    card_signs: Counter[str] = Counter()
    for done, (file, path) in enumerate(test_files.items()):
        show_progress(done, len(test_files))
        if _is_within_any(file, bench_folders):
            continue

        outline = outlines.read(file, pytest_settings)
        marked_cards = [marks.cards for marks in outline.tests.values()]
        if match := _COUNTED_FOLDER.match(file):
            cases.add_counted_folder(match)
        elif _is_marked_as_case(file, marked_cards):
            cases.add_marked_file(file, marked_cards)
        else:
            unit_paths[file] = path
            card_signs.update(_card_signs(file, outline))

    # A project may keep the tests that need cards apart from those that pytest runs by default.
    others = [file for file in collected if file not in test_files]
    for done, file in enumerate(others, len(test_files)):
        show_progress(done, len(test_files) + len(others))
        card_signs.update(_card_signs(file, outlines.read(file, pytest_settings)))

    unit = set()
    for file, path in unit_paths.items():
        if _is_within_any(file, cases.paths):
            cases.has_unmarked = True  # The case jobs will collect this file too.
        else:
            unit.add(path)

    if has_doctests:
        # pytest then also finds tests in a path that has no test file.
        for path in map(posixpath.normpath, pytest_settings.testpaths):
            is_taken = _is_within_any(path, cases.paths | bench_folders)
            if not is_taken and any(is_within(file, path) for file in files):
                unit.add(path)

    named = unit | cases.paths | bench_folders
    return Survey(
        unit=_outermost(unit),
        cases=_outermost(cases.paths),
        bench=_outermost(bench_folders),
        card_counts=sorted(cases.card_counts - {0}),
        has_unmarked_cases=cases.has_unmarked,
        backends=sorted(cases.backends),
        vendors=_vendors_in(map(posixpath.dirname, test_files))
        or _vendors_in(files if cases.paths else ()),
        card_signs=[sign for sign, _ in card_signs.most_common()],
        left_out=sorted(
            {file.partition("/")[0] for file in others if not _is_within_any(file, named)}
        ),
    )


def _vendors_in(paths: Iterable[str]) -> list[str]:
    """The commonest first."""
    counts = Counter(name for path in paths for name in _VENDOR_NAME.findall(path))
    return [name for name, _ in counts.most_common() if VENDORS[name].has_cards]


def _card_signs(file: str, outline: FileOutline) -> list[str]:
    signs = set()
    if folder := _CARD_COUNT_FOLDER.search(file):
        signs.add(folder[0])

    for calls in outline.calls.values():
        for call in calls:
            if _looks_like_card_count(call.name):
                signs.add(call.name)
            elif call.keywords and call.name not in _CALLS_WITH_ANY_KEYWORDS:
                keywords = [key for key, _ in call.keywords if _looks_like_card_count(key)]
                signs.update(f"{call.name}({key}=...)" for key in keywords)
    return sorted(signs)


@cache
def _looks_like_card_count(name: str) -> bool:
    return _CARD_COUNT_NAME.search(name) is not None


def _find_bench_folders(files: Sequence[str], root: Path) -> set[str]:
    folders = set()
    for file in files:
        match = _BENCH_FOLDER.match(file)
        if match and _USES_BENCHMARK_FIXTURE.search((root / file).read_bytes()):
            folders.add(match[0])
    return folders


def _choose_test_files(
    files: Sequence[str], collected: Sequence[str], pytest_settings: PytestSettings
) -> dict[str, str]:
    """The project's test files, each with the path that `unit` would name for it."""
    testpaths = [posixpath.normpath(path) for path in pytest_settings.testpaths]

    in_testpaths: dict[str, str] = {}
    for file in files:
        for path in testpaths:
            if pytest_settings.collects(path, file):
                in_testpaths.setdefault(file, path)
    if in_testpaths:
        return in_testpaths

    # Beside a folder with a usual name, files that only look like tests are seldom meant as such.
    in_usual_folders = [file for file in collected if _is_in_usual_folder(file)]
    return {file: _folder_of(file, _TEST_FOLDER) for file in in_usual_folders or collected}


def _is_in_usual_folder(file: str) -> bool:
    return any(pattern.match(file) for pattern in (_TEST_FOLDER, _COUNTED_FOLDER, _CASES_FOLDER))


def _is_marked_as_case(file: str, marked_cards: Sequence[int | None]) -> bool:
    """A file that needs several cards is a case. One that needs one card may be a unit test."""
    most_cards = max((cards or 0 for cards in marked_cards), default=0)
    if most_cards == 1:
        return _CASES_FOLDER.match(file) is not None
    return most_cards > 1


def _folder_of(file: str, usual_folder: re.Pattern[str]) -> str:
    """The folder with a usual name above a file, or else the file's own folder."""
    if match := usual_folder.match(file):
        return match[0]

    # A file at the top stands for itself, or else every folder would be searched.
    return posixpath.dirname(file) or file


def _is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _outermost(paths: set[str]) -> list[str]:
    return sorted(path for path in paths if not _is_within_any(path, paths - {path}))
