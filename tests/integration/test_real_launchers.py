"""One suite under torchrun, Open MPI's mpirun and Paddle's launcher, on three simulated cards."""

import pytest

from frameworks import LOOPBACK_ONLY, python_with, without_index
from node_suites import assert_whole_suite_passed, with_whole_suite
from programs import program
from throwaway import FAILED, is_alive

JOB = "cuda_3cards"
LAUNCHERS = {
    "torch": "torchrun --nnodes {nodes} --node-rank {node_rank} --nproc-per-node {cards} "
    "--master-addr {master_address} --master-port {master_port} {pytest}",
    "mpi": "mpirun --allow-run-as-root --oversubscribe -np {cards} --bind-to none python {pytest}",
    "paddle": "python -m paddle.distributed.launch --devices {indices} --log_dir {logs} {pytest}",
}
COLLECTIVES = {
    "torch": """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
RANK = dist.get_rank()
def add_up(number):
    tensor = torch.tensor([number])
    dist.all_reduce(tensor)
    return tensor.item()
""",
    "mpi": """
from mpi4py import MPI
RANK = MPI.COMM_WORLD.rank
add_up = MPI.COMM_WORLD.allreduce
""",
    "paddle": """
import paddle, paddle.distributed as dist
dist.init_parallel_env()
RANK = dist.get_rank()
def add_up(number):
    tensor = paddle.to_tensor([number])
    dist.all_reduce(tensor)
    return tensor.item()
""",
}
ROLE = """
def role():
    if RANK == 2:
        return "last"
    return "other"
"""
SUITE = """
import os, time, pytest
from pkg import RANK, add_up, role
pytestmark = pytest.mark.launcher("it")
open(os.path.join(os.environ["PIDS"], str(os.getpid())), "w").close()

def test_passes():
    assert add_up(RANK + 1) == 6
def test_fails_on_the_last_rank():
    assert role() == "other"
    add_up(1)
def test_dies():
    if RANK == 1:
        os.kill(os.getpid(), 9)
    add_up(1)
def test_hangs():
    if RANK == 2:
        time.sleep(600)
    add_up(1)
def test_still_runs():
    assert add_up(10) == 30
"""
SETTINGS = """
system-site-packages = true
simulate = 3
cases = ["tests"]
test-timeout = 12
test-env.PADDLE_DISTRI_BACKEND = "gloo"
backends.cuda.cards = [3]
"""


@pytest.fixture(scope="module", params=LAUNCHERS)
def ran(request, new_project, tmp_path_factory):
    name = request.param
    extra = ["mpi4py"] if name == "mpi" else []
    if name == "mpi":
        program("mpirun")
    python = python_with("paddle" if name == "paddle" else "torch")
    env = without_index(python, tmp_path_factory.mktemp("packages"), *extra)

    settings = f"dependencies = {extra}\nlaunchers.it = '{LAUNCHERS[name]}'{SETTINGS}"
    files = {"src/pkg/__init__.py": COLLECTIVES[name] + ROLE, "tests/test_ranks.py": SUITE}
    project = new_project().package(settings, files)
    project.prefix = LOOPBACK_ONLY
    project.pids = tmp_path_factory.mktemp("pids")
    project.printed = project.nox(JOB, code=FAILED, PIDS=project.pids, **env).text

    result = project.result(JOB)
    tests = [*result["passed"], *result["remarkable"]]
    project.tests = {test["id"].rpartition("::")[2]: test for test in tests}
    return project


def test_the_other_tests_of_the_file_still_run(ran):
    passed = {name for name, test in ran.tests.items() if test["outcome"] == "passed"}

    assert passed == {"test_passes", "test_still_runs"}, ran.printed
    assert len(ran.tests) == 5


def test_a_failure_of_the_last_rank_has_its_traceback_before_the_timeout(ran):
    test = ran.tests["test_fails_on_the_last_rank"]

    assert test["message"].startswith("rank 2: AssertionError: assert 'last' == 'other'")
    assert not test.get("reason")
    assert 'assert role() == "other"' in ran.printed


def test_a_rank_that_dies_is_named(ran):
    test = ran.tests["test_dies"]

    assert test["reason"] == "crashed"
    assert test["message"].startswith("rank 1: The test process was killed by SIGKILL")


def test_a_hang_has_the_stack_of_every_rank(ran):
    test = ran.tests["test_hangs"]

    assert test["reason"] == "timed_out"
    assert all(f"Python stacks of rank {rank}" in test["detail"] for rank in range(3))
    assert test["detail"].count("in test_hangs") >= 3


def test_a_line_that_only_one_rank_runs_is_covered(ran):
    line = ran.read("src/pkg/__init__.py").splitlines().index('        return "last"') + 1

    assert line in ran.lines(f"jobs/{JOB}/.coverage.cardrun")["src/pkg/__init__.py"]


def test_no_process_is_left(ran):
    pids = [int(file.name) for file in ran.pids.iterdir()]

    assert len(pids) == 3 * 4
    assert not any(map(is_alive, pids))


def test_servers_and_an_all_reduce_span_two_parts_of_this_host(project, offline_torch):
    with_whole_suite(project).prefix = LOOPBACK_ONLY
    project.nox("cuda_2nodes", **offline_torch)

    assert_whole_suite_passed(project)
