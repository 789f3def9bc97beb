"""What the fixture `nodes` gives to a test."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import pytest

from ..protocol import ANSWERS_FILE, FOLDER_VARIABLE, REQUESTS_FILE, TEAM_VARIABLE, Member, Team
from ..testing.servers import LOOPBACK, logs_folder, warner
from .agent import Agent, append_line, follow_lines, own_folders

_OF_ONE_NODE = re.compile(r"PWD|\w+_VISIBLE_\w+|ZE_AFFINITY_MASK")
_Send = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Node:
    rank: int
    address: str
    # The indices of the test's cards on this node.
    cards: list[int]
    _send: _Send = field(repr=False)
    # The id of the test or the file that has the fixture, and what is to be undone after it.
    _owner: str = field(repr=False)
    _cleanup: ExitStack = field(repr=False)
    # os.environ before the project's code ran.
    _first_variables: Mapping[str, str] = field(repr=False)

    def run(
        self,
        command: str | Sequence[object],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> "subprocess.CompletedProcess[str]":
        """Run a command on this node. A text goes through the shell."""
        __tracebackhide__ = True
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else [*map(str, command)]
        env = self._variables(env)
        code, stdout, stderr = self.ask("run", argv=argv, env=env, cwd=cwd, timeout=timeout)
        if check and code:
            print(f"Node {self.rank} printed:\n{stdout}{stderr}")
            raise subprocess.CalledProcessError(code, argv, stdout, stderr)
        return subprocess.CompletedProcess(argv, code, stdout, stderr)

    def serve(self, command: str | Sequence[object], **options: Any) -> "NodeServer":
        """Like the fixture `serve`. The server must listen at {address}."""
        __tracebackhide__ = True
        name = token_hex()
        argv = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
        options["env"] = self._variables(options.get("env"))
        url, port = self.ask("serve", name=name, owner=self._owner, argv=argv, options=options)
        server = NodeServer(url, port, self, name)
        self._cleanup.callback(server.stop)
        return server

    def _variables(self, env: Mapping[str, object] | None) -> dict[str, str]:
        """What the test has set in os.environ, as with monkeypatch, holds on every node."""
        changed = {
            name: value
            for name, value in os.environ.items() - self._first_variables.items()
            if not _OF_ONE_NODE.fullmatch(name)
        }
        return changed | {name: str(value) for name, value in (env or {}).items()}

    def ask(self, method: str, **arguments: Any) -> Any:
        """Call a method of this node's Agent."""
        __tracebackhide__ = True
        # Paths become text, on this node as on the others.
        arguments = json.loads(json.dumps(arguments, default=os.fspath))
        answer = self._send({"id": token_hex(), "method": method, "arguments": arguments})
        if "error" in answer:
            pytest.fail(f"node {self.rank}: {answer['error']}")
        return answer["value"]


@dataclass(frozen=True)
class NodeServer:
    url: str
    port: int
    node: Node
    _name: str = field(repr=False)

    def tail(self, lines: int = 40) -> str:
        return str(self.node.ask("tail", name=self._name, lines=lines))

    def stop(self) -> None:
        self.node.ask("stop", name=self._name)


@contextmanager
def open_nodes(
    request: pytest.FixtureRequest, count: int, cards: list[int], first_variables: Mapping[str, str]
) -> Iterator[list[Node]]:
    """Outside a job that spans nodes, this host stands for `count` nodes with these cards."""
    team: Team | None = json.loads(os.environ.get(TEAM_VARIABLE, "null"))
    members = team["members"] if team else [Member(address=LOOPBACK, cards=cards)] * count

    with ExitStack() as cleanup:
        nodes = []
        for rank, member in enumerate(members):
            send: _Send = Agent(member["address"], logs_folder(request), warner(request)).answer
            if team and team["has_launcher"]:
                send = _refuse
            elif team and rank:
                send = partial(_send_to, Path(os.environ[FOLDER_VARIABLE]), rank)
            owner = request.node.nodeid
            address, own_cards = member["address"], member["cards"]
            nodes.append(Node(rank, address, own_cards, send, owner, cleanup, first_variables))
        yield nodes


def _send_to(folder: Path, rank: int, request: dict[str, Any]) -> dict[str, Any]:
    # This opens at the file's end, which may be within the answer to another thread.
    with (folder / ANSWERS_FILE.format(rank=rank)).open("a+b") as answers:
        append_line(folder / REQUESTS_FILE.format(rank=rank), request | {"folders": own_folders()})
        line = next(line for line in follow_lines(answers) if request["id"].encode() in line)
    return dict(json.loads(line))


def _refuse(request: dict[str, Any]) -> dict[str, Any]:
    return {"error": "Under a launcher, the test itself runs on each node. Use `serve` there."}
