"""The files for GitLab and Buildkite, and how cardrun tells their runs."""

import os
import re
import subprocess

import pytest
import yaml

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.commands.workflow import make_layout
from cardrun.config.load import load_settings
from cardrun.services import SERVICES, patterns
from cardrun.services.detect import detect_run
from cardrun.services.yaml_text import as_yaml
from cardrun.source.changes import find_changes
from cardrun.source.git import find_git
from pipelines import EVERY_SETTING
from throwaway import mock_program

PLAIN = 'install = "."\nunit = ["tests"]\n'


@pytest.fixture
def generate_text(project):
    def make(service, settings):
        loaded = load_settings(project.write({"cardrun.toml": settings}).root, {})
        writer = SERVICES[service].workflow
        return as_yaml(writer.document(make_layout(loaded, [], {})), writer.jobs_key)

    return make


@pytest.fixture
def generate(generate_text):
    def last_document(service, settings=EVERY_SETTING):
        return list(yaml.safe_load_all(generate_text(service, settings)))[-1]

    return last_document


def gitlab_needs(job):
    return [need["job"] for need in job.get("needs", [])] + job.get("dependencies", [])


@pytest.mark.parametrize("settings", [PLAIN, EVERY_SETTING], ids=["plain", "every setting"])
@pytest.mark.parametrize("service", ["github", "azure", "gitlab", "buildkite"])
def test_every_dependency_names_an_earlier_job(generate, service, settings):
    document = generate(service, settings.replace("before-steps", "# before-steps"))
    read_needs = {
        "github": lambda: {name: job.get("needs", []) for name, job in document["jobs"].items()},
        "azure": lambda: {job["job"]: job.get("dependsOn", []) for job in document["jobs"]},
        "gitlab": lambda: {name: gitlab_needs(job) for name, job in list(document.items())[3:]},
        "buildkite": lambda: {
            step["key"]: step.get("depends_on", []) for step in document["steps"]
        },
    }

    earlier = set()
    for name, needs in read_needs[service]().items():
        assert set(needs) <= earlier
        assert needs or name.startswith(("archive", "status_", "untested_branch"))
        earlier.add(name)
    assert "coverage_report" in earlier


def test_gitlab_may_miss_only_the_jobs_that_have_rules(generate):
    suite = 'suites.nightly = { cases = ["n"], events = [] }\n'
    document = generate("gitlab", PLAIN + suite + 'jobs.cpu_unit.after = ["cpu_nightly_1card"]')

    needs = {need["job"]: need["optional"] for need in document["cpu_unit"]["needs"]}

    assert needs == {name: "rules" in document[name] for name in needs}
    assert (needs["archive"], needs["cpu_nightly_1card"]) == (False, True)


def test_gitlabs_report_waits_for_the_whole_stage_of_the_tests(generate):
    document = generate("gitlab", PLAIN + "jobs.cpu_unit.shards = 60")

    report = document["coverage_report"]

    assert document["stages"] == ["test", report["stage"], "status"]
    assert (report["when"], "needs" in report) == ("always", False)
    assert report["dependencies"] == ["archive", "cpu_build", "cpu_unit"]


def test_gitlabs_variables_are_quoted_for_ruby(generate_text):
    text = generate_text("gitlab", PLAIN + 'workflow.env = { CARDS = "0,1", CUBLAS = ":4096:8" }')

    assert "  CARDS: '0,1'\n  CUBLAS: ':4096:8'\n" in text


def test_a_merge_request_from_a_forks_main_has_its_changed_lines_on_gitlab(project, generate):
    script = generate("gitlab", PLAIN)["archive"]["script"]
    project.package(PLAIN).commit({"a.py": "A = 1\n"})
    git = find_git(project.root, os.environ)
    base = git.text("rev-parse", "HEAD")
    project.commit({"a.py": "A = 1\nB = 2\n"})
    project.git("remote", "add", "origin", str(project.root))
    env = {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}

    commands = "\n".join(script[:2])
    subprocess.run(["bash", "-ec", commands], cwd=project.root, env=os.environ | env, check=True)

    assert find_changes(git, "main", remote_first=True).lines == {"a.py": [2]}


def test_gitlab_is_told_the_subfolder_of_the_covered_files(project):
    xml = "sub/.cardrun/report/coverage.xml"
    project.package(PLAIN).commit({"sub/cardrun.toml": PLAIN, xml: "<source>.</source>"})
    folder = (project.root / "sub").resolve()
    document = SERVICES["gitlab"].workflow.document(
        make_layout(load_settings(folder, {}), [], os.environ)
    )
    after_nox = document["jobs"]["coverage_report"]["script"][-2]

    subprocess.run(["bash", "-ec", after_nox], cwd=folder, check=True)

    assert project.read(xml) == f"<source>{folder}</source>"


def test_an_external_pull_request_on_gitlab_is_a_pull_request():
    run = detect_run({"CI_COMMIT_BRANCH": "change", "CI_EXTERNAL_PULL_REQUEST_IID": "7"})

    assert (run.branch, run.pull_request) == (None, "7")


