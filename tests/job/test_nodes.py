"""Jobs that span nodes, on parts of this host with simulated cards."""

import json
import os
import signal
import socket
import sys
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from cardrun.job.nodes.link import Finish, Hello, Link, NodeSilent
from node_suites import (
    SERVERS,
    SLEEPER,
    assert_node_was_lost,
    assert_only_node_1s_line_is_covered,
    node_process,
    on_two_nodes,
    wait_for_sleeper,
)
from throwaway import FAILED, UNAVAILABLE, USAGE, eventually, is_alive

pytestmark = pytest.mark.slow

# A mock launcher, which starts one rank on each node.
LAUNCHERS = """
[launchers]
each = "RANK={node_rank} WORLD_SIZE={nodes} MEET={master_address}:{master_port} python {pytest}"
alone = "RANK=0 WORLD_SIZE=1 python {pytest}"
idle = "if [ {node_rank} = 0 ]; then RANK=0 python {pytest}; fi"
broken = "if [ {node_rank} = 1 ]; then echo no driver; exit 7; fi; sleep 600 # {pytest}"
"""


def on_ranks(launcher, body):
    return f"""
import os, socket, time, pytest, pkg
pytestmark = [pytest.mark.nodes(2), pytest.mark.launcher("{launcher}")]
RANK = int(os.environ["RANK"])
{body}"""


def start_sleeper(project, tests=SLEEPER):
    process = on_two_nodes(project, {"test_a": tests}).start("cardrun", "run", "cuda_2nodes")
    logs = [project.root / ".cardrun/shards/*node0/work/*/running/logs"]
    return process, wait_for_sleeper(process, lambda: logs)


def test_servers_commands_coverage_and_logs_of_both_nodes(project):
    on_two_nodes(project, {"test_a": SERVERS, "test_b": "def test_one_node(): pass"})
    said = project.run("nox", "-t", "cuda").text

    assert "cuda_2nodes passed: 1 passed (simulated cards)" in said
    assert_only_node_1s_line_is_covered(project)
    assert project.summary["jobs"].keys() == {"cuda_2cards", "cuda_2nodes"}
    first, second = project.result("cuda_2nodes")["nodes"]
    assert len({*first["cards"], *second["cards"]}) == 4
    logs = project.root / ".cardrun/jobs/cuda_2nodes/logs"
    (server_log,) = logs.glob("001-*/node-1/server-*.log")
    assert '"GET / HTTP/1.1" 200' in server_log.read_text()
    assert (logs / "node-1/install.log").exists()


def test_a_launcher_spans_the_nodes_and_the_worst_rank_decides(project):
    body = """
def test_meet(nodes):
    host, port = os.environ["MEET"].split(":")
    assert port == os.environ["MASTER_PORT"] and host == nodes[0].address
    if RANK:
        time.sleep(0.5)
        socket.create_connection((host, port)).sendall(pkg.only_on_node_1().encode())
    else:
        assert socket.create_server((host, int(port))).accept()[0].recv(9) == b"one"

def test_fails_on_node_1():
    assert RANK == 0

def test_dies_on_node_1():
    if RANK:
        print("last words")
        os._exit(9)

def test_after():
    pass
"""
    on_two_nodes(project, {"test_a": on_ranks("each", body)}, backend=LAUNCHERS)
    project.nox("cuda_2nodes", code=FAILED)

    outcomes = project.junit("cuda_2nodes")
    assert outcomes["test_meet"] is None and outcomes["test_after"] is None
    assert outcomes["test_fails_on_node_1"][1].startswith("rank 1: assert")
    assert "rank 1: The test process exited with code 9" in outcomes["test_dies_on_node_1"][1]
    assert_only_node_1s_line_is_covered(project)
    with tarfile.open(project.root / ".cardrun/jobs/cuda_2nodes/bundle.tar.gz") as bundle:
        assert "logs/001-tests-test_a/node-1/rank-1.log" in bundle.getnames()


def test_a_launcher_that_does_not_span_the_nodes_fails(project):
    tests = {
        f"test_{name}": on_ranks(name, "def test(): pass") for name in ("alone", "broken", "idle")
    }
    on_two_nodes(project, tests, backend=LAUNCHERS).nox("cuda_2nodes", code=FAILED)

    failures = {test["id"]: test for test in project.result("cuda_2nodes")["remarkable"]}
    assert "two ranks with the number 0" in failures["tests/test_alone.py"]["message"]
    assert "has started no rank here" in failures["tests/test_idle.py"]["detail"]
    assert "exited with code 7" in failures["tests/test_broken.py"]["message"]
    assert "On node 1:\nno driver" in failures["tests/test_broken.py"]["detail"]


def test_a_retry_does_not_see_what_the_other_node_wrote(project):
    test = """
        import pytest
        @pytest.mark.nodes(2)
        def test(nodes):
            nodes[1].run("test -e mark || { touch mark; false; }", check=True)
    """
    on_two_nodes(project, {"test_a": test}, top="retries = 1").nox("cuda_2nodes", code=FAILED)

    assert len(project.result("cuda_2nodes")["remarkable"][0]["attempts"]) == 2


