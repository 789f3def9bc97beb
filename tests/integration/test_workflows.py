import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from manual import blocks, follow_tutorial
from programs import TINYSERVE, beside_python, output, program
from throwaway import PYPROJECT, ROOT, Project, mock_program

# The real action refuses a whole artifact for one such path. Here a missing folder fails too.
UPLOAD = r"""
    test -d "$FOLDER"
    refused=$(cd "$FOLDER" && find -L . -type f -path $'*[":<>|*?\r\n]*')
    if [ -n "$refused" ]; then echo "Not a valid path: $refused"; exit 1; fi
    rm -rf "$ARTIFACTS/$NAME"; cp -rL "$FOLDER" "$ARTIFACTS/$NAME"
"""
# act cannot fetch actions here. These keep each artifact as a folder, as the real ones see it.
MOCK_ACTIONS = {
    "actions/upload-artifact@v6": UPLOAD,
    "actions/download-artifact@v7": 'mkdir -p "$FOLDER"; cp -r "$ARTIFACTS"/${PATTERN:-$NAME/.} "$FOLDER"',
}
AWKWARD_LOGS = r"""
    import gzip, os, pathlib, coverage

    def test_leaves_awkward_logs():
        logs = pathlib.Path(os.environ["CARDRUN_LOGS"])
        (logs / "test[a|b]::c").mkdir()
        (logs / "test[a|b]::c" / '12:00 <"*?">\n.log').write_text("kept")
        (logs / "trace.json.gz").write_bytes(gzip.compress(os.urandom(9999))[:5000])
        data = coverage.CoverageData(logs / ".coverage")
        data.add_lines({"/elsewhere/other.py": [1]})
        data.write()
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def lint(project, file):
    output(program("actionlint"), file, cwd=project.root)
    # Action versions are settings, so a project pins them by hash if it wants to.
    policy = "rules:\n  unpinned-uses:\n    config:\n      policies:\n        '*': ref-pin\n"
    (config := project.root.parent / "zizmor.yml").write_text(policy)
    output(beside_python("zizmor"), "--offline", "--config", config, file, cwd=project.root)


def act(project, labels=(), event="pull_request", inputs=None, action="opened"):
    """Run the workflow for an event. Return each job's result, the artifacts' folder and the log."""
    project.run("cardrun", "workflow", "github")
    lint(project, ".github/workflows/cardrun.yml")
    project.commit()
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("switch", "--quiet", "--create", "change")
    kernel = project.root / "src/tinyserve/kernel.py"
    project.commit({kernel: kernel.read_text() + "CHANGED = 1\n"})
    return run_act(project, labels, event, inputs, action)


def run_act(project, labels=(), event="pull_request", inputs=None, action="opened", options=()):
    own = Project(project.root.parent / "act")
    pull = {
        "base": {"ref": "main"},
        "head": {"ref": "change"},
        "labels": [{"name": each} for each in labels],
    }
    payload = {}
    if event == "pull_request":
        payload = {"number": 7, "action": action, "pull_request": pull}
    if inputs:
        payload["inputs"] = inputs
    own.write({"event.json": json.dumps(payload), "artifacts/.keep": ""})
    argv = [program("act"), event, "--json", "--eventpath", own.root / "event.json", *options]
    argv += [
        "-P",
        "ubuntu-latest=-self-hosted",
        "--no-cache-server",
        "--container-daemon-socket",
        "-",
    ]
    argv += ["--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"]
    argv += ["--action-cache-path", own.root / "cache", "--action-offline-mode"]
    argv += [
        "--env",
        f"ARTIFACTS={own.root}/artifacts",
        "-s",
        "AWS_ACCESS_KEY_ID",
        "-s",
        "AWS_SECRET_ACCESS_KEY",
    ]
    for number, (name, script) in enumerate(MOCK_ACTIONS.items()):
        env = {
            "NAME": "${{ inputs.name }}",
            "FOLDER": "${{ inputs.path }}",
            "PATTERN": "${{ inputs.pattern }}",
        }
        declared = {key: {"default": ""} for key in ("name", "path", "pattern")}
        runs = {"using": "composite", "steps": [{"run": script, "shell": "bash", "env": env}]}
        own.write(
            {f"{number}/action.yml": json.dumps({"name": name, "inputs": declared, "runs": runs})}
        )
        argv += ["--local-repository", f"{name}={own.root}/{number}"]
    env = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "XDG_CONFIG_HOME": str(own.root)}
    done = subprocess.run(
        argv, cwd=project.root, env=env, capture_output=True, text=True, timeout=900
    )
    events = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    log = "\n".join(f"{each.get('job')}: {each['msg'].rstrip()}" for each in events)
    print(done.stderr, log, sep="\n")
    results = {each["jobID"]: each["jobResult"] for each in events if "jobResult" in each}
    return results, own.root / "artifacts", log


def test_a_green_run_through_the_services_artifacts(project, no_install):
    settings = f"{no_install}workflow.skip-label = 'skip-ci'\n{TINYSERVE}"
    project.tinyserve(settings + "[jobs.xpu_4cards]\nshards = 2\n[coverage]\ndiff-fail-under = 100")
    project.write({"tests/unit/test_awkward.py": AWKWARD_LOGS})
    results, artifacts, log = act(project, labels=["skip-ci:xpu_8cards"])

    ran = ("archive", "xpu_build", "xpu_unit", "xpu_4cards", "coverage_report", "status")
    assert {job for job, result in results.items() if result == "success"} == set(ran)
    summary = json.loads((artifacts / "coverage_report/summary.json").read_text())
    assert {each["name"]: each["status"] for each in summary["inputs"]} == {
        **dict.fromkeys(["xpu_unit", "xpu_4cards.1of2", "xpu_4cards.2of2"], "ok"),
        "xpu_8cards": "absent",
    }
    assert (summary["diff"]["statements"], summary["diff"]["percent"]) == (1, 100)
    assert "The label skip-ci:xpu_8cards skipped xpu_8cards." in log
    (awkward,) = artifacts.glob("tests-xpu_unit/logs/*/test*/*.log")
    assert awkward.read_text() == "kept"


AFTER = """
simulate = 1
unit = ["tests/unit"]
cases = ["tests/red"]
after = ["xpu_unit"]
workflow.skip-label = "skip-ci"
backends.xpu.cards = [1]
"""
RED = {"tests/unit/test_red.py": "def test(): assert 0", "tests/red/test_a.py": "def test(): pass"}


def test_a_job_does_not_start_after_a_red_one(project, no_install):
    project.tinyserve(no_install + AFTER).write(RED)

    results, artifacts, _ = act(project)

    assert (results["xpu_unit"], results["status"]) == ("failure", "failure")
    assert results.get("xpu_1card", "skipped") == "skipped"
    summary = json.loads((artifacts / "coverage_report/summary.json").read_text())
    assert summary["job_counts"] == {"failed": 1, "not run": 1}


def test_the_report_gives_the_cause_of_a_failed_build(project, no_install):
    project.tinyserve(f"{no_install}build = 'expr 6 - 48; exit 1'\n{AFTER}").write(RED)
    results, artifacts, _ = act(project)

    text = (artifacts / "coverage_report/summary.md").read_text()
    assert (results["xpu_build"], results["status"]) == ("failure", "failure")
    assert "-42" in text.partition("Why xpu_build did not pass")[2]


def test_a_job_starts_after_one_that_a_label_skips(project, no_install):
    project.tinyserve(no_install + AFTER).write(RED)

    results, _, _ = act(project, labels=["skip-ci:xpu_unit"])

    assert results["xpu_1card"] == "success"


def test_a_closed_pull_request_runs_no_job_and_leaves_no_status(project, no_install):
    project.tinyserve(no_install + AFTER).write(RED)

    results, _, log = act(project, action="closed")

    assert [job for job, result in results.items() if result != "skipped"] == ["status"]
    assert "cardrun/closed" in log
    assert "cardrun/status" not in log


SUITES = """
simulate = 1
unit = ["tests"]
workflow.events = ["pull_request"]
workflow.schedule = "0 2 * * *"
backends.cuda = {}
backends.b200 = { like = "cuda", unit = [] }
suites.nightly = { cases = ["nightly"], backends = ["b200"], events = ["schedule"] }
"""


@pytest.mark.parametrize(
    ("event", "inputs", "jobs"),
    [
        ("pull_request", None, {"cuda_unit": "success"}),
        ("schedule", None, {"cuda_unit": "success", "b200_nightly_1card": "failure"}),
        ("workflow_dispatch", {"suites": "nightly"}, {"b200_nightly_1card": "failure"}),
    ],
)
def test_an_event_runs_and_expects_only_its_suites(project, no_install, event, inputs, jobs):
    files = {
        "src/tinyserve/kernel.py": "",
        "src/pkg/__init__.py": "A = 1",
        "tests/test_a.py": "import pkg\ndef test(): pass",
        "nightly/test_red.py": "import pkg\ndef test(): assert 0",
    }
    # The artifacts are also right when the sessions keep their state outside the checkout.
    state = f"workflow.env.CARDRUN_STATE_DIR = '{project.root.parent}/state'"
    project.package(no_install + state + SUITES, files)

    results, artifacts, _ = act(project, event=event, inputs=inputs)

    assert {job: result for job, result in results.items() if result != "skipped"} == {
        **dict.fromkeys(["archive", "cuda_build", "coverage_report"], "success"),
        **jobs,
        "status": "failure" if "failure" in jobs.values() else "success",
    }
    summary = json.loads((artifacts / "coverage_report/summary.json").read_text())
    assert {item["name"]: item["status"] for item in summary["inputs"]} == dict.fromkeys(jobs, "ok")


def test_a_red_run_through_a_bucket(project, wheel, seaweed, tmp_path):
    # The jobs run one after another. They share an environment, so only the first fills it.
    script = f"""
        test -d {tmp_path}/venv || python3 -m venv {tmp_path}/venv
        mkdir -p "$(dirname "$3")" && ln -s {tmp_path}/venv "$3"
    """
    mock_program(tmp_path / "bin", "python", script)
    remote = f"store = '{(store := seaweed.store())}'\nstore-endpoint = '{seaweed.endpoint}'\n"
    install = f"install = '--no-compile {wheel}[s3] boto3>=1.36,<2'\n"
    python = f"workflow.python = '{tmp_path}/bin/python'\n"
    project.tinyserve(f"{install}{python}{remote}unit = ['tests/unit']")
    project.write({"tests/unit/test_red.py": "def test_red(): assert 0"})
    results, artifacts, _ = act(project)

    assert results == {
        **dict.fromkeys(["archive", "cpu_build", "coverage_report"], "success"),
        **dict.fromkeys(["cpu_unit", "status"], "failure"),
    }
    assert "test_red" in (artifacts / "coverage_report/index.html").read_text()
    assert list(artifacts.glob("tests-cpu_unit/logs/*.log"))
    assert {key[:3] for key in seaweed.keys(store)} == {"pr/"}


@pytest.mark.parametrize(
    "file",
    [*ROOT.glob(".github/workflows/*"), *ROOT.glob("examples/*-github/*.yml")],
    ids=lambda p: p.name,
)
def test_the_committed_github_workflows_pass_the_linters(project, file):
    labels = (ROOT / ".github/actionlint.yaml").read_text()
    project.commit({".github/actionlint.yaml": labels, ".github/workflows/a.yml": file.read_text()})
    lint(project, ".github/workflows/a.yml")


def test_a_workflow_with_a_role_and_every_kind_of_skip_is_valid(project):
    settings = """
        install = ". boto3>=1.36"
        unit = ["tests"]
        cases = ["cases"]
        after = ["cpu_unit"]
        store = "s3://bucket"
        store-region = "eu-west-1"
        [workflow]
        aws-role = "arn:aws:iam::123456789012:role/ci"
        artifact-days = 3
        publish-wheels = true
        skip-label = "skip-ci"
        skip-drafts = true
    """
    project.package(settings).commit()

    project.run("cardrun", "workflow", "github")
    project.run("cardrun", "workflow", "azure", "--out", "azure.yml")

    lint(project, ".github/workflows/cardrun.yml")
    check = [beside_python("check-jsonschema"), "--regex-variant", "nonunicode", "--builtin-schema"]
    output(*check, "vendor.github-workflows", project.root / ".github/workflows/cardrun.yml")
    output(*check, "vendor.azure-pipelines", project.root / "azure.yml")


@pytest.mark.parametrize("example", ["xpu-github", "amd-github", "migraphx-azure"])
def test_each_example_runs_and_has_a_valid_azure_form(tmp_path, example):
    output("cp", "-r", ROOT / "examples", tmp_path)
    Project(tmp_path / "examples").commit()
    project = Project(tmp_path / "examples" / example)
    project.run("nox", "-t", example.partition("-")[0].replace("amd", "rocm"))
    assert project.summary["complete"] and project.summary["simulated"]

    settings = project.root / "cardrun.toml"
    for_azure = settings.read_text().partition("[[workflow.report-steps]]")[0]
    settings.write_text(re.sub(r"(?m)^(callable|after-steps) .*", "", for_azure))
    project.run("cardrun", "workflow", "azure", "--out", "fresh.yml")
    schema = ["--builtin-schema", "vendor.azure-pipelines", "--regex-variant", "nonunicode"]
    files = [project.root / "fresh.yml", *project.root.glob("azure-pipelines.yml")]
    output(beside_python("check-jsonschema"), *schema, *files)


def test_the_tutorials_workflow_passes(project, wheel):
    follow_tutorial(project)
    settings = re.sub(r"(?m)^install = .*", f"install = '{wheel}'", project.read("cardrun.toml"))
    project.write({"cardrun.toml": settings}).run("cardrun", "workflow", "github")
    project.commit()
    project.git("update-ref", "refs/remotes/origin/main", "main")
    lint(project, ".github/workflows/cardrun.yml")

    results, artifacts, _ = run_act(project)

    assert set(results.values()) == {"success"} and {"xpu_4cards", "status"} <= results.keys()
    assert json.loads((artifacts / "coverage_report/summary.json").read_text())["run"] == "passed"


def test_one_job_of_a_teams_own_workflow_is_switched(project, wheel, tmp_path):
    (_, settings), (_, job), (_, combine) = blocks("docs/switch-one-job.md")
    assert len(job.splitlines()) <= 15

    def own_job(script, **keys):
        steps = [{"uses": "actions/checkout@v6"}, {"id": "own", "run": script}]
        outputs = {"url": "${{ steps.own.outputs.url }}"}
        return {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": steps, **keys}

    tools = os.path.dirname(sys.executable)
    url = "${{ needs.xpu_4cards.outputs.coverage_url }}"
    report = f"PATH={tools}:$PATH\n{combine}coverage report --fail-under=100"
    jobs = yaml.safe_load(job) | {
        "clone": own_job(
            f"tar czf {tmp_path}/a.tar.gz .; echo url={tmp_path}/a.tar.gz >> $GITHUB_OUTPUT"
        ),
        "build": own_job(
            f"{tools}/uv build --wheel -o {tmp_path}; echo url=$(ls {tmp_path}/*.whl) >> $GITHUB_OUTPUT"
        ),
        "coverage": own_job(report, needs=["xpu_4cards"], env={"COVERAGE_URL": url}),
    }
    workflow = {"on": "pull_request", "env": {"CARDRUN_SIMULATE": "4"}, "jobs": jobs}
    project.commit(
        {
            "pyproject.toml": PYPROJECT,
            "src/pkg/__init__.py": "A = 1\n",
            "tests/xpu_ci/4cards_cases/test_a.py": "import pkg\ndef test(cards): assert len(cards) == 4",
            ".coveragerc": "[run]\nrelative_files = true\n",
            "cardrun.toml": settings.replace("/shared/ci", f"{tmp_path}/store"),
            "requirements/ci.txt": str(wheel),
            ".github/workflows/own.yml": yaml.safe_dump(workflow),
        }
    )

    results, _, log = run_act(project, options=["-P", "self-hosted=-self-hosted"])

    assert results == dict.fromkeys(jobs, "success")
    assert "src/pkg/__init__.py" in log


def test_a_caller_gives_inputs_and_waits_for_the_projects_own_job(project, no_install):
    settings = """
        unit = ["tests"]
        after-steps = [{ run = "echo tidied-$VERSION" }]
        job-keys = { if = "github.event_name != 'schedule'", env = { OWN = "1" } }
        [workflow]
        git-tags = ["v*"]
        callable = true
        inputs = { VERSION = "nightly" }
        jobs.lint.steps = [{ run = "test $VERSION = 1" }]
    """
    test = "import os, pkg\ndef test(): assert os.environ['OWN'] == os.environ['VERSION']"
    top = no_install.replace("workflow.python", "python").split("\n")
    project.package(
        f"{top[0]}\n{settings}{top[1]}", {"tests/test_a.py": test, "src/pkg/__init__.py": "A = 1"}
    )
    project.run("cardrun", "workflow", "github")
    lint(project, ".github/workflows/cardrun.yml")
    calls = {
        f"with_{value}": {"uses": "./.github/workflows/cardrun.yml", "with": {"VERSION": value}}
        for value in "12"
    }
    calls["with_2"]["needs"] = ["with_1"]
    project.commit(
        {".github/workflows/caller.yml": json.dumps({"on": "pull_request", "jobs": calls})}
    )

    results, artifacts, log = run_act(
        project, action="closed", options=["-W", ".github/workflows/caller.yml"]
    )

    runs = [json.loads(file.read_text())["run"] for file in artifacts.glob("*/summary.json")]
    assert sorted(runs) == ["failed", "passed"]
    assert results["lint"] == results["status"] == "failure"
    assert "tidied-1" in log and "tidied-2" in log