@pytest.mark.parametrize(
    ("nox", "step"), [("false", "exit 0"), ("false", "code=0"), ("true", "false")]
)
@pytest.mark.parametrize("service", ["gitlab", "buildkite"])
def test_the_reports_job_fails_if_the_session_or_a_step_does(project, generate, service, nox, step):
    steps = f'workflow.report-steps = [{{ run = ["touch ran", "{step}", "true"] }}]'
    document = generate(service, PLAIN + steps)
    if service == "gitlab":
        script = "\n".join(document["coverage_report"]["script"])
    else:
        (report,) = (step for step in document["steps"] if step["key"] == "coverage_report")
        script = report["command"].replace("$$", "$")
    from_nox_on = script[script.index("code=0") :].replace(".cardrun/ci/bin/cardrun", nox)

    done = subprocess.run(["bash", "-ec", from_nox_on], cwd=project.root, check=False)

    assert (done.returncode, (project.root / "ran").exists()) == (1, True)


@pytest.mark.parametrize("setting", ["branches = ['v[0-9]']", "paths-ignore = ['!docs/conf.py']"])
@pytest.mark.parametrize("service", ["gitlab", "buildkite"])
def test_a_pattern_that_only_github_reads_is_refused(generate, service, setting):
    with pytest.raises(UsageError, match="only the wildcards"):
        generate(service, f"{PLAIN}workflow.{setting}")


def test_a_branch_without_jobs_fails_on_buildkite(generate):
    step = generate("buildkite", PLAIN)["steps"][-1]

    assert step["if"].startswith("(build.pull_request.id != null || ")
    assert "&& !(build.branch =~ /^(main)$$/))" in step["if"]
    assert subprocess.run(["bash", "-ec", step["command"]], check=False).returncode == 1


def test_an_escaped_dollar_sign_is_refused_for_buildkite(generate):
    with pytest.raises(UsageError, match="backslash"):
        generate("buildkite", PLAIN + r"before-steps = [{ run = 'echo \$HOME' }]")


def test_gitlab_cancels_only_a_merge_requests_pipelines(generate):
    workflow = generate("gitlab")["workflow"]

    cancelling = [rule["if"] for rule in workflow["rules"] if "auto_cancel" in rule]

    assert workflow["auto_cancel"] == {"on_new_commit": "none"}
    assert [condition.split('"')[1] for condition in cancelling] == ["merge_request_event"]


@pytest.mark.parametrize(
    ("path", "runs"), [("src/a/b.py", True), ("src/a/b.md", False), ("docs/a.py", False)]
)
def test_gitlabs_path_filter_leaves_ignored_files_out(generate, path, runs):
    regexp = generate("gitlab")["workflow"]["rules"][1]["changes"]["regexp"]

    assert bool(re.search(regexp.replace(r"\z", r"\Z"), path)) == runs


def test_a_label_that_skips_a_build_skips_its_tests_on_buildkite_too(generate):
    steps = {step["key"]: step for step in generate("buildkite")["steps"]}

    assert (
        '!(build.pull_request.labels includes "skip-ci:cuda_build")' in steps["cuda_8cards"]["if"]
    )
    assert steps["cuda_8cards"]["agents"] == {"queue": "gpu-8", "model": "h100"}


def test_buildkite_is_left_no_variable_to_replace_at_the_upload(generate):
    assert "$" not in str(generate("buildkite")).replace("$$", "")


@pytest.mark.parametrize("service", ["gitlab", "buildkite"])
def test_another_services_step_is_refused(generate, service):
    with pytest.raises(UsageError, match="or 'run'"):
        generate(service, PLAIN + 'before-steps = [{ uses = "some/action@v1" }]')


@pytest.mark.parametrize(
    ("branch", "matches"),
    [("release/1.0/a", True), ("v1.x", True), ("v1x", False), ("v1.a/b", False)],
)
def test_branch_patterns_become_a_regular_expression(branch, matches):
    assert bool(re.fullmatch(patterns.any_of(["release/**", "v1.*"]), branch)) == matches


BUILD = {"BUILDKITE": "true", "BUILDKITE_BUILD_ID": "b1", "BUILDKITE_PULL_REQUEST": "false"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"BRANCH": "main", "PULL_REQUEST_BASE_BRANCH": ""}, ("main", None, None)),
        (
            {"BRANCH": "main", "PULL_REQUEST": "7", "PULL_REQUEST_BASE_BRANCH": "develop"},
            (None, "7", "develop"),
        ),
        ({"BRANCH": "v1", "TAG": "v1"}, (None, None, None)),
        (
            {"BRANCH": "gh-readonly-queue/main/pr-7-a"},
            ("gh-readonly-queue/main/pr-7-a", "7", "main"),
        ),
    ],
    ids=["a push", "a fork's main", "a tag", "the merge queue"],
)
def test_a_buildkite_run_is_told_by_its_variables(variables, expected):
    run = detect_run(BUILD | {f"BUILDKITE_{name}": value for name, value in variables.items()})

    assert (run.service.name, run.id) == ("buildkite", "b1")
    assert (run.branch, run.pull_request, run.target) == expected


