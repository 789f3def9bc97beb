"""Time a generated job on several nodes of this host, with simulated cards. Takes a minute."""

import json
import sys
import tempfile
from pathlib import Path

from timing import NOXFILE, PYPROJECT, side_by_side, timed, verdict, write

ROUNDS = 5
SETTINGS = 'cases = ["tests"]\nsimulate = 8\n[backends.cuda]\ncards = [1]\nnodes = [2, 8]\n'
TESTS = """\
import pytest
def test_one(nodes): nodes[-1].run("true", check=True)
@pytest.mark.nodes(2)
def test_two(nodes): nodes[-1].run("true", check=True)
@pytest.mark.nodes(8)
def test_eight(nodes): nodes[-1].run("true", check=True)
"""
CALLS = """\
import json, pathlib, subprocess, timeit, pytest
@pytest.mark.nodes(2)
def test(nodes):
    seconds = {{}}
    for command, count in (("true", 300), ("seq 3000000", 5)):
        there = timeit.timeit(lambda: nodes[1].run(command), number=count)
        here = timeit.timeit(lambda: subprocess.getoutput(command), number=count)
        seconds[command] = there / count, here / count
    pathlib.Path("{file}").write_text(json.dumps(seconds))
"""


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root, file = Path(folder, "project"), Path(folder, "seconds.json")
        write(root, {"pyproject.toml": PYPROJECT, "noxfile.py": NOXFILE, "cardrun.toml": SETTINGS})
        write(root, {"src/pkg/__init__.py": "VALUE = 1\n", "tests/test_a.py": TESTS})
        jobs = [(f"nox -s cuda_{name}", root) for name in ("1card", "2nodes", "8nodes")]
        one, two, eight = side_by_side(ROUNDS, *jobs)

        write(root, {"tests/test_a.py": CALLS.format(file=file)})
        timed("nox -s cuda_2nodes", root)
        calls = json.loads(file.read_text())

    print(f"a job takes {one:.2f} s on one node, {two:.2f} s on two, and {eight:.2f} s on eight")
    for command, (there, here) in calls.items():
        print(f"`{command}` takes {there * 1000:.1f} ms on node 1, and {here * 1000:.1f} ms here")
    met = [
        verdict("two nodes / one", two / one, most=2),
        verdict("eight nodes / one", eight / one, most=8),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
