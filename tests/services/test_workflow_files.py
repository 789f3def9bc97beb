"""The workflow files that are generated for GitHub Actions and Azure Pipelines."""

import shlex
import shutil

import pytest
import yaml

from cardrun.services.detect import detect_run
from throwaway import ROOT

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
    return yaml.safe_load(project.read("ci.yml"))


def test_the_xpu_example_is_short():
    assert len((ROOT / "examples/xpu-github/xpu.yml").read_text().splitlines()) <= 220


def test_a_merge_queues_branch_names_its_target_and_pull_request():
    run = detect_run({"GITHUB_REF": "refs/heads/gh-readonly-queue/rel/1/pr-7-abc"})

    assert run.target == "rel/1"
    assert run.pull_request == "7"


@pytest.mark.slow
@pytest.mark.parametrize("file", GENERATED, ids=lambda path: path.name)
def test_the_committed_workflows_are_fresh(project, file):
    shutil.copytree(ROOT / "examples", project.root / "examples", ignore=lambda *_: [".cardrun"])
    shutil.copytree(ROOT / ".github", project.root / ".github")
    project.commit({name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "noxfile.py")})
    if file.parent.parent.name == "examples":
        project.root /= file.parent.relative_to(ROOT)
    command_in_the_first_line = shlex.split(file.read_text().split("`")[1])

    ran = project.run(*command_in_the_first_line, "--check", code=None)

    assert ran.code == 0, ran.text


@pytest.mark.slow
@pytest.mark.parametrize("service", ["github", "azure"])
def test_one_job_fetches_the_files_of_git_lfs(project, service):
    project.commit({"data/.gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"})

    generate(project, service)

    assert project.read("ci.yml").replace("'", "").count("lfs: true") == 1


@pytest.fixture(scope="module")
def github_jobs(new_project):
    return generate(new_project(), "github", CARDRUN_STORE="s3://of-this-shell")["jobs"]


@pytest.fixture(scope="module")
def azure_jobs(new_project):
    pipeline = generate(new_project(), "azure", f"store = 's3://b'{SETTINGS}")
    return {job["job"]: job for job in pipeline["jobs"]}


@pytest.mark.slow
class TestGitHub:
    def test_only_jobs_with_cards_get_the_label_that_counts_them(self, github_jobs):
        assert github_jobs["xpu_4cards"]["runs-on"] == ["pool", "xpu-4"]
        assert github_jobs["xpu_build"]["runs-on"] == "pool"

    def test_tests_are_sharded_and_builds_and_benchmarks_are_not(self, github_jobs):
        assert github_jobs["xpu_4cards"]["strategy"]["matrix"] == {"shard": [1, 2]}
        assert "strategy" not in github_jobs["xpu_bench"]
        assert "strategy" not in github_jobs["xpu_build"]

    def test_the_report_waits_for_every_test_job(self, github_jobs):
        needs = github_jobs["coverage_report"]["needs"]

        assert needs == ["archive", "xpu_unit", "xpu_4cards", "xpu_bench"]

    def test_the_status_needs_every_job_except_one_that_may_fail(self, github_jobs):
        assert set(github_jobs["status"]["needs"]) == github_jobs.keys() - {"status", "xpu_unit"}

    def test_a_store_in_the_shells_variables_does_not_reach_the_file(self, github_jobs):
        assert "secrets" not in str(github_jobs)

    def test_the_build_of_a_required_job_is_required(self, project):
        only_unit_is_required = "allow-failure = true" + SETTINGS.replace("true", "false")

        jobs = generate(project, "github", only_unit_is_required)["jobs"]

        assert jobs["status"]["needs"] == ["archive", "xpu_build", "xpu_unit", "coverage_report"]

    def test_the_workflows_of_two_backends_have_their_own_names(self, project):
        project.package(f"{SETTINGS}[backends.cuda]")

        project.run("cardrun", "workflow", "github", "--backend", "xpu")
        project.run("cardrun", "workflow", "github", "--backend", "cuda")

        workflow = yaml.safe_load(project.read(".github/workflows/cardrun-xpu.yml"))
        assert workflow["name"] == "cardrun-xpu"
        assert "status-xpu" in workflow["jobs"]

    def test_a_merge_queue_gets_no_path_filter(self, project):
        settings = f"workflow.events = ['merge_group']\nworkflow.paths = ['a']{SETTINGS}"

        workflow = generate(project, "github", settings)

        assert workflow["on"]["merge_group"] == {"branches": ["main"]}


@pytest.mark.slow
class TestAzure:
    def test_labels_become_a_pool_and_its_demands(self, azure_jobs):
        assert azure_jobs["xpu_4cards"]["pool"] == {"name": "pool", "demands": ["xpu-4"]}

    def test_a_test_job_gets_the_wheels_url_from_the_build(self, azure_jobs):
        url = azure_jobs["xpu_unit"]["variables"]["CARDRUN_WHEEL_URL"]

        assert "xpu_build.outputs['nox.wheel_url']" in url

    def test_a_session_sets_its_url_as_an_output_variable(self, project):
        project.package(f"store = 's3://b'{SETTINGS}")

        ran = project.nox("archive", TF_BUILD="True", CARDRUN_STORE="store")

        assert "##vso[task.setvariable variable=archive_url;isOutput=true]file://" in ran.text
