"""Running commands and servers on this node, for the fixture `nodes`.

On node 0 the fixture calls an Agent itself. On the others this module is the test process, and
takes requests from a file that cardrun keeps the same on both nodes.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pytest

from ..protocol import ANSWERS_FILE, FOLDER_VARIABLE, LOGS_VARIABLE, REQUESTS_FILE
from ..testing.family import SERVER_VARIABLE, Family
from ..testing.servers import Server, Servers

_POLL_SECONDS = 0.01
_sleep = time.sleep  # Tests may patch it.


class Agent:
    def __init__(self, address: str, logs: Path, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._address = address
        self._logs = logs
        self._servers: dict[str, Server] = {}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request names one of the methods below. The answer has a "value" or an "error"."""
        try:
            return {"value": getattr(self, request["method"])(**request["arguments"])}
        except pytest.fail.Exception as failure:
            return {"error": str(failure)}
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}

    def run(
        self, argv: list[str], env: dict[str, str], cwd: str | None, timeout: float | None
    ) -> tuple[int, str, str]:
        # If the test is ended meanwhile, these files stay among its logs.
        with (
            tempfile.NamedTemporaryFile(prefix="run-", suffix=".stdout", dir=self._logs) as out,
            tempfile.NamedTemporaryFile(prefix="run-", suffix=".stderr", dir=self._logs) as err,
        ):
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=os.environ | env | {SERVER_VARIABLE: out.name},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            stdout, stderr = (Path(file.name).read_text(errors="replace") for file in (out, err))

        if process.returncode is None:
            Family(process, out.name).send(signal.SIGKILL)
            process.wait()
            pytest.fail(f"{argv} timed out after {timeout:g} s. It printed:\n{stdout}{stderr}")
        return process.returncode, stdout, stderr

    def serve(self, name: str, owner: str, argv: list[str], options: dict[str, Any]) -> Any:
        servers = Servers(owner, self._logs, self._warn, address=self._address)
        try:
            server = self._servers[name] = servers(argv, **options)
        except BaseException:
            servers.close()
            raise
        return server.url, server.port

    def tail(self, name: str, lines: int) -> str:
        return self._servers[name].tail(lines)

    def stop(self, name: str) -> None:
        self._servers[name].stop()


def append_line(path: Path, message: dict[str, Any]) -> None:
    # One write, so that threads and processes cannot mix their lines.
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(message).encode() + b"\n")


def follow_lines(file: BinaryIO) -> Iterator[bytes]:
    """Each line that the file has or gets, from its position on."""
    line = b""
    while True:
        line += file.readline()
        if line.endswith(b"\n"):
            yield line
            line = b""
        else:
            _sleep(_POLL_SECONDS)


def own_folders() -> list[str]:
    """The environment, the copy of the source and the process's folder, as they are in JSON."""
    folder = Path(os.environ[FOLDER_VARIABLE])
    return [
        json.dumps(str(path))[1:-1] for path in (sys.prefix, folder.parents[1] / "source", folder)
    ]


def main(rank: str, address: str, events_file: str) -> None:
    folder = Path(os.environ[FOLDER_VARIABLE])

    def warn(text: str) -> None:
        append_line(Path(events_file), {"event": "warning", "text": f"Node {rank}: {text}"})

    agent = Agent(address, Path(os.environ[LOGS_VARIABLE]), warn)

    def answer(line: str) -> None:
        # A path such as sys.executable means this node's own.
        for theirs, ours in zip(json.loads(line)["folders"], own_folders(), strict=True):
            line = line.replace(theirs, ours)
        request = json.loads(line)
        reply = {"id": request["id"], **agent.answer(request)}
        append_line(folder / ANSWERS_FILE.format(rank=rank), reply)

    # A test may start its servers from several threads, since they wait for each other.
    with (folder / REQUESTS_FILE.format(rank=rank)).open("a+b") as requests:
        requests.seek(0)
        for line in follow_lines(requests):
            threading.Thread(target=answer, args=[line.decode()], daemon=True).start()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
