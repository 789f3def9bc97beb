"""Generated workflows against the rules of the services, and of the shell that they start."""

import subprocess

import pytest
import yaml

from cardrun.base.errors import UsageError
from cardrun.commands.workflow import make_layout
from cardrun.config.load import load_settings
from cardrun.services import azure, github
from cardrun.services.detect import undefined_variables
from cardrun.services.pip_words import for_shell
from cardrun.services.yaml_text import as_yaml

SETTINGS = "install = '.'\nunit = ['tests']\n"
BUCKET = "store = 's3://bucket'\n"
ROLE = "workflow.aws-role = 'arn:aws:iam::1:role/ci'\n"
SKIPS = "workflow = { skip-label = 'skip', skip-drafts = true }\nbackends = { xpu = {}, cuda = {} }"


@pytest.fixture
def generate(project):
    def make(text, service=github):
        settings = load_settings(project.write({"cardrun.toml": SETTINGS + text}).root, {})
        return yaml.safe_load(as_yaml(service.document(make_layout(settings, [], {}))))

    return make


def bash(script, cwd, shell="/bin/bash", **env):
    argv = [shell, "-e", "-c", script]
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def steps_using(job, action):
    return [step for step in job["steps"] if action in step.get("uses", "")]


@pytest.mark.parametrize("text", ["1e-3", "089", "0o17", "+.5", "1E5", "1.e3", "0x1F", "-.inf"])
def test_text_that_looks_like_a_number_is_quoted(text):
    assert f"A: '{text}'" in as_yaml({"env": {"A": text}, "jobs": {}})


@pytest.mark.parametrize(
    ("install", "arguments"),
    [
        ("./x boto3>=1.36,<2 nox>2025", ["./x", "boto3>=1.36,<2", "nox>2025"]),
        ("'./a b[s3]' \"boto3>=1\" nox\\<3", ["./a b[s3]", "boto3>=1", "nox<3"]),
        ('$V/x "${V}/y" boto3>=$V a<"$V"', ["7/x", "7/y", "boto3>=7", "a<7"]),
        ("git+https://h/r#egg=c&subdirectory=ci", ["git+https://h/r#egg=c&subdirectory=ci"]),
        ("git+https://$V@h/r#egg=c&subdirectory=ci", ["git+https://7@h/r#egg=c&subdirectory=ci"]),
        ("*.whl ~/x $(echo a 2>&1)", ["c.whl", "/home/x", "a"]),
        ("./x 2>/dev/null 2>&1 && echo next", ["./x", "next"]),
        ('./x 2>"$V" 2>>$V', ["./x"]),
    ],
)
def test_pip_gets_the_arguments_that_install_names(tmp_path, install, arguments):
    (tmp_path / "c.whl").touch()

    printed = bash(f"printf '%s\\n' {for_shell(install)}", tmp_path, V="7", HOME="/home")

    assert printed == arguments


def test_githubs_expressions_in_install_stay_as_they_are():
    install = "git+https://h/r@${{ github.run_attempt>1 && 'a' || 'b' }}"

    assert for_shell(install) == install


def test_only_a_pull_requests_runs_share_a_concurrency_group(generate):
    group = generate("")["concurrency"]["group"]

    assert group.endswith("github.event.pull_request.number || github.run_id }}")


def test_a_role_replaces_the_keys_for_as_long_as_the_job_may_run(generate):
    jobs = generate(f"{BUCKET}{ROLE}store-region = 'eu-west-1'\njob-minutes = 90")["jobs"]

    login, nox, _ = jobs["cpu_unit"]["steps"][-3:]
    assert login["with"] == {
        "role-to-assume": "arn:aws:iam::1:role/ci",
        "aws-region": "eu-west-1",
        "role-duration-seconds": 5400,
    }
    assert " cpu_unit" in nox["run"]
    assert "secrets." not in str(jobs)
    assert jobs["cpu_unit"]["permissions"] == {"contents": "read", "id-token": "write"}
    assert "permissions" not in jobs["status"]