def test_errors_of_commands_and_servers_name_their_node(project):
    tests = """
        import pytest
        pytestmark = pytest.mark.nodes(2)
        def test_missing(nodes): nodes[1].run(["no-such-program"])
        def test_slow(nodes): nodes[1].run("echo so far; sleep 600", timeout=0.5)
        def test_server(nodes): nodes[1].serve("sh -c 'echo no weights'")
        def test_headless(nodes, tmp_path):
            server = nodes[1].serve("sh -c 'echo $WORD; sleep 600'", health=None, env={"WORD": "up"}, cwd=tmp_path)
            while "up" not in server.tail(): pass
    """
    on_two_nodes(project, {"test_a": tests}).nox("cuda_2nodes", code=FAILED)

    outcomes = project.junit("cuda_2nodes")
    assert "node 1: FileNotFoundError" in outcomes["test_missing"][1]
    assert "timed out after 0.5 s" in outcomes["test_slow"][1]
    assert "node 1: The server" in outcomes["test_server"][1]
    assert outcomes["test_headless"] is None
    assert "1 passed" not in project.nox("cuda_2nodes", "--last-failed", code=FAILED).text


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_that_dies_is_the_runners_fault(project, rank):
    process, sleeper = start_sleeper(project)
    node_process(rank).kill()
    said = process.communicate(timeout=30)[0]

    assert process.returncode == UNAVAILABLE, said
    result = assert_node_was_lost(project, f"Node {rank} was killed by SIGKILL")
    assert result["tests"]["passed"] == rank
    assert not is_alive(sleeper)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_after_a_cancel_or_a_kill(project, signum):
    process, _ = start_sleeper(project)
    family = psutil.Process(process.pid).children(recursive=True)
    listening = [
        each for child in family for each in child.net_connections() if each.status == "LISTEN"
    ]
    process.send_signal(signum)
    process.communicate(timeout=10)

    assert not listening
    eventually(lambda: not any(is_alive(child.pid) for child in family), 15)
    reason = "cancelled" if signum == signal.SIGTERM else "unfinished"
    assert project.result("cuda_2nodes")["reason"] == reason


def test_a_stranger_cannot_pose_as_a_node(project):
    wait = "case $PWD in *node1*) while [ ! -e {0} ]; do sleep .1; done;; esac"
    top = f"setup = ['{wait.format(project.root / 'go')}']"
    process = on_two_nodes(project, {"test_a": SERVERS}, top=top).start(
        "cardrun", "run", "cuda_2nodes"
    )
    (file,) = eventually(lambda: list(project.root.glob(".cardrun/work/*/nodes/**/address.json")))
    address = json.loads(file.read_text())

    with socket.create_connection((address["host"], address["port"])) as stranger:
        Link(stranger, "a guess", other=0).send(Hello(1, "stranger", "127.0.0.1"))
        assert stranger.recv(1) == b""
    (project.root / "go").touch()

    assert "1 passed" in process.communicate(timeout=60)[0]


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("false", FAILED, "Node 1: The set-up command"),
        ("sleep 600", UNAVAILABLE, "Node 1 did not come within 2 s"),
    ],
)
def test_a_peer_that_fails_or_never_comes_ends_the_job(project, command, code, words):
    top = f"lease-timeout = 2\nsetup = ['case $PWD in *node1*) {command};; esac']"
    if code == FAILED:
        top = top.partition("\n")[2]

    ran = on_two_nodes(project, {"test_a": SERVERS}, top=top).nox("cuda_2nodes", code=code)

    assert words in ran.text
    setup_log = project.root / ".cardrun/jobs/cuda_2nodes/logs/node-1/setup.log"
    assert setup_log.exists() == (code == FAILED)


def test_what_can_never_run_is_refused_before_any_node_starts(project):
    on_two_nodes(project, {"test_a": SERVERS})

    assert "needs 4" in project.nox("cuda_2nodes", code=UNAVAILABLE, CARDRUN_SIMULATE=2).text
    assert "no terminal" in project.nox("cuda_2nodes", "--pdb", code=USAGE).text
    assert not (project.root / ".cardrun/shards").exists()


def test_the_same_test_runs_under_plain_pytest(project):
    on_two_nodes(project, {"test_a": SERVERS.replace("$CARDRUN_CARDS", "0,1")})
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    assert "1 passed" in project.run("pytest", PYTHONPATH=project.root / "src", PATH=path).text


