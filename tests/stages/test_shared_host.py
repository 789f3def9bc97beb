"""Many real jobs on one host's simulated cards, while some are killed."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from throwaway import Project, eventually, is_alive, stand_in

pytestmark = pytest.mark.slow


# The locks are taken by a detached child that is slow to die, so a lease that ends early shows.
HOLDER = """
import fcntl, json, os, pathlib, signal, sys, time
shared = pathlib.Path(os.environ.get("SHARED", "."))
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), os._exit(0)))
if job := os.environ.get("JOB"):
    first, last = map(int, os.environ["CARDRUN_PORTS"].split("-"))
    cards = os.environ["XPU_VISIBLE_DEVICES"].split(",")
    files = [open(shared / f"lock-{each}", "w") for each in (*cards, *range(first, last + 1))]
    for file in files:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            (shared / f"twice-{job}").touch()
    (shared / "draft").with_suffix(f".{job}").write_text(json.dumps([os.getpid(), cards]))
    (shared / "draft").with_suffix(f".{job}").rename(shared / f"holding-{job}")
time.sleep(600)
"""
COMMAND = """setsid {python} -I -S {holder} &
until [ -e "$SHARED/holding-$JOB" ]; do sleep 0.05; done; sleep "$HOLD"
"""


def test_24_jobs_share_8_cards_while_a_third_are_killed(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (holder := shared / "holder.py").write_text(HOLDER)
    command = json.dumps(COMMAND.format(python=sys.executable, holder=holder))
    settings = f"simulate = 8\ncommands.hold = {command}\nbackends.xpu.cards = [1, 2, 4, 8]"
    rng = random.Random(3)
    sizes = rng.sample([1, 2, 4, 8] * 6, 24)
    names = [f"xpu_{size}card{'s' * (size > 1)}" for size in sizes]
    victims = dict(zip(rng.sample(range(24), 8), [signal.SIGKILL, signal.SIGTERM] * 4, strict=True))
    projects = [Project(tmp_path / f"checkout{n}").package(settings) for n in range(24)]
    wheel = projects[0].nox("xpu_build").value("wheel_url")
    bystander = subprocess.Popen([sys.executable, "-I", "-S", holder])
    jobs = [
        project.start(
            "nox",
            "-s",
            names[n],
            CARDRUN_WHEEL_URL=wheel,
            SHARED=shared,
            JOB=n,
            HOLD=600 if n in victims else 0.1,
        )
        for n, project in enumerate(projects)
    ]
    try:
        unsignalled = dict(victims)

        def all_over():
            for n in [n for n in unsignalled if (shared / f"holding-{n}").exists()]:
                jobs[n].send_signal(unsignalled.pop(n))
            return all(job.poll() is not None for job in jobs)

        eventually(all_over, 600)
        assert bystander.poll() is None
    finally:
        for process in (bystander, *jobs):
            process.kill()
        outputs = [process.communicate()[0] for process in (*jobs, bystander)]

    assert list(shared.glob("twice-*")) == []
    for n, job in enumerate(jobs):
        expected = {None: 0, signal.SIGKILL: -9, signal.SIGTERM: 143}[victims.get(n)]
        assert job.returncode == expected, outputs[n]
        pid, cards = json.loads((shared / f"holding-{n}").read_text())
        first = int(cards[0])
        assert cards == [str(first // sizes[n] * sizes[n] + i) for i in range(sizes[n])]
        assert n in victims or str(pid) in projects[n].result(names[n])["leaked"][0]

    def ours():
        return [p for p in psutil.process_iter(["cwd"]) if str(tmp_path) in (p.info["cwd"] or "")]

    eventually(lambda: not ours(), 30)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_job_keeps_its_results_and_shows_in_cards(project, tmp_path, signum):
    tests = f"""
        import os, pathlib, time, pkg
        def test_first(): pkg.work()
        def test_second():
            pathlib.Path({str(tmp_path)!r}, f"pid-{{os.getpid()}}").touch()
            time.sleep(600)
    """
    files = {"tests/test_a.py": tests, "src/pkg/__init__.py": "def work():\n    return 1"}
    project.package('unit = ["tests"]\nsimulate = 8\n[backends.cuda]', files)
    job = project.start("nox", "-t", "cuda", CARDRUN_LOCK_DIR=tmp_path / "locks")
    (started,) = eventually(lambda: list(tmp_path.glob("pid-*")))
    shown = project.run("cardrun", "cards", "--json", CARDRUN_LOCK_DIR=tmp_path / "locks").text
    for _ in range(500):  # Impatient users and wrappers send more than one.
        job.send_signal(signum)
        if project.result("cuda_unit")["tests"]["passed"]:
            break
        time.sleep(0.01)
    output = job.communicate()[0]

    holder = json.loads(shown)["backends"]["cuda"]["cards"][0]["holder"]
    assert (holder["job"], holder["pid"]) == ("cuda_unit", job.pid)
    assert job.returncode in (128 + signum, -signum)
    assert "coverage_report" not in output
    assert not is_alive(started.name.removeprefix("pid-"))
    result = project.result("cuda_unit")
    assert (result["status"], result["tests"]["passed"]) == ("error", 1)
    assert project.junit("cuda_unit")["test_second"] == (
        "skipped",
        "not run: the job was cancelled",
    )
    assert project.lines("jobs/cuda_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2}


def test_sessions_under_nox_parallel_end_with_nox(project, tmp_path):
    command = f"echo $$ $TMPDIR > {tmp_path}/$CARDRUN_BACKEND.pid; exec sleep 600"
    project.package(
        f"commands.wait = '{command}'\nsimulate = 1\nbackends = {{cuda = {{}}, xpu = {{}}}}"
    )
    nox = project.start("nox", "--parallel=2", "-s", "cuda_unit", "xpu_unit")
    eventually(lambda: sum(bool(each.read_text()) for each in tmp_path.glob("*.pid")) == 2)
    nox.terminate()
    nox.communicate()
    for pid, temporary in (each.read_text().split() for each in tmp_path.glob("*.pid")):
        eventually(lambda p=pid, t=temporary: not is_alive(p) and not Path(t).exists(), 30)
    eventually(lambda: (project.root / ".cardrun/jobs/xpu_unit/bundle.tar.gz").exists(), 30)


def test_without_cards_a_job_fails_before_it_builds(project, tmp_path):
    project.package('cases = ["tests"]\nbuild = "exit 1"\nbackends.xpu.cards = [4]')
    ran = project.nox("xpu_4cards", code=3, PATH=tmp_path)
    assert "xpu-smi or xpu_smi was not found" in ran.text
    assert not (project.root / ".cardrun/jobs/xpu_build").exists()
    assert (project.result("xpu_4cards")["status"], project.result("xpu_4cards")["simulated"]) == (
        "error",
        False,
    )


def test_a_reset_covers_only_held_cards_and_its_failure_is_an_error(project, tmp_path):
    smi = f"""
        [ "$1" = -r ] && echo "$*" >> {tmp_path}/resets && exit "$RESET_CODE"
        for i in 0 1 2 3; do echo "$i, GPU-$i, A, $(( (i == 1) * 9000 )), 80000"; done
    """
    path = stand_in(tmp_path / "bin", "nvidia-smi", smi)
    settings = "commands.look = 'test $CUDA_VISIBLE_DEVICES = 2,3'\nbackends.cuda.cards = [2]"
    project.package(settings).nox("cuda_2cards", PATH=path)
    assert not (tmp_path / "resets").exists()

    project.nox("cuda_2cards", "--set=reset=true", PATH=path, RESET_CODE=0)
    assert (tmp_path / "resets").read_text() == "-r -i 2,3\n"

    ran = project.nox("cuda_2cards", "--set=reset=true", PATH=path, RESET_CODE=4, code=3)
    assert "The reset exited with code 4" in ran.text
    assert project.result("cuda_2cards")["status"] == "error"
    for change, refusal in (
        ({"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}, "memory use is unknown"),
        ({}, "'env' sets CUDA_VISIBLE_DEVICES"),
    ):
        option = "reset=true" if change else "env={CUDA_VISIBLE_DEVICES = '1'}"
        assert (
            refusal
            in project.nox(
                "cuda_2cards", "--set", option, PATH=path, code=3 if change else 2, **change
            ).text
        )
    assert (tmp_path / "resets").read_text() == "-r -i 2,3\n" * 2
    assert "9000 / 80000  busy" in project.run("cardrun", "cards", PATH=path).text


def test_doctor_says_how_to_mend_each_finding(project):
    project.package('unit = ["tests"]\nsimulate = 8\n[backends.xpu]', {"tests/test_a.py": ""})
    assert "This runner is ready" in project.run("cardrun", "doctor").text

    project.write(
        {
            "cardrun.toml": 'unit = ["test"]\npython = "nopython"\nstore = "noxfile.py/s"\nsimulate = 2\ncases = ["tests"]\nbackends.xpu.cards = [4]'
        }
    )
    text = project.run(
        "cardrun", "doctor", code=3, CARDRUN_LOCK_DIR=project.root / "noxfile.py/l"
    ).text
    for remedy in (
        "CARDRUN_LOCK_DIR",
        "CARDRUN_STORE",
        "set 'python'",
        "'unit' names test",
        "never fit",
    ):
        assert remedy in text
