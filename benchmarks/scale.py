"""Make a generated unit job ten times as large in each of five ways, and see what cardrun costs.

Takes about ten minutes.
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from timing import NOXFILE, PYPROJECT, environment, timed, verdict, write

# With this, the nox process tells its own CPU time and peak memory, without its children's.
REPORT_USAGE = """\
import atexit, json, resource
@atexit.register
def report_usage():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    with open("../usage.json", "w") as file:
        json.dump([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024], file)
"""
TESTS = """\
import pytest, pkg
@pytest.mark.parametrize("number", range({count}))
def test_value(number):
    assert pkg.double(number) == number * {factor}
"""
LOUD_TEST = """\
import os
def test_loud(capfd):
    with capfd.disabled():
        for _ in range({megabytes}):
            os.write(1, os.urandom(1_000_000))
    assert False
"""
WAITING_TEST = """\
import pathlib, time
def test_waits():
    pathlib.Path("{flag}").touch()
    time.sleep(600)
"""
PEER = "coverage run --source=pkg -m pytest -q -p no:cacheprovider tests"


@dataclass(frozen=True)
class Size:
    tests: int = 250
    files: int = 25
    failed: int = 0
    subpackages: int = 1
    log_megabytes: int = 0


USUAL_TESTS = Size(tests=5_000, files=250)
MANY_TESTS = Size(tests=50_000, files=250)
# For each other way to grow: the usual size, and ten times that.
GROWTH = {
    "test files": (Size(tests=250, files=250), Size(tests=2_500, files=2_500)),
    "failed tests": (Size(failed=300), Size(failed=3_000)),
    "subpackages": (Size(subpackages=300), Size(subpackages=3_000)),
    "binary log": (Size(log_megabytes=20), Size(log_megabytes=200)),
}


def make_project(root: Path, size: Size) -> None:
    files = {
        "pyproject.toml": PYPROJECT,
        "noxfile.py": NOXFILE + REPORT_USAGE,
        "cardrun.toml": 'unit = ["tests"]\nallow-failure = true',
        "pytest.ini": "[pytest]\naddopts = --tb=short",
        ".gitignore": "__pycache__\n.coverage",
        "pkg/__init__.py": "def double(number):\n    return 2 * number\n",
    }
    for number in range(size.subpackages):
        files[f"pkg/sub{number}/__init__.py"] = f"NUMBER = {number}\n"
    for number in range(size.files):
        tests = TESTS.format(count=size.tests // size.files, factor=2)
        files[f"tests/part{number // 50}/test_{number}.py"] = tests

    if size.failed:
        files["tests/test_failing.py"] = TESTS.format(count=size.failed, factor="2 + 1")
    if size.log_megabytes:
        files["tests/test_loud.py"] = LOUD_TEST.format(megabytes=size.log_megabytes)
    write(root, files)

    # This builds the wheel and creates the environment, which the later runs reuse.
    timed("nox -s cpu_unit -- tests/part0/test_0.py", root)


@dataclass(frozen=True)
class Cost:
    """The job and its report: their whole time, and what cardrun's own process has used."""

    seconds: float
    own_cpu_seconds: float
    own_mib: float


def run_job(root: Path, size: Size) -> Cost:
    seconds = timed("nox -s cpu_unit coverage_report -- --formats none", root)

    result = json.loads((root / ".cardrun/jobs/cpu_unit/result.json").read_text())
    failed = size.failed + (1 if size.log_megabytes else 0)
    assert (result["tests"]["passed"], result["tests"]["failed"]) == (size.tests, failed)

    cpu_seconds, mib = json.loads((root.parent / "usage.json").read_text())
    return Cost(seconds, cpu_seconds, mib)


def cost_of(size: Size) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        make_project(root, size)
        return run_job(root, size)


def growth(name: str, usual: Cost, large: Cost) -> list[bool]:
    print(f"{name}: {usual.own_cpu_seconds:.1f} s, and then {large.own_cpu_seconds:.1f} s")
    return [
        verdict(f"{name}, large / usual", large.own_cpu_seconds / usual.own_cpu_seconds, most=12),
        verdict(f"{name}, MiB", large.own_mib, most=500),
    ]


def many_tests(root: Path) -> list[bool]:
    """cardrun and pytest run at the same time, so that a slow minute of the machine hits both."""
    copy = shutil.copytree(root, root.with_name("peer"), ignore=shutil.ignore_patterns(".*"))
    with ThreadPoolExecutor() as pool:
        peer = pool.submit(timed, PEER, copy)
        ours = run_job(root, MANY_TESTS)

    print(f"cardrun {ours.seconds:.1f} s, coverage run -m pytest {peer.result():.1f} s")
    met = verdict("cardrun / pytest", ours.seconds / peer.result(), most=1.2)
    return [met, *growth("tests", cost_of(USUAL_TESTS), ours)]


def cancel_at_the_end(root: Path) -> bool:
    """A signal during the last test leaves the most results to publish."""
    flag = root.parent / "waiting"
    write(root, {"tests/zz/test_last.py": WAITING_TEST.format(flag=flag)})

    command = ["nox", "-s", "cpu_unit"]
    job = subprocess.Popen(command, cwd=root, env=environment(), stdout=subprocess.DEVNULL)
    while not flag.exists():
        assert job.poll() is None, "The job has ended before its last test."
        time.sleep(0.1)

    started = time.perf_counter()
    job.send_signal(signal.SIGTERM)
    job.wait()
    return verdict("seconds from SIGTERM to the exit", time.perf_counter() - started, most=10)


def main() -> int:
    met = []
    for name, (usual, large) in GROWTH.items():
        met += growth(name, cost_of(usual), cost_of(large))

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        make_project(root, MANY_TESTS)
        met += many_tests(root)
        met.append(cancel_at_the_end(root))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
