"""What cardrun asks a cluster for. The integration tests have real ones."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.clusters.pods import job_object, pod_variables
from cardrun.clusters.slurm import resource_options
from cardrun.config.load import load_settings
from cardrun.model.jobs import find_test_job, select_pipelines
from cardrun.model.sessions import sessions_of

SETTINGS = """
cases = ["tests"]
image = "engine:1"
pass-env = ["HF_*"]
kubernetes.pod = "pod.yaml"
[backends.cuda]
cards = [1, 4]
nodes = [2]
runs-on = ["gpu", "cards-{cards}"]
"""
POD = """\
metadata: {name: mine, labels: {queue: ci}}
spec:
  tolerations:
  containers:
    - image: own:2
      env: [{name: HF_HOME, value: /models}]
      resources: {limits: {rdma/hca: 1}}
    - {name: sidecar, image: other}
"""


@pytest.fixture
def job_for(project):
    def make(pod, **variables):
        project.write({"cardrun.toml": SETTINGS + "cluster = 'kubernetes'", "pod.yaml": pod})
        settings = load_settings(project.root, {})
        _, job = find_test_job(settings, "cuda_2nodes")
        return job_object("a", job, settings, pod_variables(job, settings, variables))

    return make


def test_the_users_pod_is_kept_and_gets_its_cards_and_variables(job_for):
    job = job_for(POD, HF_TOKEN="hush", HF_HOME="/desk", GITHUB_TOKEN="other")

    tests, sidecar = job["spec"]["template"]["spec"]["containers"]
    env = {entry["name"]: entry.get("value") for entry in tests["env"]}
    assert (tests["image"], sidecar) == ("own:2", {"name": "sidecar", "image": "other"})
    assert tests["resources"]["limits"] == {"rdma/hca": 1, "nvidia.com/gpu": 4}
    assert (env["HF_HOME"], env["HF_TOKEN"], "GITHUB_TOKEN" in env) == ("/models", None, False)
    assert job["metadata"]["labels"]["queue"] == "ci"
    assert "hush" not in str(job)


@pytest.mark.parametrize(
    "saved",
    [
        POD.replace("\n", "\r\n").encode(),
        POD.encode("utf-8-sig"),
        f"---\napiVersion: v1\nkind: Pod\n{POD}---\n",
    ],
)
def test_a_pod_as_people_save_it_gives_the_same_job(job_for, saved):
    assert job_for(saved) == job_for(POD)


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        ("kind: Job", "must describe a Pod"),
        ("metadata: {labels: [a]}", "metadata.labels"),
        (f"{POD}---\n{POD}", "has 2 documents"),
        ("containers: []", "unknown field `containers`"),
        ("spec: {containers: {image: a}}", "spec.containers"),
        ("spec:\n\tcontainers: []", "line 2"),
    ],
)
def test_a_file_that_is_no_pod_is_refused_with_the_cause(job_for, pod, words):
    with pytest.raises(UsageError, match=words):
        job_for(pod)


@pytest.mark.parametrize(
    ("cluster", "labels", "options"),
    [
        ("", ["gpu", "cards-8"], ["--nodes=1", "--gres=gpu:8"]),
        ("cluster = 'kubernetes'", ["gpu"], ["--nodes=1"]),
        (
            "cluster = 'slurm'",
            ["gpu"],
            ["--nodes=2", "--ntasks=2", "--ntasks-per-node=1", "--gres=gpu:4"],
        ),
    ],
)
def test_only_the_place_of_the_nodes_is_asked_for_their_cards(project, cluster, labels, options):
    settings = load_settings(project.write({"cardrun.toml": SETTINGS + cluster}).root, {})
    sessions = sessions_of(settings, select_pipelines(settings, []), ["ordinary"])

    (session,) = (each for each in sessions if each.name == "cuda_2nodes")

    assert list(session.runs_on) == labels
    assert resource_options(session, []) == ["--time=120", *options]
