"""GitLab's pipeline in gitlab-ci-local, and Buildkite's commands with a mock of its agent."""

import json
import os
import re
import subprocess

import pytest
import yaml

from pipelines import EVERY_SETTING
from programs import beside_python, output, program
from throwaway import Project, mock_program

JOBS = """
simulate = 1
unit = ["tests"]
cases = ["cases"]
backends.cuda.cards = [1]
jobs.cuda_1card.shards = 2
suites.nightly = { cases = ["nightly"], events = ["schedule"] }
coverage.diff-fail-under = 100
workflow.schedule = "0 2 * * *"
workflow.skip-label = "skip-ci"
"""
# Unlike GitLab, gitlab-ci-local starts no job that waits for one that a failure has held back.
AFTER = 'after = ["cuda_unit"]'
PASSES = "import pkg\ndef test(): pass\n"
FILES = dict.fromkeys(
    ["tests/test_u.py", "cases/test_a.py", "cases/test_b.py", "nightly/test_n.py"], PASSES
)
RED = {"tests/test_u.py": "import pkg\ndef test_red(): assert 0\n"}
ORDINARY_JOBS = ["cuda_1card.1of2", "cuda_1card.2of2", "cuda_unit"]
MERGE_REQUEST = {
    "CI_PIPELINE_SOURCE": "merge_request_event",
    "CI_MERGE_REQUEST_IID": "7",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
}
# It keeps artifacts, meta-data and the annotation in the folder $BUILD.
MOCK_AGENT = """
    case "$1 $2" in
    "artifact download") cd "$BUILD/artifacts" && cp -r --parents ${3%/\\*\\*} "$OLDPWD";;
    "meta-data set") touch "$BUILD/$3";;
    "meta-data exists") test -f "$BUILD/$3";;
    "annotate --context") { echo "$5"; cat; } > "$BUILD/annotation";;
    *) exit 9;;
    esac
"""


def with_a_change(project, service, settings, files):
    """Generate the file on main, and change one line on a branch. The project is its own origin."""
    project.package(settings, {"src/pkg/__init__.py": "A = 1\n"} | files)
    project.run("cardrun", "workflow", service)
    project.commit({".gitignore": ".gitlab-ci-local\n"})
    project.git("remote", "add", "origin", str(project.root))
    project.git("switch", "--quiet", "--create", "change")
    project.commit({"src/pkg/__init__.py": "A = 1\nB = 2\n"})
    return project


def gitlab_ci_local(project, *options, **variables):
    """Return the exit code, and whether each job that ran has passed."""
    argv = [program("gitlab-ci-local"), "--shell-isolation", "--concurrency=2", "--no-color"]
    argv += options
    for name, value in variables.items():
        argv += ["--variable", f"{name}={value}"]
    env = os.environ | {"GCL_HOME": str(project.root.parent)}

    done = subprocess.run(
        argv, cwd=project.root, env=env, capture_output=True, text=True, timeout=900
    )

    print(done.stdout, done.stderr)
    outcomes = re.findall(r"(?m)^ +(PASS|FAIL) +(\w+)", done.stdout)
    return done.returncode, {job: word == "PASS" for word, job in outcomes}


def gitlab_summary(project):
    folder = ".gitlab-ci-local/artifacts/coverage_report/.cardrun/report"
    return json.loads(project.read(f"{folder}/summary.json"))


def test_a_green_merge_request_on_gitlab(project, no_install):
    with_a_change(project, "gitlab", no_install + AFTER + JOBS, FILES)

    code, passed = gitlab_ci_local(project, **MERGE_REQUEST)

    summary = gitlab_summary(project)
    assert (code, passed["status_passed"], summary["run"]) == (0, True, "passed")
    assert "status_failed" not in passed
    assert sorted(summary["jobs"]) == ORDINARY_JOBS
    assert (summary["diff"]["statements"], summary["diff"]["percent"]) == (1, 100)


def test_a_red_scheduled_pipeline_on_gitlab_through_a_bucket(project, no_install, seaweed):
    remote = f"store = '{seaweed.store()}'\nstore-endpoint = '{seaweed.endpoint}'\n"
    with_a_change(project, "gitlab", remote + no_install + JOBS, FILES | RED)

    code, passed = gitlab_ci_local(project, CI_PIPELINE_SOURCE="schedule")

    summary = gitlab_summary(project)
    assert (code, passed["cuda_unit"], passed["status_failed"]) == (1, False, False)
    assert "status_passed" not in passed
    assert summary["failures"][0]["id"] == "tests/test_u.py::test_red"
    assert summary["job_counts"] == {"failed": 1, "passed": 3}


