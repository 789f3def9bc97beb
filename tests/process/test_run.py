import fcntl
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from cardrun.base.console import Console
from cardrun.base.debug import debug_output
from cardrun.base.masking import Secrets
from cardrun.process import keeper
from cardrun.process.run import Process, Shell
from throwaway import eventually, is_alive

# This starts three processes that each try to get away in another manner, and notes their ids.
ESCAPES = """
setsid sleep 300 & echo $! >> pids
(sleep 301 & echo $! >> pids)
env -i /bin/sh -c 'trap "" TERM; echo $$ >> pids; exec /bin/sleep 302' &
until [ $(wc -l < pids) = 3 ]; do sleep 0.05; done
"""
# This acts as cardrun: it takes a lock, and runs the script in its argument under a keeper.
LOCK_AND_RUN = """
import fcntl, os, pathlib, sys
from cardrun.process.run import Shell

lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
here = pathlib.Path.cwd()
shell = Shell(cwd=here, env=os.environ, log=here / "log", timeout=300, locks=[lock.fileno()])
shell.run("sh", "-c", sys.argv[1])
"""


def shell(folder, timeout=120):
    return Shell(cwd=folder, env=os.environ, log=folder / "log", timeout=timeout)


def read_pids(path):
    return path.read_text().split() if path.exists() else []


def survivors(folder):
    return [pid for pid in read_pids(folder / "pids") if is_alive(pid)]


@pytest.mark.slow
def test_every_descendant_is_ended_and_named_and_no_other_process(tmp_path):
    with subprocess.Popen(["sleep", "300"]) as bystander:
        result = shell(tmp_path).run("sh", "-c", ESCAPES)
        assert bystander.poll() is None
        bystander.kill()

    leaked_pids = [description.split()[0] for description in result.leaked]
    assert result.ok
    assert sorted(leaked_pids) == sorted(read_pids(tmp_path / "pids"))
    assert survivors(tmp_path) == []


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["sleep", "60"], "timed out after 1 s"),
        (["sh", "-c", "exit 3"], "exited with code 3"),
        (["sh", "-c", "kill -KILL $$"], "was killed by SIGKILL (out of memory?)"),
        (["sh", "-c", "kill -TERM $$"], "was killed by SIGTERM"),
        (["no-such-program"], "exited with code 127"),
    ],
)
def test_the_result_says_how_the_command_ended(tmp_path, argv, cause):
    result = shell(tmp_path, timeout=1).run(*argv)

    assert result.cause(timeout=1) == cause


def test_a_killed_keepers_tree_is_ended_too(tmp_path):
    process = Process(shell(tmp_path), ["sh", "-c", f"{ESCAPES}echo $PPID > keeper; sleep 300"])
    (keeper_pid,) = eventually(lambda: read_pids(tmp_path / "keeper"))

    psutil.Process(int(keeper_pid)).kill()

    assert not process.wait().ok
    assert survivors(tmp_path) == []


@pytest.mark.slow
def test_a_lock_outlives_a_killed_cardrun_until_the_tree_is_gone(tmp_path):
    argv = [sys.executable, "-c", LOCK_AND_RUN, f"{ESCAPES}sleep 300"]
    with subprocess.Popen(argv, cwd=tmp_path, start_new_session=True) as cardrun:
        eventually(lambda: len(read_pids(tmp_path / "pids")) == 3)
        os.killpg(cardrun.pid, signal.SIGKILL)

    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert survivors(tmp_path) == []


def test_debug_output_shows_the_command_without_its_secrets(tmp_path, capsys):
    with_secret = replace(shell(tmp_path), secrets=Secrets(["hush-hush"]))

    with debug_output(Console(), enabled=True):
        with_secret.run("echo", "hush-hush")

    assert capsys.readouterr().err == f"debug: $ echo '*********'  (in {tmp_path})\n"


def test_the_keeper_starts_without_slow_modules():
    argv = [sys.executable, "-I", "-S", "-X", "importtime", keeper.__file__]

    report = subprocess.run(argv, input="", capture_output=True, text=True, check=True).stderr

    imported = {line.split()[-1] for line in report.splitlines()}
    assert "json" in imported
    assert imported.isdisjoint({"typing", "subprocess", "shutil", "cardrun"})
