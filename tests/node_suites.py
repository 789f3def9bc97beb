"""Tests that span two nodes, for throwaway projects in all three places."""

import glob
from contextlib import suppress
from pathlib import Path

import psutil

from throwaway import eventually

PACKAGE = """
def only_on_node_1():
    return "one"

def never():
    return "never"
"""
SERVERS = """
import pytest

FETCH = "import sys, urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).status)"

@pytest.mark.nodes(2)
@pytest.mark.cards(2)
def test_each_node_reaches_the_other(nodes):
    assert [(node.rank, len(node.cards)) for node in nodes] == [(0, 2), (1, 2)]
    command = ["python", "-m", "http.server", "-b", "{address}", "{port}"]
    servers = [node.serve(command, health="/") for node in nodes]
    for node, server in zip(nodes, reversed(servers)):
        assert node.run(["python", "-c", FETCH, server.url]).stdout == "200\\n"
        assert node.run("echo $CARDRUN_CARDS").stdout.split() == [",".join(map(str, node.cards))]

    done = nodes[1].run("python -c 'import pkg; print(pkg.only_on_node_1())'; echo no >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, "one\\n", "no\\n")
"""
# Node 1 tells its process's id in a log, and then the test waits for ever.
SLEEPER = """
import pytest

pytestmark = pytest.mark.nodes(2)

def test_first(nodes):
    assert nodes[1].run("true").returncode == 0

def test_sleeps(nodes):
    nodes[1].run('echo $$ > "$CARDRUN_LOGS/asleep.log"; exec sleep 600', check=True)
"""
ALL_REDUCE = """
import pytest, torch, torch.distributed as dist

@pytest.mark.nodes(2)
@pytest.mark.launcher("torchrun")
def test_all_reduce(nodes):
    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    assert total.item() == 10
    dist.destroy_process_group()
"""
TORCH = """
system-site-packages = true
launchers.torchrun = '''python -m torch.distributed.run --nnodes {nodes} --node-rank {node_rank} \\
    --nproc-per-node {cards} --master-addr {master_address} --master-port {master_port} {pytest}'''
"""
SETTINGS = """
cases = ["tests"]
simulate = 8
[backends.cuda]
cards = [2]
nodes = [2]
"""


def on_two_nodes(project, tests, *, top="", backend=""):
    files = {f"tests/{name}.py": text for name, text in tests.items()}
    return project.package(f"{top}\n{SETTINGS}{backend}", files | {"src/pkg/__init__.py": PACKAGE})


def assert_only_node_1s_line_is_covered(project):
    assert project.lines("jobs/cuda_2nodes/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2, 4}


def assert_node_was_lost(project, *words):
    result = project.result("cuda_2nodes")
    assert (result["status"], result["reason"]) == ("error", "node_lost"), result["cause"]
    assert result["tests"]["failed"] == 0
    for word in words:
        assert word in result["cause"]
    return result


def with_whole_suite(project, *, top="", backend=""):
    """Servers and an all-reduce, beside a test for the job of one node."""
    tests = {"test_servers": SERVERS, "test_ranks": ALL_REDUCE, "test_one": "def test(): pass"}
    return on_two_nodes(project, tests, top=TORCH + top, backend=backend)


def assert_whole_suite_passed(project):
    assert project.result("cuda_2nodes")["tests"]["passed"] == 2
    assert_only_node_1s_line_is_covered(project)
    logs = project.root / ".cardrun/jobs/cuda_2nodes/logs"
    assert sorted(log.name for log in logs.glob("*/node-1/rank-*")) == ["rank-2.log", "rank-3.log"]


def wait_for_sleeper(process, logs):
    """`logs` gives patterns of node 0's running logs. Return the sleeper's process id."""

    def sleepers():
        assert process.poll() is None, process.communicate()[0]
        # Unlike pathlib's, this glob does not mind a folder that goes away meanwhile.
        files = [file for each in logs() for file in glob.glob(f"{each}/*/node-1/asleep.log")]
        return [text for file in files if (text := Path(file).read_text())]

    (pid,) = eventually(sleepers)
    return pid


def node_process(rank):
    """The program of a node, among this process's descendants."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            words = child.cmdline()
            if words[1:3] == ["-m", "cardrun.job.nodes.main"] and words[-2] == str(rank):
                return child
    raise AssertionError(f"node {rank} does not run")
