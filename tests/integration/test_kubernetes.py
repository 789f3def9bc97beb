"""Jobs that span the pods of a real Kubernetes cluster, with simulated cards."""

import json
import os
import signal
import sys
from importlib.metadata import requires

import psutil
import pytest
import yaml

from frameworks import python_with, without_index
from kubernetes_cluster import GATEWAY, IMAGE, kubernetes
from node_suites import (
    SERVERS,
    SLEEPER,
    assert_node_was_lost,
    assert_only_node_1s_line_is_covered,
    assert_whole_suite_passed,
    node_process,
    on_two_nodes,
    wait_for_sleeper,
    with_whole_suite,
)
from programs import output
from throwaway import ROOT, UNAVAILABLE, eventually

OFFLINE = "pass-env = ['PIP_*', 'UV_OFFLINE', 'UV_FIND_LINKS']"
ON_PODS = "cluster = 'kubernetes'\n[kubernetes]\npod = 'pod.yaml'\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("k8s")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """A pod installs what cardrun needs, and reaches no index."""
    needed = [line.partition("; extra")[0] for line in requires("cardrun")]
    return without_index(python_with("torch"), tmp_path_factory.mktemp("packages"), *needed)


@pytest.fixture
def on_pods(project, cluster, variables):
    """Give the project a pod. With `has_cardrun`, its Python starts quickly."""

    def prepare(*, image=IMAGE, has_cardrun=True, mounts_store=True, init=None):
        python = sys.executable if has_cardrun else variables["CARDRUN_PYTHON"]
        folders = {
            "/usr",
            "/etc/alternatives",
            sys.base_prefix,
            sys.prefix,
            ROOT,
            variables["PIP_FIND_LINKS"],
            variables["CARDRUN_PYTHON"].parents[1],
        }
        mounts = [
            {"mountPath": str(folder), "readOnly": True} for folder in sorted(map(str, folders))
        ]
        if mounts_store:
            (project.root / ".cardrun/store").mkdir(parents=True, exist_ok=True)
            mounts.append({"mountPath": f"{project.root}/.cardrun/store"})

        env = {
            "PATH": f"{os.path.dirname(python)}:/usr/bin",
            "GLOO_SOCKET_IFNAME": "eth0",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        container = {
            "image": image,
            "imagePullPolicy": "Never",
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "volumeMounts": [mount | {"name": f"m{number}"} for number, mount in enumerate(mounts)],
        }
        volumes = [
            {"name": f"m{number}", "hostPath": {"path": mount["mountPath"]}}
            for number, mount in enumerate(mounts)
        ]
        spec = {"containers": [container], "volumes": volumes, "dnsPolicy": "Default"}
        if init:
            spec["initContainers"] = [{"name": "models", "imagePullPolicy": "Never", **init}]
        project.write(
            {"pod.yaml": yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "spec": spec})}
        )
        project.prefix = [
            *cluster.inside,
            *[f"{name}={value}" for name, value in variables.items()],
        ]
        return project

    yield prepare
    # However a test has ended its job, nothing of that may stay.
    eventually(lambda: not cluster.items("jobs,pods,secrets"), 90)
    cluster.set_cards(8)


def with_tests(project, tests, top=""):
    return on_two_nodes(project, tests, top=f"{OFFLINE}\n{top}", backend=ON_PODS)


def start_sleeper(project, cluster):
    """Return cardrun's process once the test sleeps, and the pods' names."""
    process = with_tests(project, {"test_a": SLEEPER}).start("cardrun", "run", "cuda_2nodes")

    def logs():
        pods = [
            cluster.folder / "kubelet/pods" / pod["metadata"]["uid"]
            for pod in cluster.items("pods")
        ]
        return [pod / "volumes/*/*/state/work/*/running/logs" for pod in pods]

    wait_for_sleeper(process, logs)
    return process, sorted(pod["metadata"]["name"] for pod in cluster.items("pods"))


def test_the_suite_spans_two_pods_whose_image_lacks_cardrun(on_pods):
    project = with_whole_suite(on_pods(has_cardrun=False), top=OFFLINE, backend=ON_PODS)

    assert "Kubernetes would run it in 2 pods" in project.run("cardrun", "doctor").text
    project.run("nox", "-t", "cuda")

    assert_whole_suite_passed(project)
    assert project.summary["complete"]
    first, second = project.result("cuda_2nodes")["nodes"]
    assert first["host"] == "machine" and first["address"] != second["address"]


def test_pods_that_share_only_a_bucket_and_get_its_keys_in_secret(on_pods, cluster, tmp_path):
    keys = [{"accessKey": "testkey", "secretKey": "testsecret"}]
    identity = {"name": "ci", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    cluster.start(
        "weed",
        "server",
        f"-dir={tmp_path}",
        f"-ip={GATEWAY}",
        f"-ip.bind={GATEWAY}",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-s3",
        f"-s3.config={tmp_path}/s3.json",
    )
    endpoint = f"http://{GATEWAY}:8333"
    make_bucket = f"""
