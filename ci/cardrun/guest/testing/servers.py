"""Starting a server for a test, waiting until it is healthy, and stopping it."""

import contextlib
import http.client
import itertools
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from ..protocol import EVENTS_PLUGIN, LOGS_VARIABLE
from .family import SERVER_VARIABLE, Family
from .log_names import server_log_prefix
from .shorten import last_lines

# If a launcher does not tell how many ranks there are, each gets ports as if there were this many.
_MOST_RANKS = 16
_SECONDS_FROM_TERM_TO_INTERRUPT = 2.0
_SECONDS_FROM_TERM_TO_KILL = 10.0
_MAX_REQUEST_SECONDS = 30.0
_ANY_PORT = 0
LOOPBACK = "127.0.0.1"
# Ports are handed out in turn, so that two calls give different ones before either is in use.
_port_counter = itertools.count()


def free_port() -> int:
    """The next unused port of the leased range. Outside a job, any that the system offers."""
    leased = os.environ.get("CARDRUN_PORTS")
    ports = _own_ports(leased) if leased else []
    # With more workers than leased ports, the last workers take what the system offers.
    ports = ports or [_ANY_PORT]

    for _ in ports:
        candidate = ports[next(_port_counter) % len(ports)]
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((LOOPBACK, candidate))
            return int(probe.getsockname()[1])

    pytest.fail(f"Every port of CARDRUN_PORTS={leased} is in use.", pytrace=False)


def _own_ports(leased: str) -> list[int]:
    """Ranks and the workers of pytest-xdist share one range, so each keeps to its own part.

    The last port is MASTER_PORT.
    """
    first, last = (int(port) for port in leased.split("-"))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    if "CARDRUN_RANK" in os.environ:
        worker = int(os.environ["CARDRUN_RANK"])
        workers = int(os.environ["CARDRUN_RANKS"]) or _MOST_RANKS
    return list(range(first + worker % workers, last, workers))


def url_of(address: str, port: int) -> str:
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{port}"


@dataclass(frozen=True)
class Server:
    port: int
    process: "subprocess.Popen[bytes]"
    log: Path
    address: str
    _health_url: str | None
    _warn: Callable[[str], None]

    @property
    def url(self) -> str:
        return url_of(self.address, self.port)

    def tail(self, lines: int = 40) -> str:
        return last_lines(self.log, lines)

    def stop(self) -> None:
        """Send SIGTERM to the server and its workers, and SIGKILL to those that stay."""
        family = Family(self.process, str(self.log))
        family.send(signal.SIGTERM)
        if family.ends_within(_SECONDS_FROM_TERM_TO_INTERRUPT):
            return

        # jax.distributed only takes note of SIGTERM. A server that is shutting down is not healthy.
        url = self._health_url
        if self.process.poll() is not None or not url or _ask(url, timeout=1) is None:
            family.send(signal.SIGINT)
        if not family.ends_within(_SECONDS_FROM_TERM_TO_KILL - _SECONDS_FROM_TERM_TO_INTERRUPT):
            self._warn(f"A server was killed, {_SECONDS_FROM_TERM_TO_KILL:g} s after its SIGTERM.")
            family.send(signal.SIGKILL)
            family.ends_within(_SECONDS_FROM_TERM_TO_KILL)


class Servers(contextlib.ExitStack):
    """What the `serve` fixture gives. Call it once for each server."""

    def __init__(
        self,
        owner: str,
        logs: Path,
        warn: Callable[[str], None],
        *,
        address: str = LOOPBACK,
        first_port: int | None = None,
    ) -> None:
        """`owner` is the id of the test or the file that the servers are for."""
        super().__init__()
        self._owner = owner
        self._logs = logs
        self._warn = warn
        self._address = address
        self._first_port = first_port

    def __call__(
        self,
        command: str | Sequence[object],
        *,
        health: str | None = "/health",
        timeout: float = 900,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        port: int | None = None,
    ) -> Server:
        """Start `command`, and return once `health` answers with success, or at once without it.

        {port} and {address} expand in the command, in `health` and in the values of `env`. The
        server also finds its port in the variable PORT.
        """
        __tracebackhide__ = True  # A failure shows the test's line.
        port = port or self._first_port or free_port()
        self._first_port = None

        def expand(text: object) -> str:
            return str(text).replace("{port}", str(port)).replace("{address}", self._address)

        words = shlex.split(command) if isinstance(command, str) else command
        argv = [expand(word) for word in words]
        variables = {"PYTHONUNBUFFERED": "1", **os.environ, "PORT": str(port)}
        for name, value in (env or {}).items():
            variables[name] = expand(value)

        url = health and expand(health)
        if url is not None and "://" not in url:
            url = f"{url_of(self._address, port)}/{url.lstrip('/')}"
        process, log = self._start(argv, port, variables, cwd)
        server = Server(port, process, log, self._address, url, self._warn)
        self.callback(server.stop)

        problem = url and _wait_until_healthy(server, url, timeout)
        if problem:
            pytest.fail(
                f"The server `{shlex.join(argv)}` {problem}. Its log, {server.log}, ends:\n"
                f"{server.tail()}"
            )
        return server

    def _start(
        self, argv: list[str], port: int, env: dict[str, str], cwd: str | os.PathLike[str] | None
    ) -> tuple["subprocess.Popen[bytes]", Path]:
        prefix = server_log_prefix(port, self._owner)
        log_fd, log_path = tempfile.mkstemp(prefix=prefix, suffix=".log", dir=self._logs)
        try:
            os.fchmod(log_fd, 0o644)
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env | {SERVER_VARIABLE: log_path},
                stdin=subprocess.DEVNULL,
                stdout=log_fd,
                stderr=log_fd,
                start_new_session=True,
            )
        finally:
            os.close(log_fd)
        return process, Path(log_path)


def servers_for(request: pytest.FixtureRequest, first_port: int | None = None) -> Servers:
    owner = request.node.nodeid
    return Servers(owner, logs_folder(request), warner(request), first_port=first_port)


def warner(request: pytest.FixtureRequest) -> Callable[[str], None]:
    """A function that adds a warning to the job's notes."""
    events = request.config.pluginmanager.get_plugin(EVENTS_PLUGIN)

    def warn(text: str) -> None:
        if events:
            events.write({"event": "warning", "text": f"{request.node.nodeid}: {text}"})

    return warn


def logs_folder(request: pytest.FixtureRequest) -> Path:
    folder = os.environ.get(LOGS_VARIABLE)
    return Path(folder or request.getfixturevalue("tmp_path_factory").getbasetemp())


def _wait_until_healthy(server: Server, url: str, timeout: float) -> str | None:
    """Return None once the server is healthy, or else what went wrong."""
    deadline = time.monotonic() + timeout
    while server.process.poll() is None:
        error = _ask(url, min(timeout, _MAX_REQUEST_SECONDS))
        if error is None:
            return None
        if time.monotonic() > deadline:
            return f"was not healthy at {url} within {timeout:g} s ({error})"
        time.sleep(0.05)
    return f"exited with code {server.process.returncode} before it was healthy"


def _ask(url: str, timeout: float) -> str | None:
    """Return None if the answer is a success, or else the error."""
    # Runners often set a proxy, which knows nothing of this machine's ports.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(url, timeout=timeout).close()
    except (OSError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        return str(error)
    return None