def test_a_start_by_hand_on_gitlab_names_its_suites_in_an_input(project, no_install):
    with_a_change(project, "gitlab", no_install + JOBS, FILES)

    code, passed = gitlab_ci_local(project, "--input=suites=nightly", CI_PIPELINE_SOURCE="web")

    assert (code, passed["cuda_nightly_1card"], "cuda_unit" in passed) == (0, True, False)
    assert list(gitlab_summary(project)["jobs"]) == ["cuda_nightly_1card"]


def test_a_label_skips_a_job_on_gitlab(project, no_install):
    with_a_change(project, "gitlab", no_install + AFTER + JOBS, FILES | RED)

    labels = "bug,skip-ci:cuda_unit"
    code, passed = gitlab_ci_local(project, **MERGE_REQUEST, CI_MERGE_REQUEST_LABELS=labels)

    assert (code, passed["cuda_1card"], "cuda_unit" in passed) == (0, True, False)


def run_buildkite_steps(project, left_out):
    """Run a pull request's steps, each in a new clone. Their conditions are not evaluated."""
    build = Project(project.root.parent / "build").write({"artifacts/.keep": ""})
    pipeline = yaml.safe_load(project.read(".buildkite/cardrun.yml").replace("$$", "$"))
    env = (
        os.environ
        | pipeline["env"]
        | {
            "PATH": mock_program(build.root / "bin", "buildkite-agent", MOCK_AGENT),
            "BUILD": str(build.root),
            "BUILDKITE": "true",
            "BUILDKITE_BUILD_ID": "b1",
            "BUILDKITE_SOURCE": "webhook",
            "BUILDKITE_PULL_REQUEST": "7",
            "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "main",
        }
    )

    left_out = [*left_out, "untested_branch"]
    passed = dict.fromkeys(left_out, True)
    for step in pipeline["steps"]:
        is_ready = all(passed.get(name) for name in step.get("depends_on", []))
        if step["key"] not in left_out and (is_ready or step.get("allow_dependency_failure")):
            shards = range(step.get("parallelism", 1))
            outcomes = [run_step(project, build, step, shard, env) for shard in shards]
            passed[step["key"]] = all(outcomes)
    return passed, build


def run_step(project, build, step, shard, env):
    checkout = build.root / f"{step['key']}-{shard}"
    output("git", "clone", "--quiet", project.root, checkout)
    env = env | {"BUILDKITE_PARALLEL_JOB": str(shard)}

    done = subprocess.run(["bash", "-ec", step["command"]], cwd=checkout, env=env, timeout=600)

    for pattern in step.get("artifact_paths", []):
        for file in filter(os.path.isfile, checkout.glob(pattern)):
            build.write({f"artifacts/{file.relative_to(checkout)}": file.read_bytes()})
    return done.returncode == 0


def test_a_green_pull_request_through_buildkites_artifacts(project, no_install):
    with_a_change(project, "buildkite", no_install + AFTER + JOBS, FILES)

    passed, build = run_buildkite_steps(project, left_out=["cuda_nightly_1card"])

    summary = json.loads(build.read("artifacts/.cardrun/report/summary.json"))
    assert all(passed.values())
    assert (sorted(summary["jobs"]), summary["diff"]["statements"]) == (ORDINARY_JOBS, 1)
    assert build.read("annotation").startswith("success\n")


def test_a_failed_build_is_explained_in_buildkites_annotation(project, no_install):
    settings = f"build = 'echo no compiler; exit 1'\n{no_install}{JOBS}"
    with_a_change(project, "buildkite", settings, FILES)

    passed, build = run_buildkite_steps(project, left_out=["cuda_nightly_1card"])

    assert (passed["cuda_build"], passed["status"]) == (False, False)
    assert build.read("annotation").startswith("error\n")
    assert "no compiler" in build.read("annotation")


@pytest.mark.parametrize("store", ["", "store = 's3://bucket'"])
@pytest.mark.parametrize(
    ("service", "file", "schema"),
    [
        ("gitlab", ".gitlab-ci.yml", "vendor.gitlab-ci"),
        ("buildkite", ".buildkite/cardrun.yml", "vendor.buildkite"),
    ],
)
def test_the_file_passes_its_schema(project, service, file, schema, store):
    publish = "[workflow]\npublish-wheels = true" if store else "[workflow]"
    project.package(store + EVERY_SETTING.replace("[workflow]", publish)).run(
        "cardrun", "workflow", service
    )

    check = [beside_python("check-jsonschema"), "--regex-variant", "nonunicode", "--builtin-schema"]
    # The checker takes one document in a file, and GitLab's inputs are one of their own.
    for document in project.read(file).split("\n---\n"):
        assert "ok" in output(*check, schema, project.write({"one.yml": document}).root / "one.yml")
