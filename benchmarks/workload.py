"""A large project with the coverage data of many processes on three machines.

The source is a copy of the standard library. Each data file holds a random choice of its functions,
with some of their arcs, as a process of a real suite would.
"""

import ast
import random
import shutil
import sqlite3
import sysconfig
import tarfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from coverage import CoverageData
from coverage.parser import PythonParser

from timing import timed, write

MACHINES = ("/ci/a/site-packages", "/home/runner/venv/lib/site-packages", "/opt/job/dist-packages")
_LEFT_OUT = ("test", "tests", "idlelib", "lib2to3", "site-packages", "__pycache__", "config-*")
_PROGRAMS = 6
# A program calls this share of a file's functions, and takes this share of the arcs in each.
_SHARE_OF_FUNCTIONS = 0.4
_SHARE_OF_ARCS = 0.6

Arcs = list[tuple[int, int]]
# For each file: the arcs of its import, then those of each function that the program calls.
Program = dict[str, list[Arcs]]


def make_project(repo: Path) -> list[Program]:
    """A repository whose branch differs from `base` in ten files, and the programs that run it."""
    package = repo / "stdcopy"
    ignore = shutil.ignore_patterns(*_LEFT_OUT, "*.so")
    shutil.copytree(sysconfig.get_path("stdlib"), package, ignore=ignore)

    subfolders = [path for path in package.rglob("*") if path.is_dir()]
    for folder in [package, *subfolders]:
        (folder / "__init__.py").touch()

    aliases = "".join(f"    {machine}/stdcopy\n" for machine in MACHINES)
    write(repo, {".coveragerc": f"[run]\nbranch = true\n[paths]\nsource =\n    stdcopy\n{aliases}"})

    files = sorted(repo.rglob("*.py"))
    rng = random.Random(1)
    _commit_base_and_work(repo, files, rng)
    return _make_programs(repo, files, rng)


def _commit_base_and_work(repo: Path, files: list[Path], rng: random.Random) -> None:
    """The base lacks 30 lines in each of ten large files."""
    large_files = [file for file in files if file.stat().st_size >= 10_000]
    contents = {file: file.read_bytes() for file in rng.sample(large_files, 10)}
    commit = "git add -A && git -c user.name=b -c user.email=b@example.invalid commit -qm"

    for file, content in contents.items():
        lines = content.splitlines(keepends=True)
        file.write_bytes(b"".join(lines[:120] + lines[150:]))
    timed(f"git init -qb base && {commit} base && git checkout -qb work", repo)

    for file, content in contents.items():
        file.write_bytes(content)
    timed(f"{commit} work", repo)


def _make_programs(repo: Path, files: list[Path], rng: random.Random) -> list[Program]:
    programs: list[Program] = [{} for _ in range(_PROGRAMS)]

    with ProcessPoolExecutor() as pool:
        for file, (imported, *functions) in zip(files, pool.map(_arcs, files), strict=True):
            name = file.relative_to(repo).as_posix()
            popularity = rng.choice([0, 0.15, 0.5, 1])

            for program in programs:
                called = _call_some(functions, rng)
                is_used = rng.random() < popularity
                program[name] = [imported, *called] if is_used else []
    return programs


def _call_some(functions: list[Arcs], rng: random.Random) -> list[Arcs]:
    called = []
    for arcs in functions:
        if rng.random() < _SHARE_OF_FUNCTIONS:
            called.append([arc for arc in arcs if rng.random() < _SHARE_OF_ARCS])
    return called


def make_archives(folder: Path, programs: list[Program], count: int) -> list[Path]:
    folder.mkdir()
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(_archive, folder, programs, count), range(len(MACHINES))))


def _arcs(path: Path) -> list[Arcs]:
    """A file's possible arcs: first those of its import, and then those of each function."""
    warnings.simplefilter("ignore")
    parser = PythonParser(filename=str(path))
    parser.parse_source()

    # Outer functions come last, so a nested function's lines count as theirs.
    function_at = {}
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    for node in reversed(nodes):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for line in range(node.body[0].lineno, (node.end_lineno or 0) + 1):
                function_at[line] = node.lineno

    groups: dict[int, Arcs] = {0: []}
    for start, end in sorted(parser.arcs()):
        function = function_at.get(max(start, end), 0)
        groups.setdefault(function, []).append((start, end))
    return list(groups.values())


def _archive(folder: Path, programs: list[Program], count: int, machine: int) -> Path:
    scratch = folder / f"scratch{machine}"
    archive = folder / f"machine{machine}.tar.gz"

    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for number in range(machine, count, len(MACHINES)):
            _data_file(scratch, programs, MACHINES[machine], random.Random(number))
            tar.add(scratch, f".coverage.machine{machine}.{number}")
            scratch.unlink()
    return archive


def _data_file(path: Path, programs: list[Program], root: str, rng: random.Random) -> None:
    names = rng.sample(list(programs[0]), len(programs[0]))
    share = rng.uniform(0.6, 0.95)
    running = rng.sample(programs, rng.choice([1, 1, 2]))

    data = CoverageData(path)
    data.add_arcs({})
    data.close()

    # The rows go straight into the documented schema, since the API would take most of an hour.
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("insert or ignore into context values (1, '')")
        for number, name in enumerate(names, 1):
            arcs = _arcs_run(running, name, share, rng)
            database.execute("insert into file values (?, ?)", (number, f"{root}/{name}"))
            database.executemany(f"insert into arc values ({number}, 1, ?, ?)", arcs)


def _arcs_run(
    programs: list[Program], name: str, share: float, rng: random.Random
) -> set[tuple[int, int]]:
    """One process runs all of a file's import, and a share of the functions that it may call."""
    arcs = set()
    for program in programs:
        for index, group in enumerate(program[name]):
            is_import = index == 0
            if is_import or rng.random() < share:
                arcs.update(group)
    return arcs
