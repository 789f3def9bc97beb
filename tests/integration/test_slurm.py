import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from node_suites import SLEEPER as NODE_SLEEPER
from node_suites import (
    assert_node_was_lost,
    assert_whole_suite_passed,
    node_process,
    on_two_nodes,
    wait_for_sleeper,
    with_whole_suite,
)
from programs import SLEEPER, TINYSERVE, output, program, running
from throwaway import FAILED, UNAVAILABLE, eventually, mock_program

# Slurm sets visibility variables for the first alone.
KINDS = ("gpu", "xpu")
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu,xpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=1000 Gres=gpu:8,xpu:8
NodeName=a NodeHostname={host} NodeAddr=127.0.0.2 Port=7001 CPUs=8 RealMemory=1000 Gres=gpu:8,xpu:8
NodeName=b NodeHostname={host} NodeAddr=127.0.0.3 Port=7002 CPUs=8 RealMemory=1000 Gres=gpu:8,xpu:8
PartitionName=ci Nodes={host} Default=YES State=UP
PartitionName=pair Nodes=a,b State=UP
TaskProlog={folder}/prolog
ReturnToService=2
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Nodes with eight mock cards each, in a network of its own. Yields the way in."""
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().partition(".")[0]
    for name in (f"{kind}{index}" for kind in KINDS for index in range(8)):
        os.mknod(folder / name, 0o20666, os.makedev(1, 3))
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder))
    (folder / "gres.conf").write_text("".join(f"Name={k} File={folder}/{k}[0-7]\n" for k in KINDS))
    # The nodes stand for different hosts, so they must not share their leases.
    mock_program(
        folder, "prolog", f'echo "export CARDRUN_LOCK_DIR={folder}/locks-$SLURMD_NODENAME"'
    )
    (folder / "munge.key").write_bytes(os.urandom(64))
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", f"{folder}/slurm.conf"
        )
        # The daemons see only their own processes, and all of these end with the holder.
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        first = ["sh", "-c", f"touch {folder}/apart; sleep 3600 & wait"]
        spaces = f"/proc/{stack.enter_context(running(folder / 'log', *apart, *first)).pid}/ns"
        eventually((folder / "apart").exists)
        inside = ["nsenter", f"--net={spaces}/net"]
        daemon = [*inside, f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt", "setsid"]
        output(*inside, program("ip"), "link", "set", "lo", "up")
        output(*inside, "ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        for name, *options in (
            ["munged", "-F", "--force", f"--socket={folder}/munge.sock", *munge],
            ["slurmctld", "-D"],
            *[["slurmd", "-D", "-N", node] for node in (host, "a", "b")],
        ):
            stack.enter_context(running(folder / "log", *daemon, program(name), *options))
            eventually((folder / "munge.sock").exists)
        sinfo = [*inside, "sinfo", "--noheader", "--format=%T"]
        eventually(
            lambda: set(subprocess.run(sinfo, capture_output=True).stdout.split()) == {b"idle"}, 60
        )
        stack.callback(lambda: eventually(lambda: not queue(inside)))
        stack.callback(output, *inside, "scancel", "--user=root")
        yield inside


def queue(inside):
    return output(*inside, "squeue", "--noheader", "--format=%j").split()


def on_cluster(project, cluster, warm_up):
    """The cluster reaches no package index, so uv's cache must hold what its jobs install."""
    project.nox(
        warm_up,
        "-k",
        "nothing_at_all",
        code=None,
        CARDRUN_STATE_DIR=project.root.parent / "warm",
        CARDRUN_STORE=project.root.parent / "warm/store",
    )
    project.prefix = [*cluster, "env", "UV_OFFLINE=1"]
    return project


