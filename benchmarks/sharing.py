"""Run generated, sleeping one-card cases on a simulated card: shared, unshared, and by CTest.

Needs ctest. Takes about two minutes.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from packing import plain_command
from timing import NOXFILE, PYPROJECT, timed, verdict, write

# A simulated card has room for this many cases of this size.
SLOTS = 8
MEMORY_GIB = 8
ROUNDS = 3
TEST = """\
import os, time, pytest, pkg
@pytest.mark.memory({gib})
def test(): time.sleep(0 if "WARM_UP" in os.environ else {seconds})
"""


def make_project(root: Path, names: list[str], seconds: float) -> None:
    files = dict.fromkeys(names, TEST.format(gib=MEMORY_GIB, seconds=seconds))
    files["cardrun.toml"] = 'cases = ["tests"]\nsimulate = 1\nbackends.cuda.cards = [1]'
    files["pytest.ini"] = "[pytest]\nmarkers = memory: read by cardrun\n"
    write(root, files | {"pyproject.toml": PYPROJECT, "noxfile.py": NOXFILE})
    write(root, {"src/pkg/__init__.py": "VALUE = 1\n"})

    # Both sides get a warm environment with the same packages.
    timed(f"WARM_UP=1 nox -s cuda_1card -- {names[0]}", root)
    wheel = next(root.glob(".cardrun/store/wheels/**/*.whl"))
    timed(f"uv venv -p {sys.executable} && uv pip install -p .venv {wheel} pytest coverage", root)
    timed(f"WARM_UP=1 {plain_command(root, names[0])}", root)


def time_cardrun(root: Path, processes_per_card: int) -> float:
    """The seconds of the job's test phase alone."""
    timed(f"nox -s cuda_1card -- --set processes-per-card={processes_per_card}", root)
    result = json.loads((root / ".cardrun/jobs/cuda_1card/result.json").read_text())
    return float(max(span["end"] for span in result["spans"]))


def time_ctest(root: Path, names: list[str]) -> float:
    lines = []
    for name in names:
        lines.append(f"add_test({name} {plain_command(root, name)})")
        lines.append(f'set_tests_properties({name} PROPERTIES RESOURCE_GROUPS "gpus:1")')

    spec = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0", "slots": SLOTS}]}]}
    write(root, {"CTestTestfile.cmake": "\n".join(lines), "cards.json": json.dumps(spec)})

    return timed(f"ctest -j{SLOTS} --resource-spec-file {shlex.quote(str(root))}/cards.json", root)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=2.5, help="for which each case sleeps")
    options = parser.parse_args()

    names = [f"tests/test_{number}.py" for number in range(options.cases)]
    print(f"{len(names)} generated cases that sleep {options.seconds:g} s, on one simulated card")

    shared_times = []
    ctest_times = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        make_project(root, names, options.seconds)
        for _ in range(ROUNDS):
            shared_times.append(time_cardrun(root, SLOTS))
            ctest_times.append(time_ctest(root, names))
        unshared = time_cardrun(root, 1)

    shared = statistics.median(shared_times)
    ctest = statistics.median(ctest_times)
    print(f"with sharing {shared:.1f} s, without {unshared:.1f} s, CTest {ctest:.1f} s")
    met = [
        verdict("without sharing / with sharing", unshared / shared, least=3),
        verdict("with sharing / CTest", shared / ctest, most=1),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
