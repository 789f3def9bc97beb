"""The job graph as a GitHub Actions workflow."""

import re
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.config.schema import WorkflowSettings
from cardrun.model.sessions import ARCHIVE, REPORT, Session
from cardrun.services import github_actions as actions
from cardrun.services.document import Inline, without_empty
from cardrun.services.events import BY_HAND, SCHEDULE, SUITES_INPUT, SUITES_VARIABLE, Events
from cardrun.services.layout import Layout
from cardrun.services.service import MERGE_QUEUE_REF, Service, WorkflowWriter

_SHARD = "${{ matrix.shard }}"
_STATUS_MINUTES = 5
_IS_PULL_REQUEST = "github.event_name == 'pull_request'"
# When a pull request is merged, github.ref is its target. So the group has its number.
_CONCURRENCY_GROUP = (
    "${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}"
)
_IS_OPEN = "github.event.action != 'closed'"
_IS_DRAFT = "github.event.pull_request.draft"
_LABELS = "github.event.pull_request.labels.*.name"


def document(layout: Layout) -> dict[str, Any]:
    actions.check_settings(layout)

    workflow = {
        "name": layout.name,
        "on": _triggers(layout.settings, layout.events),
        "permissions": Inline(contents="read"),
        "concurrency": {
            # A run that waits is cancelled by the next one of its group. So any run but a pull
            # request's has a group of its own, since it records what pull requests compare with.
            "group": _CONCURRENCY_GROUP,
            "cancel-in-progress": _expression(_IS_PULL_REQUEST),
        },
    }
    if layout.settings.env:
        workflow["env"] = dict(layout.settings.env)
    if layout.is_in_subfolder:
        workflow["defaults"] = Inline(run={"working-directory": layout.folder})

    jobs = {session.name: _job(layout, session) for session in layout.sessions}
    jobs[f"status{layout.suffix}"] = _status_job(layout)
    return {**workflow, "jobs": jobs}


def _triggers(settings: WorkflowSettings, events: Events) -> dict[str, Any]:
    triggers: dict[str, Any] = {}
    for event in events.automatic:
        if event == SCHEDULE:
            triggers[event] = [{"cron": settings.schedule}]
        else:
            triggers[event] = _filters(settings, event)

    # A pull request that was skipped must run once the reason is gone.
    extra_types = []
    if settings.skip_drafts:
        extra_types.append("ready_for_review")
    if settings.skip_label:
        extra_types.append("unlabeled")
    if "pull_request" in triggers:
        # The run for "closed" skips every job, and only cancels the one that is still going.
        types = ["opened", "synchronize", "reopened", "closed", *extra_types]
        triggers["pull_request"]["types"] = types

    triggers[BY_HAND] = {}
    if events.has_suites:
        default = " ".join(events.proposed)
        choice = {"description": events.prompt, "required": True, "default": default}
        triggers[BY_HAND] = {"inputs": {SUITES_INPUT: choice}}
    return triggers


def _filters(settings: WorkflowSettings, event: str) -> dict[str, Any]:
    filters = without_empty({"branches": settings.branches})
    if event == "merge_group":
        return filters  # This event takes no paths.

    # GitHub takes either `paths` or `paths-ignore`, and not both.
    if settings.paths:
        negated = [f"!{pattern}" for pattern in settings.paths_ignore]
        filters["paths"] = [*settings.paths, *negated]
    elif settings.paths_ignore:
        filters["paths-ignore"] = settings.paths_ignore
    return filters


def _job(layout: Layout, session: Session) -> dict[str, Any]:
    job: dict[str, Any] = {
        "needs": session.needs,
        "if": _condition(layout.settings, layout.events, session),
        "runs-on": _runs_on(session),
        "timeout-minutes": session.minutes,
        "environment": layout.settings.environment,
    }
    if layout.settings.aws_role:
        job["permissions"] = Inline({"contents": "read", "id-token": "write"})
    if session.shards > 1:
        shards = list(range(1, session.shards + 1))
        job["strategy"] = {"fail-fast": False, "matrix": Inline(shard=shards)}
    if layout.store_is_remote and session.output:
        job["outputs"] = Inline(
            {session.output: _expression(f"steps.nox.outputs.{session.output}")}
        )

    job["steps"] = _steps(layout, session)
    return without_empty(job)


def _steps(layout: Layout, session: Session) -> list[Any]:
    steps: list[Any] = [actions.checkout_step(layout, session), {"run": layout.install_command}]
    for download in layout.downloads(session):
        steps += actions.download_steps(layout, download)

    steps += session.before_steps
    if layout.settings.aws_role:
        steps.append(actions.aws_login_step(layout, session))
    steps.append(_nox_step(layout, session))

    if artifact := layout.upload(session, _SHARD):
        steps.append(actions.upload_step(layout, artifact))
    if artifact := layout.upload_of_failed_build(session):
        steps.append(actions.upload_step(layout, artifact) | {"if": "failure()"})
    if session.name == REPORT:
        steps += layout.settings.report_steps
    return steps


def _nox_step(layout: Layout, session: Session) -> dict[str, Any]:
    env = {}
    if layout.store_is_remote:
        for handover in session.inputs:
            output = f"needs.{handover.producer}.outputs.{handover.output}"
            env[handover.variable] = _expression(output)
    for name in layout.secrets(with_s3_keys=not layout.settings.aws_role):
        env[name] = _expression(f"secrets.{name}")
    if layout.needs_suites(session):
        env[SUITES_VARIABLE] = _started_suites(layout.events)

    # The job's outputs name this step by its id.
    step_id = "nox" if layout.store_is_remote and session.output else None
    return without_empty({"id": step_id, "run": layout.nox_command(session, _SHARD), "env": env})


