import shlex
import shutil

import pytest
import yaml

from cardrun.services.detect import detect_run
from throwaway import ROOT

pytestmark = pytest.mark.slow


SETTINGS = """
install = "."
unit = ["tests"]
cases = ["cases"]
bench = ["bench"]
shards = 2
[backends.xpu]
cards = [4]
runs-on = ["pool", "xpu-{cards}"]
[jobs.xpu_unit]
allow-failure = true
"""
GENERATED = [ROOT / ".github/workflows/cardrun.yml", *sorted(ROOT.glob("examples/*/*.yml"))]


def generate(project, service, settings=SETTINGS, **env):
    project.package(settings).run("cardrun", "workflow", service, "--out", "ci.yml", **env)
    return yaml.safe_load((project.root / "ci.yml").read_text())


@pytest.mark.parametrize("file", GENERATED, ids=lambda path: path.name)
def test_the_committed_workflows_are_fresh(project, file):
    shutil.copytree(ROOT / "examples", project.root / "examples", ignore=lambda *_: [".cardrun"])
    shutil.copytree(ROOT / ".github", project.root / ".github")
    project.commit({"pyproject.toml": (ROOT / "pyproject.toml").read_bytes()})
    if file.parent.parent.name == "examples":
        project.root /= file.parent.relative_to(ROOT)
    project.run(*shlex.split(file.read_text().split("`")[1]), "--check")


def test_the_xpu_example_is_short():
    assert len((ROOT / "examples/xpu-github/xpu.yml").read_text().splitlines()) <= 150


def test_githubs_jobs_follow_the_graph(project):
    jobs = generate(project, "github", CARDRUN_STORE="s3://of-this-shell")["jobs"]
    assert (
        jobs["xpu_4cards"]["runs-on"] == ["pool", "xpu-4"]
        and jobs["xpu_build"]["runs-on"] == "pool"
    )
    assert jobs["xpu_4cards"]["strategy"]["matrix"] == {"shard": [1, 2]}
    assert "strategy" not in jobs["xpu_bench"] | jobs["xpu_build"]
    assert jobs["coverage_report"]["needs"] == ["archive", "xpu_unit", "xpu_4cards", "xpu_bench"]
    assert set(jobs["status"]["needs"]) == jobs.keys() - {"status", "xpu_unit"}
    assert "secrets" not in str(jobs)


def test_the_build_of_a_required_job_is_required(project):
    jobs = generate(project, "github", f"allow-failure = true{SETTINGS.replace('true', 'false')}")[
        "jobs"
    ]
    assert jobs["status"]["needs"] == ["archive", "xpu_build", "xpu_unit", "coverage_report"]


def test_the_workflows_of_two_backends_keep_apart(project):
    project.package(
        f"workflow.events = ['merge_group']\nworkflow.paths = ['a']{SETTINGS}[backends.cuda]"
    )
    for backend in ("xpu", "cuda"):
        project.run("cardrun", "workflow", "github", "--backend", backend)
    document = yaml.safe_load((project.root / ".github/workflows/cardrun-xpu.yml").read_text())
    assert document["name"] == "cardrun-xpu" and "status-xpu" in document["jobs"]
    assert document["on"]["merge_group"] == {"branches": ["main"]}
    host = detect_run({"GITHUB_REF": "refs/heads/gh-readonly-queue/rel/1/pr-7-abc"})
    assert (host.target, host.pull_request) == ("rel/1", "7")


def test_azure_hands_urls_on_through_a_bucket(project):
    jobs = {j["job"]: j for j in generate(project, "azure", f"store = 's3://b'{SETTINGS}")["jobs"]}
    assert jobs["xpu_4cards"]["pool"] == {"name": "pool", "demands": ["xpu-4"]}
    assert (
        "xpu_build.outputs['nox.wheel_url']" in jobs["xpu_unit"]["variables"]["CARDRUN_WHEEL_URL"]
    )
    said = project.nox("archive", TF_BUILD="True", CARDRUN_STORE="store").text
    assert "##vso[task.setvariable variable=archive_url;isOutput=true]file://" in said


def test_check_finds_a_stale_file_and_no_other_file_is_overwritten(project):
    command = ("cardrun", "workflow", "github")
    assert "is missing" in project.package(SETTINGS).run(*command, "--check", code=1).text
    project.run(*command)
    project.write({"cardrun.toml": SETTINGS.replace("[4]", "[8]")})
    assert "+  xpu_8cards:" in project.run(*command, "--check", code=1).text
    project.write({"own.yml": "name: mine\n"}).run(*command, "--out", "own.yml", code=2)
    assert (project.root / "own.yml").read_text() == "name: mine\n"


@pytest.mark.parametrize(
    ("settings", "service", "said"),
    [
        ("unit = ['t']", "github", "Set 'install'"),
        ("install = 'cardrun[s3]>=1'", "github", "on PyPI is not this project"),
        ("install = '.'", "github", "No job has tests"),
        ("workflow.plain-runs-on = []", "azure", "a list that is not empty"),
        ("workflow.report-steps = [{ at = 10:00:00 }]", "azure", "in quotes"),
        (f"workflow.env.CARDRUN_STORE = '$(store)'{SETTINGS}", "azure", "kind of store"),
        (SETTINGS, "githb", "Did you mean 'github'?"),
        (
            f"workflow.actions = {{ 'actions/chekout' = 'v1' }}{SETTINGS}",
            "github",
            "'actions/checkout'",
        ),
    ],
)
def test_what_cannot_be_generated_is_refused(project, settings, service, said):
    assert said in project.package(settings).run("cardrun", "workflow", service, code=2).text