def test_markers_and_the_router_choose_the_job(project):
    tests = """
        import pytest
        def test_plain(): pass
        @pytest.mark.nodes(2)
        def test_two(): pass
        @pytest.mark.nodes(3)
        @pytest.mark.cards(1)
        def test_three(): pass
        @pytest.mark.nodes(5)
        def test_five(): pass
        def test_routed(): pass
        @pytest.mark.nodes(2)
        @pytest.mark.suite("nightly")
        def test_at_night(): pass
    """
    settings = "router = 'r.py'\ncases = ['tests']\nsuites.nightly.nodes = [2]\n[backends.cuda]\ncards = [1, 8]\nnodes = [4, 2]"
    router = "def route(test): return {'nodes': 2} if 'routed' in test.name else None"
    project.package(settings, {"tests/test_a.py": tests, "r.py": router})
    cells = json.loads(project.run("cardrun", "matrix", "--json").text)["files"]["tests/test_a.py"]

    assert {
        test.rpartition("_")[2]: (cell["job"], cell["nodes"], cell["cards"])
        for cell in cells["cuda"]
        for test in cell["tests"]
    } == {
        "plain": ("cuda_1card", 1, 1),
        "two": ("cuda_2nodes", 2, 8),
        "three": ("cuda_4nodes", 3, 1),
        "five": (None, 1, None),
        "routed": ("cuda_2nodes", 2, 8),
        "night": ("cuda_nightly_2nodes", 2, 8),
    }


def test_a_suite_that_has_only_nodes_runs_its_commands(project):
    suite = "[suites.nightly]\nnodes = [2]\ncommands.check = 'exit 1'"
    on_two_nodes(project, {"test_a": SERVERS}, backend=suite)

    project.nox("cuda_nightly_2nodes", code=FAILED)

    assert project.result("cuda_nightly_2nodes")["tests"]["failed"] == 1


def test_only_failures_near_a_nodes_loss_are_excused(project):
    failures = "def test_real(): assert 0\ndef test_later(nodes): nodes[0].run('sleep 4')\n"
    failures += "def test_near(): assert 0\ndef test_sleeps"
    process, _ = start_sleeper(project, SLEEPER.replace("def test_sleeps", failures))
    node_process(1).kill()
    process.communicate(timeout=30)

    result = project.result("cuda_2nodes")
    outcomes = {test["id"].partition("::")[2]: test["outcome"] for test in result["remarkable"]}
    assert result["reason"] == "node_lost"
    assert outcomes == {"test_real": "failed", "test_near": "skipped", "test_sleeps": "skipped"}


def test_the_other_nodes_logs_are_kept_and_shown(project):
    tests = """
        import pytest
        pytestmark = pytest.mark.nodes(2)
        def test(nodes):
            nodes[1].run("echo 'RuntimeError:' 'no weights' > engine.log")
            assert 0
    """
    said = on_two_nodes(project, {"test_a": tests}, top="retries = 1").nox(
        "cuda_2nodes", code=FAILED
    )

    logs = project.root / ".cardrun/jobs/cuda_2nodes/logs"
    assert len(list(logs.glob("00[12]-*/node-1/engine.log"))) == 2
    assert (logs / "node-1/workdir/engine.log").exists()
    assert "RuntimeError: no weights" in said.text and "KeyboardInterrupt" not in said.text


def test_variables_that_a_test_sets_reach_every_node_and_its_updates_come_back(project):
    tests = """
        import os, pathlib, sys, pytest
        @pytest.mark.nodes(2)
        def test(nodes_module, monkeypatch):
            monkeypatch.setenv("MODE", "v1")
            for node in nodes_module:
                assert node.run("echo $MODE $N", env={"N": 1}).stdout == "v1 1\\n"
            assert len(nodes_module) == 2
            if "CARDRUN_BACKEND" in os.environ:
                paths = nodes_module[1].run(["ls", sys.executable, __file__], check=True).stdout
                assert sys.executable not in paths and __file__ not in paths
            pathlib.Path("snapshot.txt").write_text("new")
    """
    on_two_nodes(project, {"test_a": tests}).nox("cuda_2nodes")
    project.run("cardrun", "apply-updates", "cuda_2nodes")

    assert project.read("snapshot.txt") == "new"
    assert "1 passed" in project.run("pytest").text


def test_only_a_node_that_shows_no_life_counts_as_lost(monkeypatch):
    monkeypatch.setattr("cardrun.job.nodes.link._SECONDS_BETWEEN_SIGNS_OF_LIFE", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        to_frozen, to_busy = (
            Link(socket.create_connection(listener.getsockname(), timeout=1), "key", other=0)
            for _ in range(2)
        )
        frozen, busy = listener.accept()[0], Link(listener.accept()[0], "key", other=1)
    threading.Timer(1.5, busy.send, [Finish()]).start()

    with frozen, closing(to_frozen), closing(to_busy), closing(busy):
        assert to_busy.wait() == Finish()
        with pytest.raises(NodeSilent, match="Node 0 was lost: it has said nothing"):
            to_frozen.wait()


def test_a_node_0_that_never_comes_is_named(project):
    top = "lease-timeout = 2\nsetup = ['case $PWD in *node0*) sleep 600;; esac']"

    on_two_nodes(project, {"test_a": SERVERS}, top=top).nox("cuda_2nodes", code=UNAVAILABLE)

    assert "Node 0 did not come" in assert_node_was_lost(project)["cause"].splitlines()[0]