@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_runs_on_the_cards_that_slurm_gives(project, cluster, kind):
    grant = """
        import re, os, subprocess, pytest
        @pytest.mark.cards(4)
        def test_grant(cards):
            job = subprocess.check_output(["scontrol", "-d", "show", "job", os.environ["SLURM_JOB_ID"]])
            assert re.search(rb"IDX:([\\d,-]+)", job)[1] == b"4-7"
            assert cards == [4, 5, 6, 7] and os.environ["XPU_VISIBLE_DEVICES"] == "4,5,6,7"
    """
    settings = (
        TINYSERVE.replace("[4, 8]", "[4]")
        + f"gres = '{kind}:{{cards}}'\n[jobs.xpu_4cards]\nshards = 2"
    )
    project.tinyserve(settings).write({"tests/cases/test_grant.py": grant})
    (project.root / "tests/cases/test_eight_cards.py").unlink()
    on_cluster(project, cluster, "xpu_unit")
    neighbour = [
        "sbatch",
        "--parsable",
        f"--gres={kind}:4",
        "--output=/dev/null",
        "--wrap=sleep 600",
    ]
    number = output(*cluster, *neighbour).strip()
    try:
        project.run("cardrun", "submit", "--backend", "xpu")
    finally:
        output(*cluster, "scancel", number)

    names = ["xpu_unit", "xpu_4cards.1of2", "xpu_4cards.2of2"]
    assert {
        name: each["status"] for name, each in project.summary["jobs"].items()
    } == dict.fromkeys(names, "passed")
    assert project.result("xpu_unit")["cards"] == [4]
    assert project.summary["files"]["src/tinyserve/worker.py"]["percent"] > 80


def test_the_verdict_comes_back_and_the_report_runs_after_any_outcome(project, cluster):
    files = {"tests/test_a.py": "import pkg\ndef test(): assert 0", "src/pkg/__init__.py": "A = 1"}
    files["cases/test_b.py"] = "def test(): pass"
    settings = "unit = ['tests']\ncases = ['cases']\nafter = ['cpu_unit']"
    on_cluster(project.package(settings, files), cluster, "cpu_unit")
    assert "did not pass: cpu_unit." in project.run("cardrun", "submit", code=FAILED).text
    assert project.summary["jobs"]["cpu_unit"]["status"] == "failed"
    assert project.summary["job_counts"] == {"failed": 1, "not run": 1}

    project.write({"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'lost'"})
    said = project.run("cardrun", "submit", code=FAILED).text
    assert "cpu_unit did not run" in said and "did not pass: cpu_build." in said
    assert project.summary["status"] == "error"


def test_nothing_stays_queued_after_ctrl_c_or_a_refusal(project, cluster):
    settings = "cases = ['tests']\nsimulate = 8\nbackends.cuda.cards = [8]\n"
    on_cluster(project.package(settings, {"tests/test_a.py": SLEEPER}), cluster, "cuda_8cards")
    process = project.start("cardrun", "submit")
    eventually(lambda: list(project.root.glob(".cardrun/work/*/running/logs/*/asleep")))
    assert sorted(queue(cluster)) == ["coverage_report", "cuda_8cards"]
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    eventually(lambda: not queue(cluster), 60)

    project.write({"cardrun.toml": settings + "gres = 'gpu:99'"})
    assert "cuda_8cards (" in project.run("cardrun", "submit", code=UNAVAILABLE).text
    eventually(lambda: not queue(cluster), 60)


ON_PAIR = "cluster = 'slurm'\nslurm-options = ['--partition=pair']\n"


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_spans_two_nodes_with_the_cards_of_each(project, cluster, offline_torch, kind):
    """Node a has a neighbour, so the two nodes grant different cards."""
    with_whole_suite(project, backend=f"{ON_PAIR}gres = '{kind}:{{cards}}'").prefix = cluster
    options = ["--partition=pair", "--nodelist=a", f"--gres={kind}:4", "--output=/dev/null"]
    neighbour = output(*cluster, "sbatch", "--parsable", *options, "--wrap=sleep 600").strip()
    try:
        assert "Slurm would run it" in project.run("cardrun", "doctor", **offline_torch).text
        # One starts from a desk, and the other in an allocation.
        command = ["run", "cuda_2nodes"] if kind == "gpu" else ["submit"]
        project.run("cardrun", *command, **offline_torch)
    finally:
        output(*cluster, "scancel", neighbour)

    assert_whole_suite_passed(project)
    a, b = project.result("cuda_2nodes")["nodes"]
    assert (a["address"], b["address"]) == ("127.0.0.2", "127.0.0.3")
    # The job of one node may have two cards of either.
    assert a["cards"] in ([4, 5], [6, 7]) and b["cards"] in ([0, 1], [2, 3])


