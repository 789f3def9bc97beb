"""A tiny project, and one run of it that makes cardrun write every kind of record."""

import fcntl
import json
import re
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

from throwaway import FAILED, eventually

RUN = "released"
SETTINGS = """
    simulate = 2
    unit = ["tests/unit"]
    cases = ["tests/cases"]
    bench = ["tests/bench"]
    build = "sh build.sh"
    build-dependencies = ["flit_core>=3.9,<5"]
    artifacts = ["out"]

    [backends.cuda]
    cards = [2]
    probe = "cat cards.json"

    [jobs.cuda_unit]
    retries = 1
    fail-fast = true
    commands = { native = "out/check" }

    [jobs.cuda_bench]
    simulate = 0  # On simulated cards, a baseline's key holds the name of the processor.

    [coverage]
    fail-under = 50
    diff-fail-under = 50
"""
BUILD = """
    set -e
    mkdir out
    git describe --tags --dirty > out/described
    git log --format=%H > out/commits
    printf '#!/bin/sh\\ntest -s out/described\\n' > out/check
    chmod +x out/check
    python -m flit_core.wheel
"""
FIRST_MODULE = """
    def double(x):
        x = int(x)
        return 2 * x
"""
SECOND_MODULE = """
    def double(x):
        return 2 * x


    def sign(x):
        if x < 0:
            return -1
        return 1
"""
UNIT = """
    import os, pathlib, shutil, pytest, pkg

    def test_passed():
        assert pkg.double(2) == 4
        if to := os.environ.get("DEMO_TICKETS"):
            shutil.copytree(os.environ["CARDRUN_LOCK_DIR"], to)

    def test_skipped():
        pytest.skip("not today")

    def test_flaky():
        tried = pathlib.Path("tried")
        if not tried.exists():
            tried.touch()
            pytest.fail("first attempt")

    def test_failed():
        if "DEMO_FIXED" not in os.environ:
            pytest.fail("not fixed")

    def test_not_run():
        assert pkg.double(0) == 0
"""
CASE = """
    import os, time, pytest, pkg

    @pytest.mark.cards(1)
    def test_{name}():
        time.sleep(float(os.environ.get("DEMO_SECONDS_{name}", 0)))
        assert pkg.{call}
"""
# The clock moves only when the kernel runs, so the figures are exact.
BENCH = """
    import os, time, pytest

    @pytest.fixture(autouse=True)
    def clock(monkeypatch):
        now = [0.0]
        monkeypatch.setattr(time, "perf_counter", lambda: now[0])
        return now

    @pytest.mark.benchmark(group="add")
    @pytest.mark.shapes("size", [8])
    @pytest.mark.parametrize("slowness", [1, 2], ids=["vector", "plain"])
    def test_add(benchmark, clock, slowness, size):
        def kernel():
            clock[0] += slowness * float(os.environ["DEMO_MICROSECONDS"]) / 1e6
        benchmark.extra_info["bytes"] = 1000 * size
        benchmark.pedantic(kernel, rounds=3)
"""
FILES = {
    "README": "A tiny project.\n",
    "build.sh": BUILD,
    "cards.json": '[{"index": 0, "name": "Stand-in", "used_mib": 0, "total_mib": 1024}]',
    "src/pkg/__init__.py": FIRST_MODULE,
    "tests/unit/test_unit.py": UNIT,
    "tests/cases/test_a.py": CASE.format(name="a", call="double(1) == 2"),
    "tests/cases/test_b.py": CASE.format(name="b", call="double(2) == 4"),
    "tests/cases/test_c.py": CASE.format(name="c", call="sign(3) == 1"),
    "tests/bench/test_add.py": BENCH,
}


def play(project, to, slow_seconds=0):
    """Run the project, and gather in the folder `to` what cardrun stored and printed."""
    to.mkdir()
    project.package(SETTINGS, FILES).commit()
    project.git("tag", "v1.0")
    project.nox("cuda_bench", CARDRUN_RUN="earlier", DEMO_MICROSECONDS=100)

    project.commit({"src/pkg/__init__.py": SECOND_MODULE})
    archive = project.nox("archive", "--base", "v1.0").value("archive_url")
    run = {"CARDRUN_RUN": RUN, "CARDRUN_ARCHIVE_URL": archive}
    built = project.nox("cuda_build", **run)
    project.nox("cuda_bench", "--base", "main", DEMO_MICROSECONDS=110, **run)

    tickets = to / "tickets"
    project.nox("cuda_unit", code=FAILED, DEMO_TICKETS=tickets, **run)
    for ticket in list(tickets.glob("*.ticket")):
        holds = "cards" if json.loads(ticket.read_text())["cards"] else "ports"
        ticket.rename(tickets / f"{holds}.ticket")
    _run_cases_after_a_wait(project, to, slow_seconds)
    for shard in ("1/2", "2/2"):
        project.nox("cuda_2cards", "--shard", shard, DEMO_SECONDS_c=slow_seconds, **run)
    project.report("--formats", "none", **run)
    (to / "matrix.json").write_text(project.run("cardrun", "matrix", "--format", "json").text)

    project.write({"README": "An edit that is not committed.\n"})
    urls = {
        "archive": archive,
        "edited archive": project.nox("archive").value("archive_url"),
        "wheel": built.value("wheel_url"),
        "artifacts": built.value("artifacts_url"),
    }
    keys = {name: url.partition("/.cardrun/store/")[2] for name, url in urls.items()}
    (to / "keys.json").write_text(json.dumps(keys, indent=1))

    state = project.root / ".cardrun"
    for folder in ("store", "last"):
        shutil.copytree(state / folder, to / folder)
    shutil.copy(state / "report/summary.json", to)
    shutil.copy(state / "jobs/cuda_bench/tuning.json", to)
    shutil.copy(state / "jobs/cuda_build/result.json", to / "build-result.json")


def _run_cases_after_a_wait(project, to, slow_seconds):
    """Measure the cases' durations. The job first waits for a card, which shows a queue."""
    locks = project.root.with_name("queue")

    def waiting_ticket():
        assert job.poll() is None, job.communicate()[0]
        texts = (file.read_text() for file in locks.glob("*.ticket"))
        return next((text for text in texts if re.search(r'"needs": *2', text)), None)

    env = {"CARDRUN_LOCK_DIR": locks, "CARDRUN_RUN": "earlier", "DEMO_SECONDS_c": slow_seconds}
    with holding(to / "tickets/cards.ticket", locks):
        job = project.start("nox", "-s", "cuda_2cards", **env)
        (to / "tickets/waiting.ticket").write_text(eventually(waiting_ticket))
        (to / "cards.json").write_text(project.run("cardrun", "cards", "--json", **env).text)
    text = job.communicate()[0]
    assert job.returncode == 0, text


@contextmanager
def holding(ticket, locks):
    """Put a copy of a ticket into a lock folder, and lock it as its owner would."""
    locks.mkdir(exist_ok=True)
    with open(shutil.copy(ticket, locks)) as copy:
        fcntl.flock(copy, fcntl.LOCK_EX)
        yield


def member(tarball, name):
    with tarfile.open(tarball) as tar:
        return tar.extractfile(name).read().decode()


def unpack(tarball, to):
    with tarfile.open(tarball) as tar:
        tar.extractall(to, filter="data")
    return Path(to)