@pytest.mark.parametrize(
    "variable",
    [
        "GITHUB_RUN_ATTEMPT=2",
        "SYSTEM_JOBATTEMPT=2",
        "CI_JOB_RETRY_COUNT=1",
        "BUILDKITE_RETRY_COUNT=1",
    ],
)
def test_each_services_second_attempt_is_the_second(variable):
    assert detect_run(dict([variable.split("=")])).attempt == 2


def test_a_tests_output_opens_no_group_on_buildkite(capsys):
    console = Console(SERVICES["buildkite"].dialect, in_ci=True)

    console.show_log("test_a", "--- expected\n+++ actual\n----- stdout -----")

    lines = capsys.readouterr().out.splitlines()
    assert lines == [
        "--- test_a",
        "- -- expected",
        "+ ++ actual",
        "----- stdout -----",
        "+++ cardrun",
    ]


def test_each_gitlab_section_ends_under_its_own_name(capsys):
    console = Console(SERVICES["gitlab"].dialect, in_ci=True)

    for title in ("one", "two"):
        console.show_log(title, "\x1b[0Ksection_end:1:step1\r")

    commands = re.findall(r"section_(\w+):\d+:(\w+)\S*\r", capsys.readouterr().out)
    assert commands == [("start", "step1"), ("end", "step1"), ("start", "step2"), ("end", "step2")]


def test_buildkite_filters_paths_only_in_pull_requests(generate):
    steps = generate("buildkite", PLAIN + '\nworkflow.paths-ignore = ["docs/**"]')["steps"]
    tests = [step for step in steps if "nox -s" in step["command"]]
    filtered = {step["key"] for step in tests if "if_changed" in step}

    assert len(filtered) == len(tests) / 2
    for step in tests:
        is_filtered = step["key"] in filtered
        assert step["if"].startswith(
            f"build.pull_request.id {'!=' if is_filtered else '=='} null && "
        )
        assert all((name in filtered) == is_filtered for name in step.get("depends_on", ()))


@pytest.mark.parametrize(("draft", "code"), [("true", 1), ("", 0)])
def test_a_draft_fails_on_buildkite(generate, tmp_path, draft, code):
    steps = generate("buildkite", PLAIN + "\nworkflow.skip-drafts = true")["steps"]
    (command,) = (step["command"].replace("$$", "$") for step in steps if step["key"] == "status")
    path = mock_program(tmp_path / "bin", "buildkite-agent", "true")

    env = {"PATH": path, "BUILDKITE_PULL_REQUEST_DRAFT": draft}
    assert subprocess.run(["bash", "-ec", command], env=env, check=False).returncode == code


def test_a_draft_has_no_check_named_status_on_github(generate):
    status = generate("github", PLAIN + "\nworkflow.skip-drafts = true")["jobs"]["status"]

    assert status["name"].startswith("${{ github.event.pull_request.draft && 'draft' || ")


def test_a_variable_keeps_its_case_on_azure(generate):
    document = generate("azure", PLAIN + '\nworkflow.env = { http_proxy = "p", UPPER = "u" }')
    steps = [step for step in document["jobs"][0]["steps"] if "bash" in step]

    assert document["variables"]["http_proxy"] == "p"
    assert [step["env"] for step in steps] == [{"http_proxy": "$(http_proxy)"}] * 2


def holds_on_buildkite(condition, **build):
    """Evaluate a condition. An argument such as pull_request__id stands for a field of `build`."""
    python = re.sub(
        r"build\.([\w.]+)", lambda m: repr(build.get(m[1].replace(".", "__"))), condition
    )
    python = re.sub(r"('[^']*'|None) =~ /(.*?)\$/", r"re.match(r'\2$', \1 or '')", python)
    for theirs, ours in {"&&": "and", "||": "or", "!(": "not (", "null": "None"}.items():
        python = python.replace(theirs, ours)
    return bool(eval(python))


@pytest.mark.parametrize(
    ("target", "events", "is_tested"),
    [
        ("main", "['pull_request', 'push']", True),
        ("main", "['merge_group']", True),
        ("main", "['push']", False),
        ("other", "['pull_request', 'push']", False),
    ],
)
def test_a_merge_queues_build_on_buildkite_is_tested_or_fails(generate, target, events, is_tested):
    steps = generate("buildkite", f"{PLAIN}workflow.events = {events}")["steps"]
    build = {"source": "webhook", "branch": f"gh-readonly-queue/{target}/pr-1-a"}

    started = {
        step["key"]
        for step in steps
        if holds_on_buildkite(step["if"], **build, merge_queue__base_branch=target)
    }

    assert started >= {"cpu_unit", "status"} if is_tested else started == {"untested_branch"}
    assert ("untested_branch" in started) != is_tested