def test_an_exclusive_node_gives_its_tests_all_processors(project, cluster, offline_torch):
    test = """
        import pytest
        @pytest.mark.nodes(2)
        def test(nodes):
            assert [node.run("echo $SLURM_CPUS_ON_NODE").stdout for node in nodes] == ["8\\n"] * 2
    """
    backend = ON_PAIR.replace("]", ", '--exclusive']")
    on_two_nodes(project, {"test_a": test}, backend=backend).prefix = cluster

    assert "1 passed" in project.nox("cuda_2nodes", **offline_torch).text


def start_on_pair(project, cluster, variables):
    on_two_nodes(project, {"test_a": NODE_SLEEPER}, backend=ON_PAIR).prefix = cluster
    process = project.start("cardrun", "run", "cuda_2nodes", **variables)
    wait_for_sleeper(process, lambda: [project.root / ".cardrun/shards/*node0/work/*/running/logs"])
    return process


def node_programs(project):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(
            word.startswith(f"{project.root}/.cardrun") for word in process.info["cmdline"] or ()
        )
    ]


@pytest.mark.parametrize("loss", ["killed", "down", "cancelled"])
def test_a_lost_node_ends_the_job_with_slurms_reason(project, cluster, offline_torch, loss):
    process = start_on_pair(project, cluster, offline_torch)
    if loss == "killed":
        node_process(1).kill()
    elif loss == "down":
        output(*cluster, "scontrol", "update", "nodename=b", "state=down", "reason=test")
    else:
        output(*cluster, "scancel", "--name=cuda_2nodes")
    try:
        said = process.communicate(timeout=60)[0]
    finally:
        subprocess.run([*cluster, "scontrol", "update", "nodename=b", "state=resume"])

    assert process.returncode == UNAVAILABLE, said
    reasons = {"killed": "b: task 1: Killed", "down": "Node failure on b", "cancelled": "CANCELLED"}
    assert_node_was_lost(project, reasons[loss])
    eventually(lambda: not queue(cluster) and not node_programs(project), 60)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_no_allocation_outlives_cardrun(project, cluster, offline_torch, signum):
    process = start_on_pair(project, cluster, offline_torch)
    process.send_signal(signum)
    process.communicate(timeout=10)

    eventually(lambda: not queue(cluster) and not node_programs(project), 60)


def test_nodes_that_never_come_or_cannot_exist(project, cluster, offline_torch):
    on_two_nodes(project, {"test_a": NODE_SLEEPER}, backend=ON_PAIR).prefix = cluster
    output(*cluster, "scontrol", "update", "nodename=b", "state=drain", "reason=test")
    try:
        project.nox("cuda_2nodes", "--set=lease-timeout=3", code=UNAVAILABLE, **offline_torch)
    finally:
        output(*cluster, "scontrol", "update", "nodename=b", "state=resume")

    assert_node_was_lost(project, "did not all start", "Required node not available")
    eventually(lambda: not queue(cluster), 10)

    project.write({"cardrun.toml": project.read("cardrun.toml") + "node-cards = 9"})
    refusal = "Requested node configuration is not available"
    assert refusal in project.run("cardrun", "doctor", code=UNAVAILABLE, **offline_torch).text
    assert refusal in project.nox("cuda_2nodes", code=UNAVAILABLE, **offline_torch).text
