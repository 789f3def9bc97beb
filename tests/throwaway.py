"""Throwaway projects, on which the tests run the real commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from coverage import CoverageData

import forking

ROOT = Path(__file__).parents[1]
NOXFILE = "from cardrun.sessions import register\nregister()\n"
PYPROJECT = """\
[build-system]
requires = ["flit_core>=3.9,<5"]
build-backend = "flit_core.buildapi"

[project]
name = "pkg"
version = "1.0"
description = ""
"""
# Noxfiles under which the watcher cannot start, or misses every file without knowing it.
NOXFILE_WITHOUT_WATCHER = f"""\
import inotify_simple
def refuse(*_): raise OSError("no watch is left")
inotify_simple.INotify.add_watch = refuse
{NOXFILE}"""
NOXFILE_WITH_BLIND_WATCHER = f"""\
import inotify_simple
read = inotify_simple.INotify.read
inotify_simple.INotify.read = lambda *a: [e for e in read(*a) if e.name == ".cardrun-canary"]
{NOXFILE}"""


# cardrun's exit codes.
FAILED = 1
USAGE = 2
UNAVAILABLE = 3

# Every command passes through one of these two files.
_TRACEBACK = re.compile(r"/cardrun/(sessions|tasks)\.py\", line")


@dataclass
class Ran:
    """A finished command: its process's exit code, and all that it printed."""

    code: int
    text: str

    def value(self, name):
        """The value of a printed line `name=value`."""
        for line in self.text.splitlines():
            if line.startswith(f"{name}="):
                return line.removeprefix(f"{name}=")
        pytest.fail(f"No line starts with {name}=:\n{self.text}")


class Project:
    # conftest.py sets these for each test, from its markers `slow` and `cold`.
    may_start_commands = True
    run_in_fork = None

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.prefix = []

    def write(self, files):
        for name, content in files.items():
            if isinstance(content, str):
                content = textwrap.dedent(content).encode()
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.removeprefix(b"\n"))
        return self

    def read(self, name):
        return (self.root / name).read_text()

    def package(self, settings, files=()):
        """A project with the package `pkg`, a noxfile and these settings."""
        files = dict(files)
        base = {"pyproject.toml": PYPROJECT, "noxfile.py": NOXFILE, "cardrun.toml": settings}
        if not any("pkg/__init__" in name for name in files):
            base["src/pkg/__init__.py"] = ""
        return self.write(base | files)

    def tinyserve(self, settings):
        shutil.copytree(ROOT / "examples/tinyserve", self.root, dirs_exist_ok=True)
        return self.write({"noxfile.py": NOXFILE, "cardrun.toml": settings})

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files=()):
        self.write(dict(files))
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def start(self, program, *args, stderr=subprocess.STDOUT, **env):
        argv, env = self._command(program, args, env)
        return subprocess.Popen(
            argv, cwd=self.root, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def run(self, program, *args, code=0, **env):
        """Run a program, and check its exit code unless `code` is None."""
        if Project.run_in_fork and program in forking.PROGRAMS and not self.prefix:
            argv, variables = self._command(program, args, env)
            ran = Ran(*Project.run_in_fork(argv, self.root, variables))
        else:
            process = self.start(program, *args, **env)
            try:
                text = process.communicate(timeout=300)[0]
            finally:
                process.kill()
            ran = Ran(process.returncode, text)

        assert code is None or ran.code == code, ran.text
        if not env.get("CARDRUN_DEBUG"):
            assert not _TRACEBACK.search(ran.text), f"cardrun showed a traceback:\n{ran.text}"
        return ran

    def _command(self, program, args, env):
        if not self.may_start_commands:
            pytest.fail(f"This test starts {program}, so it needs the marker pytest.mark.slow.")

        argv = [*self.prefix, Path(sys.executable).with_name(program), *args]
        return [*map(str, argv)], os.environ | {name: str(value) for name, value in env.items()}

    def nox(self, session, *args, code=0, **env):
        """Run one session, and check cardrun's own exit code unless `code` is None.

        nox exits with 1 for every kind of failure, so the code comes from CARDRUN_EXIT_FILE.
        """
        with tempfile.TemporaryDirectory() as folder:
            exit_file = self.root / env.setdefault("CARDRUN_EXIT_FILE", f"{folder}/code")
            ran = self.run("nox", "-s", session, "--", *args, code=None, **env)
            written = int(exit_file.read_text()) if exit_file.exists() else None

        if code is None:
            return ran

        if written is None:
            # No session of cardrun's ran: the settings were refused, or it is the project's own.
            assert ran.code != 1, f"nox failed, and cardrun wrote no exit code:\n{ran.text}"
            assert ran.code == code, ran.text
        else:
            assert written == code, f"cardrun's exit code is {written}, not {code}:\n{ran.text}"
            assert ran.code == (1 if code else 0), ran.text
        return ran

    def report(self, *args, code=0, **env):
        return self.run("cardrun", "coverage-report", *args, code=code, **env)

    def json(self, name):
        return json.loads((self.root / ".cardrun" / name).read_text())

    @property
    def kept(self):
        """The folder of the cache that holds this project's environments."""
        owners = Path(os.environ["CARDRUN_CACHE_DIR"]).glob("state-*/*.lock")
        (owner,) = (file for file in owners if file.read_text() == f"{self.root}/.cardrun")
        return owner.with_suffix("")

    def result(self, job):
        return self.json(f"jobs/{job}/result.json")

    @property
    def summary(self):
        return self.json("report/summary.json")

    def junit(self, job):
        """Each test's name, with the tag and message of its outcome, or None if it passed."""
        cases = ElementTree.parse(self.root / f".cardrun/jobs/{job}/junit.xml").iter("testcase")
        outcomes = {}
        for case in cases:
            found = [
                (child.tag, child.get("message")) for child in case if child.tag != "properties"
            ]
            outcomes[case.get("name")] = found[0] if found else None
        return outcomes

    def lines(self, data_file="report/.coverage"):
        data = CoverageData(self.root / ".cardrun" / data_file)
        data.read()
        return {file: set(data.lines(file)) for file in data.measured_files()}


def data_file(path, files):
    """Write coverage.py data: lines, or arcs where pairs are given."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data = CoverageData(path)
    if any(isinstance(value, tuple) for values in files.values() for value in values):
        data.add_arcs(files)
    else:
        data.add_lines(files)
    data.close()
    return path


def mock_program(folder, name, script):
    """Write a shell script of this name. Return a PATH that finds it first."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    program = Path(folder, name)
    program.write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n")
    program.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def web_server():
    """A server on loopback. It yields a function that takes answers and returns their URL.

    An answer is a body, or a function of the request handler. The last one is repeated.
    """
    routes = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answers = routes[re.split("[/?]", self.path)[1]]
            answer = answers.pop(0) if len(answers) > 1 else answers[0]
            if callable(answer):
                answer(self)
            else:
                self.reply(200, answer)

        def do_HEAD(self):
            self.do_GET()

        def do_PUT(self):
            self.do_GET()

        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def add(*answers, name="file"):
        key = str(len(routes))
        routes[key] = list(answers)
        return f"http://127.0.0.1:{server.server_port}/{key}/{name}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield add
        finally:
            server.shutdown()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never became true"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
