"""The user's own steps, keys, jobs, tags and inputs in each service's workflow."""

import pytest
import yaml

from throwaway import ROOT, USAGE

pytestmark = pytest.mark.slow

BASE = 'unit = ["tests"]\ninstall = "."\n'


@pytest.fixture
def write(project):
    """Return the workflow's data with its jobs by name, or else what was printed."""

    def run(service, settings, code=0, base=BASE):
        project.package(base + settings)
        printed = project.run("cardrun", "workflow", service, "--out", "w.yml", code=code).text
        if code:
            return printed
        *header, data = yaml.safe_load_all(project.read("w.yml"))
        data |= header[0] if header else {}
        jobs = data.get("jobs") or data.get("steps") or data
        if isinstance(jobs, list):
            jobs = {job.get("job") or job["key"]: job for job in jobs}
        return {**data, **jobs, "printed": printed}

    return run


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        ("github", "{'if': 'always()', 'run': 'tidy'}"),
        ("azure", "{'bash': 'tidy', 'condition': 'always()'}"),
        ("gitlab", "'after_script': ['tidy']"),
        ("buildkite", "|| code=$$?\\n(\\ntidy\\n)\\nexit $$code"),
    ],
)
def test_after_steps_also_follow_a_failure(write, service, expected):
    assert expected in str(write(service, 'after-steps = [{ run = "tidy" }]')["cpu_unit"])


@pytest.mark.parametrize(
    ("service", "key", "own"),
    [
        ("github", "if", "skip:cpu_unit"),
        ("azure", "condition", "succeeded()"),
        ("buildkite", "if", "skip:cpu_unit"),
    ],
)
def test_a_condition_among_the_job_keys_is_added_to_cardruns(write, service, key, own):
    job = write(service, f'job-keys.{key} = "mine"\nworkflow.skip-label = "skip"')["cpu_unit"]

    assert "mine" in job[key] and own in job[key]


def test_job_keys_are_merged_from_the_top_down_and_into_the_job(write):
    settings = """
        job-keys = { image = "a", variables = { OWN = "1" } }
        jobs.cpu_unit.job-keys.image = "b"
    """
    workflow = write("gitlab", settings)

    assert (workflow["cpu_build"]["image"], workflow["cpu_unit"]["image"]) == ("a", "b")
    assert workflow["cpu_unit"]["variables"] == {"GIT_DEPTH": "1", "OWN": "1"}


@pytest.mark.parametrize(
    ("service", "waiter", "key"),
    [
        ("github", "status", "needs"),
        ("azure", "status", "dependsOn"),
        ("buildkite", "all_passed", "depends_on"),
    ],
)
def test_status_waits_for_a_job_of_the_projects_own(write, service, waiter, key):
    workflow = write(service, "workflow.jobs.lint.own = 1")

    assert workflow["lint"]["own"] == 1 and "lint" in workflow[waiter][key]


@pytest.mark.parametrize(
    ("service", "on_tags", "on_branches"),
    [
        ("github", "'push': {'tags': ['v*']}", "'push': {'branches': ['main'], 'tags'"),
        ("azure", "'exclude': ['*']}, 'tags': {'include'", "'include': ['main']}, 'tags'"),
        ("gitlab", "$CI_COMMIT_TAG =~", "$CI_COMMIT_BRANCH =~"),
        ("buildkite", "build.tag =~", "build.branch =~ /^(main)$$/) || (build.source"),
    ],
)
def test_a_tag_starts_it_whether_or_not_a_branch_does(write, service, on_tags, on_branches):
    only_tags = str(write(service, 'workflow = { git-tags = ["v*"], events = [] }'))

    assert on_tags in only_tags and on_branches not in only_tags
    assert on_branches in str(write(service, 'workflow.git-tags = ["v*"]'))


@pytest.mark.parametrize(
    ("service", "settings", "message"),
    [
        ("azure", "workflow.callable = true", "no pipeline can call another"),
        ("github", "job-keys.continue-on-error = true", "Use 'allow-failure'"),
        ("gitlab", 'job-keys.if = "x"', "which GitLab's jobs lack"),
        ("gitlab", 'workflow.jobs.late.stage = ".post"', "must be in the stage"),
        ("github", "workflow.jobs.status.own = 1", "a name of cardrun's"),
        ("github", "[backends.nvidia]", "Did you mean 'cuda'?"),
    ],
)
def test_what_cannot_work_is_refused(write, service, settings, message):
    assert message in write(service, settings, code=USAGE)


