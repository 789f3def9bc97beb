"""Which test runs in which job. Every job of a backend works this out alike, on its own."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cardrun.base.files import is_within
from cardrun.base.text import plural
from cardrun.guest.selection import selects
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.suite.discovery import Naming
from cardrun.suite.markers import FileMarks, Marks, read_markers


@dataclass(frozen=True)
class Entry:
    """What a process does with one test. "other" leaves it to another process or job."""

    action: Literal["run", "skip", "fail", "other"]
    reason: str = ""
    cards: int | None = None


@dataclass(frozen=True)
class Piece:
    """The tests of one file that need the same cards: what is scheduled, sharded and timed."""

    job: str
    file: str
    cards: int
    tests: Mapping[str, Entry]
    # For the plugin: `tests`, the file's other tests, and its classes and itself.
    entries: Mapping[str, Entry]
    estimate: float | None
    marks: FileMarks

    @property
    def name(self) -> str:
        return f"{self.file}@{self.cards}"

    @property
    def runs(self) -> bool:
        return any(entry.action == "run" for entry in self.tests.values())

    @property
    def fits(self) -> bool:
        return self.cards > 0

    def test_id(self, test: str) -> str:
        return f"{self.file}::{test}" if test else self.file


def route(
    pipeline: Pipeline,
    files: Sequence[str],
    read: Callable[[str], bytes],
    naming: Callable[[Job], Naming],
    round_up: Callable[[int], int],
) -> list[Piece]:
    """Every test of a backend, in pieces. One that fits no job has 0 cards, in the largest job."""
    namings = {job.name: naming(job) for job in pipeline.jobs if job.kind is not JobKind.BUILD}
    bench = pipeline.bench
    pieces: list[Piece] = []
    for file in files:
        timed = any(namings[bench.name].finds(path, file) for path in bench.paths)
        for home in filter(
            None, [_home(pipeline, file, namings), _Home([bench]) if timed else None]
        ):
            job = home.jobs[0]
            if not any(is_within(file, path) for path in job.ignored_bench_paths):
                marks = read_markers(read(file), namings[job.name])
                pieces += _pieces(pipeline, file, marks, home, round_up)
    return pieces


def case_folders(pipeline: Pipeline) -> re.Pattern[str]:
    """Matches paths under `cases` for any backend and card count, which are no unit tests."""
    patterns = {each for job in pipeline.jobs for each in job.settings.cases}
    return re.compile("|".join(_regex(each, r"\w+") for each in sorted(patterns)) or "(?!)")


@dataclass(frozen=True)
class _Home:
    # The jobs that may take the file's tests, smallest first.
    jobs: Sequence[Job]
    # The count in the name of its folder, where a {cards} folder holds it.
    folder_cards: int | None = None


def _regex(pattern: str, backend: str) -> str:
    escaped = "" if pattern == "." else re.escape(pattern) + "(?=/|$)"
    return escaped.replace(r"\{backend\}", backend).replace(r"\{cards\}", r"(\d+)")


def _home(pipeline: Pipeline, file: str, namings: Mapping[str, Naming]) -> _Home | None:
    unit = [path for path in pipeline.unit.paths if namings[pipeline.unit.name].finds(path, file)]
    claimed = case_folders(pipeline).match(file)
    # Where one kind's folder lies inside the other's, the inner one decides.
    if unit and (not claimed or max(len(path.strip(".")) for path in unit) > claimed.end()):
        return _Home([pipeline.unit])
    shared = []
    for job in pipeline.cases:
        for pattern in job.settings.cases:
            match = re.match(_regex(pattern, job.backend.name), file)
            if not match or not namings[job.name].finds(match[0] or ".", file):
                continue
            if not match.groups():
                shared.append(job)
                continue
            own = [each for each in pipeline.cases if each.cards == int(match[1])]
            return _Home(own or pipeline.cases[-1:], int(match[1]))
    return _Home(shared) if shared else None


def _place(
    pipeline: Pipeline, home: _Home, marks: Marks, round_up: Callable[[int], int]
) -> tuple[Job, int, str]:
    """A test's job and its number of cards there, with the reason if that cannot be."""
    job, wanted = home.jobs[0], marks.cards
    if job.kind is JobKind.UNIT:
        too_many = f"It is marked cards({wanted}), and a unit test gets one. Move it to 'cases'."
        return job, 1, too_many if wanted and wanted > 1 else ""
    if job.kind is JobKind.BENCH:
        too_many = f"It is marked cards({wanted}), and 'bench-cards' is {job.cards}."
        return job, round_up(job.cards), too_many if wanted and wanted > job.cards else ""
    if home.folder_cards is None or home.folder_cards == job.cards:
        for each in home.jobs:
            needed = wanted or each.settings.case_cards or each.cards
            if round_up(needed) <= round_up(each.cards):
                return each, round_up(needed), ""
        if home.folder_cards:
            has = f"its folder's job {job.name} has {job.cards}"
            return job, round_up(job.cards), f"It needs {plural(needed, 'card')}, but {has}."
    else:
        needed = home.folder_cards
    counts = ", ".join(str(each.cards) for each in pipeline.cases)
    reason = (
        f"fits no job: needs {plural(needed, 'card')}, and {job.backend.name}'s jobs have {counts}"
    )
    return pipeline.cases[-1], 0, reason


def _pieces(
    pipeline: Pipeline, file: str, found: FileMarks, home: _Home, round_up: Callable[[int], int]
) -> Iterator[Piece]:
    def decide(name: str, marks: Marks) -> tuple[tuple[str, int], Entry]:
        job, cards, trouble = _place(pipeline, home, marks, round_up)
        test_id = f"{file}::{name}" if name else file
        excluded = (why for each, why in job.settings.exclude.items() if selects(each, test_id))
        if skip := marks.skip_reason(job.backend.name) or next(excluded, None):
            entry = Entry("skip", skip)
        elif marks.mistake or trouble:
            entry = Entry("fail" if marks.mistake or cards else "skip", marks.mistake or trouble)
        else:
            entry = Entry("run", cards=marks.cards)
        return (job.name, cards), entry

    tests = {name: decide(name, marks) for name, marks in found.tests.items()}
    if not any(entry.action == "run" for _, entry in tests.values()):
        # No process would start, so tests that only an import can show need a stand-in.
        unseen = {name: decide(name, found.scopes[name]) for name in sorted(found.open)}
        tests |= {name: each for name, each in unseen.items() if each[1].action == "run"}
    running = sorted({place for place, entry in tests.values() if entry.action == "run"})
    everything = {}
    for name, marks in found.scopes.items():
        # Tests that show only at run time must land in exactly one process that does start.
        place, entry = decide(name, marks)
        everything[name] = (place if place in running or not running else running[0], entry)
    everything |= tests
    for job, cards in sorted({place for place, _ in tests.values()}):
        own = {name: entry for name, (place, entry) in tests.items() if place == (job, cards)}
        entries = {
            name: entry if place == (job, cards) else replace(entry, action="other")
            for name, (place, entry) in everything.items()
        }
        yield Piece(job, file, cards, own, entries, found.estimate(list(own)), found)
