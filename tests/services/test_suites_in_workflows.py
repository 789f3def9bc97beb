"""Suites, shared builds and `before-steps` in the job lists of workflows and of Slurm."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from cardrun.model.jobs import select_pipelines
from cardrun.model.runs import select_suites, suites_with_tests
from cardrun.model.sessions import sessions_of
from cardrun.services import azure, github
from cardrun.services.events import events_of
from cardrun.services.layout import Layout

SETTINGS = """
unit = ["tests"]
before-steps = [{ run = "echo ready" }]
workflow = { events = ["pull_request"], schedule = "0 2 * * *" }
backends.cuda = {}
backends.b200.like = "cuda"
backends.rocm = {}
suites.nightly = { backends = ["b200"], events = ["schedule"] }
suites.merged = { backends = ["rocm"], events = ["push"] }
suites.soak = { backends = ["rocm"], events = [] }
"""


@pytest.fixture
def load(project):
    def make(text=SETTINGS, backends=()):
        settings = load_settings(project.write({"cardrun.toml": text}).root, {})
        return settings, select_pipelines(settings, backends)

    return make


@pytest.fixture
def layout(load):
    def make(text=SETTINGS, backends=()):
        settings, pipelines = load(text, backends)
        suites = suites_with_tests(pipelines)
        sessions = sessions_of(settings, pipelines, suites)
        events = events_of(settings, suites)
        return Layout(
            settings.workflow, sessions, events, ".", ".", store_is_remote=False, suffix=""
        )

    return make


def chosen(name):
    return f"contains(format(' {{0}} ', inputs.suites), ' {name} ')"


def test_each_event_starts_its_suites(layout):
    assert layout().events.automatic == {
        "pull_request": ["ordinary"],
        "schedule": ["ordinary", "nightly"],
        "push": ["merged"],
    }


def test_a_suite_without_events_has_the_workflows(layout):
    events = layout(SETTINGS + "suites.slow = {}").events

    assert events.starting(["slow"]) == ["pull_request", "schedule"]
    assert events.proposed == ["ordinary", "slow"]


def test_an_event_of_another_backends_suite_is_left_out(layout):
    assert "push" not in github.document(layout(backends=["b200"]))["on"]


def test_a_scheduled_suite_needs_a_schedule(layout):
    with pytest.raises(UsageError, match=r"suites\.nightly\.events .* Set workflow\.schedule"):
        layout(SETTINGS.replace(', schedule = "0 2 * * *"', ""))


def test_a_build_runs_for_the_suites_that_use_it(layout):
    builds = {
        session.name: session.suites
        for session in layout().sessions
        if session.name.endswith("_build")
    }

    assert builds == {
        "cuda_build": ["ordinary", "nightly"],
        "rocm_build": ["ordinary", "merged", "soak"],
    }


def test_a_backend_alone_gets_the_build_that_it_shares(layout):
    jobs = github.document(layout(backends=["b200"]))["jobs"]

    assert "b200_build" not in jobs
    assert jobs["b200_unit"]["needs"] == ["archive", "cuda_build"]
    assert "cuda_build" in jobs["status"]["needs"]


def test_a_shared_build_is_required_if_any_of_its_users_is(layout):
    text = "allow-failure = true\njobs.b200_unit.allow-failure = false" + SETTINGS

    assert layout(text).required_names == ["archive", "cuda_build", "b200_unit", "coverage_report"]


def test_github_starts_a_suites_job_on_its_event_or_by_hand(layout):
    jobs = github.document(layout())["jobs"]

    nightly = f"github.event_name == 'schedule' || {chosen('nightly')}"
    assert jobs["b200_nightly_1card"]["if"] == "${{ " + nightly + " }}"
    assert jobs["rocm_soak_1card"]["if"] == "${{ " + chosen("soak") + " }}"


def test_a_label_skips_a_suites_job_on_all_of_its_events(layout):
    text = SETTINGS.replace("workflow = {", "workflow = { skip-label = 'skip',")

    condition = github.document(layout(text))["jobs"]["b200_nightly_1card"]["if"]

    assert "'skip:b200_nightly_1card') && (github.event_name == 'schedule' || " in condition


def test_a_scheduled_run_has_a_concurrency_group_of_its_own(layout):
    workflow = github.document(layout("unit = ['t']\nworkflow.schedule = '0 2 * * *'"))

    assert workflow["on"]["schedule"] == [{"cron": "0 2 * * *"}]
    assert workflow["concurrency"]["group"].endswith("|| github.run_id }}")


def test_azure_heeds_the_parameter_only_in_a_start_by_hand(layout):
    jobs = {job["job"]: job for job in azure.document(layout())["jobs"]}

    assert jobs["b200_nightly_1card"]["condition"] == (
        "and(succeeded(), or(in(variables['Build.Reason'], 'Schedule'), "
        "and(notIn(variables['Build.Reason'], 'PullRequest', 'Schedule', 'IndividualCI', "
        "'BatchedCI'), contains(format(' {0} ', variables['CARDRUN_SUITES']), ' nightly '))))"
    )


def test_azure_tells_the_report_the_suites_of_the_event(layout):
    *_, report, _ = azure.document(layout())["jobs"]

    (script,) = [step["bash"] for step in report["steps"] if step.get("name") == "nox"]
    assert 'Schedule) CARDRUN_SUITES="ordinary nightly";;' in script
    assert '--suite "$CARDRUN_SUITES"' in script


@pytest.mark.parametrize("service", [github, azure])
def test_before_steps_come_just_before_a_jobs_session(layout, service):
    jobs = service.document(layout())["jobs"]
    if service is azure:
        jobs = {job["job"]: job for job in jobs}
    step = {"bash" if service is azure else "run": "echo ready"}

    for name in ("cuda_build", "cuda_unit"):
        steps = jobs[name]["steps"]
        assert f"nox -s {name}" in str(steps[steps.index(step) + 1])
    assert step not in jobs["archive"]["steps"] + jobs["coverage_report"]["steps"]


@pytest.mark.parametrize(
    ("suite", "names"),
    [
        ("ordinary", ["cuda_build", "cuda_unit", "b200_unit", "rocm_build", "rocm_unit"]),
        ("nightly", ["cuda_build", "b200_nightly_1card"]),
    ],
)
def test_one_suite_gets_its_jobs_and_their_builds(load, suite, names):
    _, *sessions, _ = sessions_of(*load(), [suite])

    assert [session.name for session in sessions] == names


@pytest.mark.parametrize(
    ("value", "message"),
    [("nigthly", "Did you mean 'nightly'"), (" ", "needs a name"), ("soak", "no job with tests")],
)
def test_a_suite_that_would_run_nothing_is_refused(load, value, message):
    with pytest.raises(UsageError, match=message):
        select_suites(*load(backends=["b200"]), [value])