@pytest.mark.parametrize("install", ["-r ci/a.txt", "--requirement=ci/a.txt"])
def test_a_list_that_install_names_is_written(write, project, install):
    write("github", f'unit = ["tests"]\ninstall = "{install}"', base="")

    assert project.read("ci/a.txt") == f"{ROOT}\n"


def test_another_path_that_the_checkout_lacks_gets_a_warning(write):
    workflow = write("github", 'unit = ["tests"]\ninstall = "./cardrun[s3]"', base="")

    assert "./cardrun, which git lacks" in workflow["printed"]


def test_each_runner_is_printed_and_doubtful_labels_get_a_warning(write):
    settings = """
        cases = ["cases"]
        backends.cuda = { cards = [4], runs-on = ["own", "{cards}Cards"] }
        backends.b200 = { like = "cuda", model = "*B200*" }
    """
    printed = write("github", settings)["printed"]

    assert "cuda_4cards      4      own, 4Cards" in printed
    assert "cuda_unit needs 1 card" in printed and "cuda_build needs no cards" in printed
    assert "different cards (*B200*, nvidia) ask for the same runner: own, 4Cards" in printed


@pytest.mark.parametrize(("service", "key"), [("github", "name"), ("azure", "displayName")])
def test_every_step_has_a_name(write, service, key):
    workflow = write(service, "")

    assert all(key in step for job in ("cpu_unit", "cpu_build") for step in workflow[job]["steps"])


def test_without_a_noxfile_the_jobs_use_cardrun_run(project):
    project.write({"cardrun.toml": BASE}).run("cardrun", "workflow", "github")

    assert "bin/cardrun run cpu_unit" in project.read(".github/workflows/cardrun.yml")


def test_a_list_among_the_job_keys_is_added_to_cardruns(write):
    paths = write("gitlab", 'job-keys.artifacts.paths = ["my.log"]')["cpu_unit"]["artifacts"][
        "paths"
    ]

    assert paths == [".cardrun/in/tests", "my.log"]


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        ("azure", "[{'bash': 'ruff'}]"),
        ("gitlab", "'script': ['ruff']"),
        ("buildkite", "'command': ['ruff']"),
    ],
)
def test_a_step_that_only_runs_a_command_serves_an_own_job_everywhere(write, service, expected):
    assert expected in str(write(service, 'workflow.jobs.lint.steps = [{ run = "ruff" }]')["lint"])


def test_a_job_may_wait_for_status_and_a_skip_by_a_condition_is_noted(write):
    settings = """
        jobs.cpu_unit.job-keys.if = "mine"
        workflow.jobs = { tell.needs = "publish", publish.needs = ["status"] }
    """
    status = write("github", settings)["status"]

    assert status["needs"] == ["archive", "cpu_build", "cpu_unit", "coverage_report"]
    assert "cpu_unit was skipped" in str(status["steps"])


def test_an_s3_store_brings_boto3(write):
    assert "pip install . boto3" in str(write("github", 'store = "s3://bucket/x"')["archive"])


@pytest.mark.parametrize(
    ("service", "after_status", "not_for_pull_requests"),
    [
        ("github", "needs.status.result == 'success'", "!(github.event_name == 'pull_request')"),
        ("azure", "eq(dependencies.status.result, 'Succeeded')", "'Build.Reason'], 'PullRequest')"),
        ("gitlab", "'when': 'on_success'", "merge_request_event\"', 'when': 'never'"),
        (
            "buildkite",
            "'depends_on': ['archive', 'status']",
            "'if': 'build.pull_request.id == null",
        ),
    ],
)
def test_wheels_are_published_after_a_green_run(
    write, service, after_status, not_for_pull_requests
):
    settings = "workflow.publish-wheels = true\n"
    assert "needs a store" in write(service, settings, code=USAGE)

    job = str(write(service, settings + "store = 's3://bucket'")["publish_wheels"])

    assert "cardrun publish-wheels --backend cpu" in job
    assert after_status in job
    assert not_for_pull_requests in job


@pytest.mark.parametrize("service", ["github", "azure", "gitlab", "buildkite"])
def test_every_job_gets_the_default_keys_that_it_lacks(write, service):
    settings = "workflow.job-defaults.image = 'plain'\njobs.cpu_unit.job-keys.image = 'vendor'"

    jobs = write(service, settings)

    status = "status_passed" if service == "gitlab" else "status"
    for name in ("archive", "cpu_build", "coverage_report", status):
        assert jobs[name]["image"] == "plain"
    assert jobs["cpu_unit"]["image"] == "vendor"