def _condition(settings: WorkflowSettings, events: Events, session: Session) -> str | None:
    if session.name == REPORT:
        return _expression(f"!cancelled() && needs.{ARCHIVE}.result == 'success'")

    # Every job needs the archive, so skipping the archive skips them all.
    terms = []
    if "pull_request" in events.automatic and session.name == ARCHIVE:
        terms.append(_IS_OPEN)
    if session.after:
        terms += ["!cancelled()", "!failure()", "!contains(needs.*.result, 'cancelled')"]
        terms += [f"needs.{name}.result == 'success'" for name in session.producers]
    if settings.skip_drafts and session.name == ARCHIVE:
        terms.append(f"!{_IS_DRAFT}")
    if settings.skip_label:
        label = settings.skip_label
        if session.name != ARCHIVE:
            label += f":{session.name}"
        terms.append(f"!contains({_LABELS}, '{label}')")
    if not events.always_start(session.suites):
        is_started = _is_started(events, session)
        terms.append(f"({is_started})" if terms else is_started)

    if not terms:
        return None
    return _expression(" && ".join(terms))


def _is_started(events: Events, session: Session) -> str:
    """Only a start by hand has inputs."""
    terms = [f"github.event_name == '{event}'" for event in events.starting(session.suites)]
    chosen = f"format(' {{0}} ', inputs.{SUITES_INPUT})"
    terms += [f"contains({chosen}, ' {name} ')" for name in session.suites]
    return " || ".join(terms)


def _started_suites(events: Events) -> str:
    terms = []
    for event, suites in events.automatic.items():
        terms.append(f"github.event_name == '{event}' && '{' '.join(suites)}'")
    return _expression(" || ".join([*terms, f"inputs.{SUITES_INPUT}"]))


def _status_job(layout: Layout) -> dict[str, Any]:
    """The one job that a branch's rules can require. It fails if any required job did."""
    signs_of_failure = [
        "contains(needs.*.result, 'failure')",
        "contains(needs.*.result, 'cancelled')",
        # A job that a cancel keeps from starting may count as skipped.
        f"needs.{ARCHIVE}.result != needs.{REPORT}.result",
    ]
    steps = [*_skip_notices(layout), {"if": " || ".join(signs_of_failure), "run": "exit 1"}]
    if layout.is_in_subfolder:
        for step in steps:
            step["working-directory"] = "."  # This job checks nothing out, so it lacks that folder.

    # Under its usual name, the run of a closed or a draft pull request would leave a green
    # required check.
    name = {}
    if "pull_request" in layout.events.automatic:
        choices = f"{_IS_OPEN} && 'status{layout.suffix}' || 'closed'"
        if layout.settings.skip_drafts:
            choices = f"{_IS_DRAFT} && 'draft' || {choices}"
        name["name"] = _expression(choices)

    archive = layout.sessions[0]
    return {
        **name,
        "needs": layout.required_names,
        "if": "always()",
        "runs-on": _runs_on(archive),
        "timeout-minutes": _STATUS_MINUTES,
        "steps": steps,
    }


def _skip_notices(layout: Layout) -> list[dict[str, Any]]:
    """Steps that say which jobs a draft or a label has skipped, since the run is still green."""
    steps: list[dict[str, Any]] = []
    if layout.settings.skip_drafts:
        warning = "::warning::The pull request is a draft, which skipped every job."
        steps.append({"if": _IS_DRAFT, "run": f'echo "{warning}"'})

    if script := layout.skip_labels_script("::warning::The label $word skipped $jobs."):
        steps.append({"run": script, "env": Inline(WORDS=_expression(f"join({_LABELS}, ',')"))})
    return steps


def _runs_on(session: Session) -> object:
    return session.runs_on[0] if len(session.runs_on) == 1 else session.runs_on


def _expression(text: str) -> str:
    return "${{ " + text + " }}"


GITHUB = Service(
    name="github",
    marker_variable="GITHUB_ACTIONS",
    repository_variable="GITHUB_REPOSITORY",
    other_repository_variable="GITHUB_REPOSITORY_ID",
    commit_variable="GITHUB_SHA",
    run_variable="GITHUB_RUN_ID",
    attempt=("GITHUB_RUN_ATTEMPT", 1),
    schedule=("GITHUB_EVENT_NAME", "schedule"),
    ref_variable="GITHUB_REF",
    target_variable="GITHUB_BASE_REF",
    pull_request_variable="GITHUB_HEAD_REF",
    pull_request_refs=(re.compile(r"refs/pull/(?P<number>\d+)/"), MERGE_QUEUE_REF),
    output_file_variable="GITHUB_OUTPUT",
    summary_file_variable="GITHUB_STEP_SUMMARY",
    dialect=LogDialect(
        start_group="::group::{title}",
        end_group="::endgroup::",
        annotation="::warning file={file},line={first},endLine={last}::{message}",
        percent="%25",
        property_marks=",:",
        # The runner obeys "::" at the start of a line, and the older "##[" anywhere.
        command_start=re.compile(r"^[^\S\n]*:(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE | re.IGNORECASE),
    ),
    workflow=WorkflowWriter(".github/workflows/{name}.yml", document),
)
