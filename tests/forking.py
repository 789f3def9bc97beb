"""Running nox, invoke and cardrun in forks of a process that has imported them.

Their imports take longer than the work of most commands in these tests. As a program, this file is
that process. Its argument is the socket on which it takes commands.
"""

import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = ("nox", "invoke", "cardrun")
# The guest runs elsewhere, and the others read the command line or a variable at their import.
_IMPORTED_ANEW = ("cardrun.guest", "cardrun.tasks", "cardrun.coverage_data.internals")
_SECONDS = 300


@contextmanager
def fork_server():
    """Yield a function that runs a command, and returns its exit code and all that it printed."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/socket"
        command = [sys.executable, __file__, address]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield lambda *command: _run(address, *command)
            finally:
                server.kill()


def _run(address, argv, cwd, env):
    with socket.socket(socket.AF_UNIX) as connection, tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        connection.connect(address)
        connection.settimeout(_SECONDS)
        connection.sendall(json.dumps([argv, str(cwd), env, str(output)]).encode() + b"\n")

        with connection.makefile() as answers:
            pid = int(answers.readline())
            try:
                code = answers.readline()
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise

        text = output.read_text()
        assert code, f"The command was killed:\n{text}"
        return int(code), text


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        sys.argv, cwd, env, output = json.loads(self.rfile.readline())
        self.wfile.write(b"%d\n" % os.getpid())

        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        tempfile.tempdir = None
        with open(output, "a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)

        code = _exit_code_of(sys.argv[0])
        sys.stdout.flush()
        sys.stderr.flush()
        self.wfile.write(b"%d\n" % code)


def _exit_code_of(script):
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exit:
        return exit.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    parent = os.getppid()

    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.parent:
            sys.exit()


def _serve(address):
    package = importlib.import_module("cardrun")
    for module in pkgutil.walk_packages(package.__path__, "cardrun."):
        if not module.name.startswith(_IMPORTED_ANEW):
            importlib.import_module(module.name)
    for name in ("nox.__main__", "invoke.main"):
        importlib.import_module(name)

    with _Server(address, _Command) as server:
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    del sys.path[0]  # The tests' folders have the names of modules.
    _serve(sys.argv[1])
