"""24 real jobs share one host's 8 simulated cards, while a third of them are killed."""

import json
import random
import signal
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import psutil
import pytest

from throwaway import Project, eventually

pytestmark = pytest.mark.slow


# The locks are taken by a detached child that is slow to die, so a lease that ends early shows.
HOLDER = """
import fcntl, json, os, pathlib, signal, sys, time
shared = pathlib.Path(os.environ.get("SHARED", "."))
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), os._exit(0)))
if job := os.environ.get("JOB"):
    first, last = map(int, os.environ["CARDRUN_PORTS"].split("-"))
    cards = os.environ["XPU_VISIBLE_DEVICES"].split(",")
    files = [open(shared / f"lock-{name}", "w") for name in (*cards, *range(first, last + 1))]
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


SESSIONS = {1: "xpu_1card", 2: "xpu_2cards", 4: "xpu_4cards", 8: "xpu_8cards"}
EXIT_CODES = {None: 0, signal.SIGKILL: -9, signal.SIGTERM: 143}


@dataclass
class Job:
    number: int
    size: int
    project: Project
    # The signal that it gets once it holds its cards.
    signum: int | None
    process: subprocess.Popen | None = None
    output: str = ""
    holder_pid: int = 0
    cards: list[str] | None = None


def plan_jobs(folder, holder):
    command = json.dumps(COMMAND.format(python=sys.executable, holder=holder))
    settings = f"simulate = 8\ncommands.hold = {command}\nbackends.xpu.cards = [1, 2, 4, 8]"

    rng = random.Random(3)
    sizes = rng.sample([1, 2, 4, 8] * 6, 24)
    signals = dict(zip(rng.sample(range(24), 8), [signal.SIGKILL, signal.SIGTERM] * 4, strict=True))

    jobs = []
    for number, size in enumerate(sizes):
        project = Project(folder / f"checkout{number}").package(settings)
        jobs.append(Job(number, size, project, signals.get(number)))
    return jobs


def signal_and_wait(jobs, shared):
    to_signal = [job for job in jobs if job.signum]

    def all_have_ended():
        for job in list(to_signal):
            if (shared / f"holding-{job.number}").exists():
                job.process.send_signal(job.signum)
                to_signal.remove(job)
        return all(job.process.poll() is not None for job in jobs)

    eventually(all_have_ended, 600)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("busy")
    shared = Project(folder / "shared").write({"holder.py": HOLDER}).root
    jobs = plan_jobs(folder, shared / "holder.py")
    wheel = jobs[0].project.nox("xpu_build").value("wheel_url")

    bystander = subprocess.Popen([sys.executable, "-I", "-S", shared / "holder.py"])
    for job in jobs:
        seconds = 600 if job.signum else 0.1
        env = {"CARDRUN_WHEEL_URL": wheel, "SHARED": shared, "JOB": job.number, "HOLD": seconds}
        job.process = job.project.start("nox", "-s", SESSIONS[job.size], **env)

    try:
        signal_and_wait(jobs, shared)
        bystander_survived = bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()
        for job in jobs:
            job.process.kill()
        for job in jobs:
            job.output = job.process.communicate()[0]

    for job in jobs:
        holding = shared / f"holding-{job.number}"
        assert holding.exists(), job.output
        job.holder_pid, job.cards = json.loads(holding.read_text())
    return SimpleNamespace(
        folder=folder, shared=shared, jobs=jobs, bystander_survived=bystander_survived
    )


def test_no_card_or_port_is_held_by_two_jobs(host):
    assert list(host.shared.glob("twice-*")) == []


def test_a_job_passes_unless_it_was_killed(host):
    for job in host.jobs:
        assert job.process.returncode == EXIT_CODES[job.signum], job.output


def test_each_job_gets_an_aligned_group_of_cards(host):
    for job in host.jobs:
        first = int(job.cards[0])
        assert first % job.size == 0
        assert job.cards == [str(index) for index in range(first, first + job.size)]


def test_a_process_that_a_job_left_running_is_reported(host):
    for job in host.jobs:
        if not job.signum:
            assert str(job.holder_pid) in job.project.result(SESSIONS[job.size])["leaked"][0]


def test_the_same_program_outside_cardrun_is_left_alone(host):
    assert host.bystander_survived


def test_no_process_outlives_its_job(host):
    def still_running():
        processes = psutil.process_iter(["cwd"])
        return [process for process in processes if str(host.folder) in (process.info["cwd"] or "")]

    assert eventually(lambda: not still_running(), 30)
