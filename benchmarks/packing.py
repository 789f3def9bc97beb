"""Run the CUDA suite as sleeping pytest files: packed by cardrun, by CTest, and one at a time.

Needs ctest. Takes about a quarter of an hour.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from suites import SUITES
from timing import NOXFILE, PYPROJECT, timed, verdict, write

CARDS = 8
OVERHEAD_FILES = 30
ROUNDS = 3
TEST = """\
import time, pytest, pkg
@pytest.mark.cards({cards})
@pytest.mark.duration({seconds})
def test(): time.sleep({seconds})
"""
# For each test file, its cards and its seconds.
Files = dict[str, tuple[int, float]]


def make_project(root: Path, files: Files) -> None:
    for name, (cards, seconds) in files.items():
        write(root, {name: TEST.format(cards=cards, seconds=seconds)})

    settings = f'cases = ["tests"]\nsimulate = {CARDS}\nbackends.cuda.cards = [{CARDS}]'
    write(root, {"pyproject.toml": PYPROJECT, "noxfile.py": NOXFILE, "cardrun.toml": settings})
    write(root, {"src/pkg/__init__.py": "VALUE = 1\n"})

    # Both sides get a warm environment with the same packages.
    shortest = min(files, key=lambda name: files[name][1])
    timed(f"nox -s cuda_8cards -- {shortest}", root)
    wheel = next(root.glob(".cardrun/store/wheels/**/*.whl"))
    timed(f"uv venv -p {sys.executable} && uv pip install -p .venv {wheel} pytest coverage", root)
    timed(plain_command(root, shortest), root)


def plain_command(root: Path, name: str) -> str:
    return f"{root}/.venv/bin/coverage run -p --source=pkg -m pytest {name}"


def time_cardrun(root: Path) -> float:
    """The seconds of the job's test phase alone."""
    timed("nox -s cuda_8cards", root)
    result = json.loads((root / ".cardrun/jobs/cuda_8cards/result.json").read_text())
    return float(max(span["end"] for span in result["spans"]))


def time_one_at_a_time(root: Path, files: Files) -> float:
    return timed("\n".join(plain_command(root, name) for name in files), root)


def time_ctest(root: Path, files: Files) -> float:
    """Each test asks for its cards, and its COST is the duration, as CTest would record it."""
    lines = []
    for name, (cards, seconds) in files.items():
        properties = f'RESOURCE_GROUPS "{cards},gpus:1" COST {seconds}'
        lines.append(f"add_test({name} {plain_command(root, name)})")
        lines.append(f"set_tests_properties({name} PROPERTIES {properties})")

    gpus = [{"id": str(index), "slots": 1} for index in range(CARDS)]
    spec = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}
    write(root, {"CTestTestfile.cmake": "\n".join(lines), "cards.json": json.dumps(spec)})

    return timed(f"ctest -j{CARDS} --resource-spec-file {shlex.quote(str(root))}/cards.json", root)


def overhead(root: Path) -> bool:
    """The files are empty and hold all cards, so they run one after another on both sides."""
    files = {f"tests/test_{number}.py": (CARDS, 0.0) for number in range(OVERHEAD_FILES)}
    make_project(root, files)

    our_times = []
    plain_times = []
    for _ in range(ROUNDS):
        our_times.append(time_cardrun(root))
        plain_times.append(time_one_at_a_time(root, files))

    ours = statistics.median(our_times) / len(files)
    theirs = statistics.median(plain_times) / len(files)
    print(f"per test process: cardrun {ours:.3f} s, coverage run -m pytest {theirs:.3f} s")
    return verdict("overhead per process", ours / theirs, most=1.2)


def whole_suite(root: Path, scale: float) -> list[bool]:
    files = {}
    for cards, times in SUITES["cuda"].items():
        for number, seconds in enumerate(times):
            files[f"tests/test_{cards}_{number}.py"] = (cards, round(seconds * scale, 3))
    make_project(root, files)

    our_times = []
    ctest_times = []
    rounds = []
    for _ in range(ROUNDS):
        our_times.append(time_cardrun(root))
        ctest_times.append(time_ctest(root, files))
        rounds.append(f"{our_times[-1]:.1f} and {ctest_times[-1]:.1f} s;")
    print("cardrun and CTest in turn:", *rounds)

    ours = statistics.median(our_times)
    theirs = statistics.median(ctest_times)
    serial = time_one_at_a_time(root, files)
    print(f"cardrun {ours:.1f} s, CTest {theirs:.1f} s, one at a time {serial:.1f} s")
    return [
        verdict("one at a time / cardrun", serial / ours, least=3.3),
        verdict("cardrun / CTest", ours / theirs, most=1),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1 / 120, help="of the suite's durations")
    parser.add_argument("--overhead-only", action="store_true")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        met = [overhead(Path(folder, "overhead"))]
        if not options.overhead_only:
            met += whole_suite(Path(folder, "suite"), options.scale)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