import boto3, contextlib, time
client = boto3.client("s3", endpoint_url="{endpoint}")
for _ in range(60):
    with contextlib.suppress(Exception):
        client.create_bucket(Bucket="tests")
    with contextlib.suppress(Exception):
        client.put_object(Bucket="tests", Key="up")
        break
    time.sleep(1)
"""
    output(*cluster.inside, f"no_proxy={GATEWAY}", sys.executable, "-c", make_bucket)

    top = f"store = 's3://tests/x'\nstore-endpoint = '{endpoint}'"
    project = with_tests(on_pods(mounts_store=False), {"test_a": SERVERS}, top)
    project.commit()
    process = project.start("cardrun", "run", "cuda_2nodes", no_proxy=GATEWAY)
    eventually(lambda: cluster.items("pods") or process.poll() is not None)
    shown = json.dumps(cluster.items("jobs,pods"))
    shown += str([each.info for each in psutil.process_iter(["cmdline"])])
    said = process.communicate(timeout=200)[0]

    assert process.returncode == 0, said
    assert_only_node_1s_line_is_covered(project)
    assert "AWS_SECRET_ACCESS_KEY" in shown and "testsecret" not in shown


def test_an_evicted_pod_ends_the_job_with_the_clusters_reason(on_pods, cluster):
    process, pods = start_sleeper(project := on_pods(), cluster)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[1]}}
    path = f"/api/v1/namespaces/default/pods/{pods[1]}/eviction"
    cluster.kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))
    said = process.communicate(timeout=60)[0]

    assert process.returncode == UNAVAILABLE, said
    result = assert_node_was_lost(project, "Node 1 (on machine) was lost: EvictionByEvictionAPI")
    assert result["tests"]["passed"] == 1
    assert list(project.root.glob(".cardrun/jobs/cuda_2nodes/logs/*/node-1/asleep.log"))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_pod_that_dies_is_named(on_pods, cluster, rank):
    process, _ = start_sleeper(project := on_pods(), cluster)
    node_process(rank).kill()
    said = process.communicate(timeout=60)[0]

    assert process.returncode == UNAVAILABLE, said
    assert_node_was_lost(project, f"Node {rank} (on machine) was lost: Error, with exit code 137")


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_no_pod_outlives_cardrun(on_pods, cluster, signum):
    process, _ = start_sleeper(on_pods(), cluster)
    (job,) = cluster.items("jobs")
    process.send_signal(signum)
    process.communicate(timeout=15)

    # These end the Job if cardrun's whole machine is lost.
    assert job["spec"]["activeDeadlineSeconds"] == 7200 and job["spec"]["ttlSecondsAfterFinished"]
    eventually(lambda: not cluster.items("jobs,pods,secrets"), 60)


def test_a_pod_whose_peer_finds_no_room_gives_its_cards_back(on_pods, cluster):
    cluster.set_cards(3)
    project = with_tests(on_pods(), {"test_a": SLEEPER}, "lease-timeout = 15")

    assert "room for 1" in project.run("cardrun", "doctor", code=UNAVAILABLE).text
    project.nox("cuda_2nodes", code=UNAVAILABLE)
    assert_node_was_lost(project, "did not all start", "Insufficient nvidia.com/gpu")


def test_pods_that_cannot_start_say_why(on_pods):
    project = with_tests(on_pods(image="localhost/lost:1"), {"test_a": SLEEPER})
    project.nox("cuda_2nodes", "--set=lease-timeout=15", code=UNAVAILABLE)
    assert_node_was_lost(project, "ErrImageNeverPull")

    on_pods(init={"image": IMAGE, "command": ["/busybox", "false"]})
    project.nox("cuda_2nodes", code=UNAVAILABLE)
    assert_node_was_lost(project, "its init container models ended with exit code 1")

    on_pods(mounts_store=False)
    assert "do not mount the store" in project.run("cardrun", "doctor", code=UNAVAILABLE).text
    project.nox("cuda_2nodes", code=UNAVAILABLE)
    assert_node_was_lost(project, "This node does not see")