@pytest.mark.parametrize(("text", "remedy"), [(ROLE, "'store'"), (BUCKET + ROLE, "store-region")])
def test_a_role_needs_a_bucket_and_its_region(generate, text, remedy):
    with pytest.raises(UsageError, match=remedy):
        generate(text)


def test_every_artifact_is_kept_for_the_chosen_days(generate):
    jobs = generate("workflow.artifact-days = 3")["jobs"].values()

    uploads = [step for job in jobs for step in steps_using(job, "upload")]
    assert [step["with"]["retention-days"] for step in uploads] == [3] * 5


def test_version_3_of_the_artifact_actions_gets_only_inputs_that_it_knows(generate):
    jobs = generate("shards = 2\nworkflow.actions = { 'actions/upload-artifact' = 'v3' }")["jobs"]

    downloads = steps_using(jobs["coverage_report"], "download-artifact@v3")
    assert [step["with"] for step in downloads] == [
        {"name": "archive", "path": ".cardrun/in/archive"},
        {"name": "tests-cpu_unit-1", "path": ".cardrun/in/tests/tests-cpu_unit-1"},
        {"name": "tests-cpu_unit-2", "path": ".cardrun/in/tests/tests-cpu_unit-2"},
        {"name": "tests-cpu_build", "path": ".cardrun/in/tests/tests-cpu_build"},
    ]
    assert downloads[1]["continue-on-error"] == "${{ needs.cpu_unit.result != 'success' }}"
    assert "overwrite" not in str(jobs)


@pytest.mark.parametrize(
    ("labels", "warnings"),
    [
        ("", []),
        ("no-skip,skip:other", []),
        ("bug,Skip", ["skip skipped every job"]),
        ("skip:xpu_unit", ["skip:xpu_unit skipped xpu_unit"]),
        ("skip:cuda_build,bug", ["skip:cuda_build skipped cuda_build, cuda_unit"]),
    ],
)
def test_status_names_the_jobs_that_labels_skip(generate, tmp_path, labels, warnings):
    _, step, _ = generate(SKIPS)["jobs"]["status"]["steps"]

    printed = bash(step["run"], tmp_path, shell="/bin/sh", WORDS=labels)

    assert printed == [f"::warning::The label {warning}." for warning in warnings]


def test_status_says_that_a_draft_skips_every_job(generate):
    step = generate(SKIPS)["jobs"]["status"]["steps"][0]

    assert step["if"] == "github.event.pull_request.draft"
    assert "draft, which skipped every job" in step["run"]


@pytest.mark.parametrize(("value", "jobs"), [("$(skip)", []), ("a xpu_unit", ["xpu_unit"])])
def test_azures_status_names_the_jobs_that_the_variable_skips(generate, tmp_path, value, jobs):
    _, step, _ = generate(SKIPS, azure)["jobs"][-1]["steps"]

    printed = bash(step["bash"], tmp_path, WORDS=value)

    assert printed == [
        f"##vso[task.logissue type=warning]The variable skip skipped {job}." for job in jobs
    ]


def test_only_azure_leaves_an_undefined_variable_as_its_reference():
    environ = {"TOKEN": "$(TOKEN)", "OTHER": "$(date)"}

    assert undefined_variables(environ | {"TF_BUILD": "True"}) == ["TOKEN"]
    assert undefined_variables(environ | {"GITHUB_ACTIONS": "true"}) == []


@pytest.mark.slow
def test_a_missing_secret_on_azure_counts_as_not_set(project):
    env = {"TF_BUILD": "True", "CARDRUN_SIMULATE": "$(CARDRUN_SIMULATE)"}

    ran = project.package(SETTINGS).run("cardrun", "config", **env)

    assert "does not define CARDRUN_SIMULATE" in ran.text
