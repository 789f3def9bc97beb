"""The job graph as a GitHub Actions workflow."""

import re
from collections.abc import Mapping
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.config.schema import WorkflowSettings
from cardrun.model.sessions import ARCHIVE, REPORT, Session
from cardrun.services import github_actions as actions
from cardrun.services.document import Inline, without_empty
from cardrun.services.events import BY_HAND, SCHEDULE, SUITES_INPUT, SUITES_VARIABLE, Events
from cardrun.services.layout import Layout
from cardrun.services.own_keys import awaited_jobs, merged, with_defaults
from cardrun.services.service import MERGE_QUEUE_REF, Service, WorkflowWriter

_SHARD = "${{ matrix.shard }}"
_STATUS_MINUTES = 5
_IS_PULL_REQUEST = "github.event_name == 'pull_request'"
# When a pull request is merged, github.ref is its target. So the group has its number.
_CONCURRENCY_GROUP = (
    "${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}"
)
# Only a call has this input.
_CALLED = "is-called"
_LABELS = "github.event.pull_request.labels.*.name"


# All calls of one run share its id and its artifacts, so each needs a name of its own.
_ALL_INPUTS = "${{ toJSON(inputs) }}"
_CALL_STEP: dict[str, Any] = {
    "name": "Name this call",
    "id": "call",
    "run": 'echo "id=$(echo "$INPUTS" | sha256sum | cut -c1-8)" >> "$GITHUB_OUTPUT"',
}


def document(layout: Layout) -> dict[str, Any]:
    actions.check_settings(layout)

    workflow = {
        "name": layout.name,
        "on": _triggers(layout),
        "permissions": Inline(contents="read"),
        "concurrency": {
            # A run that waits is cancelled by the next one of its group. So any run but a pull
            # request's has a group of its own, since it records what pull requests compare with.
            "group": _concurrency_group(layout),
            "cancel-in-progress": _expression(_IS_PULL_REQUEST),
        },
    }
    env = dict(layout.settings.env)
    for name, default in layout.settings.inputs.items():
        quoted = default.replace("'", "''")
        env[name] = _expression(f"inputs.{name} || '{quoted}'")
    if env:
        workflow["env"] = env
    if layout.is_in_subfolder:
        workflow["defaults"] = Inline(run={"working-directory": layout.folder})

    jobs = {session.name: _job(layout, session) for session in layout.sessions}
    jobs |= {name: _own_job(layout, keys) for name, keys in layout.settings.jobs.items()}
    status = f"status{layout.suffix}"
    jobs[status] = _status_job(layout)
    if session := layout.publishing:
        terms = ["!cancelled()", f"!({_IS_PULL_REQUEST})", "github.event_name != 'merge_group'"]
        terms += [f"needs.{name}.result == 'success'" for name in (ARCHIVE, status)]
        order = {"needs": [ARCHIVE, status], "if": _expression(" && ".join(terms))}
        job = _job(layout, session)
        jobs[session.name] = order | {key: job[key] for key in job if key not in order}
    jobs = {name: with_defaults(job, layout.settings.job_defaults) for name, job in jobs.items()}
    return {**workflow, "jobs": jobs}


def _concurrency_group(layout: Layout) -> str:
    """In a call, github.workflow is the caller, which may call us with several inputs at once."""
    if not layout.settings.callable:
        return _CONCURRENCY_GROUP
    names = [*layout.settings.inputs, *([SUITES_INPUT] if layout.events.has_suites else [])]
    values = [_expression(f"inputs.{name}") for name in names]
    return "-".join([_CONCURRENCY_GROUP, layout.name, *values])


def _triggers(layout: Layout) -> dict[str, Any]:
    settings, events = layout.settings, layout.events
    triggers: dict[str, Any] = {}
    for event in events.automatic:
        if event == SCHEDULE:
            triggers[event] = [{"cron": settings.schedule}]
        else:
            triggers[event] = _filters(settings, event)

    if settings.git_tags:
        on_branches = {"branches": ["**"], **triggers["push"]} if events.follows_branches else {}
        triggers["push"] = {**on_branches, "tags": settings.git_tags}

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

    inputs = {name: Inline(type="string", default=text) for name, text in settings.inputs.items()}
    suites = {}
    if events.has_suites:
        default = " ".join(events.proposed)
        suites = {"description": events.prompt, "required": True, "default": default}
        inputs[SUITES_INPUT] = Inline(type="string", default=default)

    by_hand = inputs | without_empty({SUITES_INPUT: suites})
    triggers[BY_HAND] = without_empty({"inputs": by_hand})
    if settings.callable:
        names = layout.secrets(with_s3_keys=not settings.aws_role)
        secrets = {name: Inline(required=False) for name in names}
        inputs[_CALLED] = Inline(type="boolean", default=True)
        triggers["workflow_call"] = without_empty({"inputs": inputs, "secrets": secrets})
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
    outputs = Inline()
    if layout.store_is_remote and session.output:
        outputs[session.output] = _expression(f"steps.nox.outputs.{session.output}")
    if layout.settings.callable and session.name == ARCHIVE:
        outputs["call"] = _expression("steps.call.outputs.id")

    job |= {"outputs": outputs, "steps": _steps(layout, session)}
    return merged(without_empty(job), session.job_keys, _both)


def _own_job(layout: Layout, keys: Mapping[str, Any]) -> dict[str, Any]:
    job = {
        "if": _expression(_is_open(layout.settings))
        if "pull_request" in layout.events.automatic
        else None,
        "runs-on": None if "uses" in keys else _runs_on(layout.sessions[0]),
    }
    return merged(without_empty(job), keys, _both)


def _both(*conditions: str) -> str:
    bare = [re.sub(r"^\s*\$\{\{(.*)\}\}\s*$", r"\1", text, flags=re.S) for text in conditions]
    return _expression(" && ".join(f"({text.strip()})" for text in bare))


def _steps(layout: Layout, session: Session) -> list[Any]:
    steps: list[Any] = [actions.checkout_step(layout, session)]
    if layout.settings.callable and session.name == ARCHIVE:
        steps.append(_CALL_STEP | {"env": Inline(INPUTS=f"{layout.name} {_ALL_INPUTS}")})
    steps.append({"name": "Install cardrun", "run": layout.install_command})
    for download in layout.downloads(session):
        steps += actions.download_steps(layout, session, download)

    steps += session.before_steps
    if layout.settings.aws_role:
        steps.append(actions.aws_login_step(layout, session))
    steps.append(_nox_step(layout, session))
    steps += [{"if": "always()", **step} for step in session.after_steps]

    if artifact := layout.upload(session, _SHARD):
        steps.append(actions.upload_step(layout, session, artifact))
    if artifact := layout.upload_of_failed_build(session):
        steps.append(actions.upload_step(layout, session, artifact) | {"if": "failure()"})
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
        env[SUITES_VARIABLE] = _started_suites(layout)
    if layout.settings.callable:
        env["CARDRUN_RUN"] = _expression("github.run_id") + actions.call_suffix(layout, session)

    # The job's outputs name this step by its id.
    step_id = "nox" if layout.store_is_remote and session.output else None
    command = layout.nox_command(session, _SHARD)
    return without_empty({"name": f"Run {session.name}", "id": step_id, "run": command, "env": env})


def _condition(settings: WorkflowSettings, events: Events, session: Session) -> str | None:
    if session.name == REPORT:
        return _expression(f"!cancelled() && needs.{ARCHIVE}.result == 'success'")

    # Every job needs the archive, so skipping the archive skips them all.
    terms = []
    if "pull_request" in events.automatic and session.name == ARCHIVE:
        terms.append(_is_open(settings))
    if session.after:
        terms += ["!cancelled()", "!failure()", "!contains(needs.*.result, 'cancelled')"]
        terms += [f"needs.{name}.result == 'success'" for name in session.producers]
    if settings.skip_drafts and session.name == ARCHIVE:
        terms.append(f"!{_is_draft(settings)}")
    if settings.skip_label:
        label = settings.skip_label
        if session.name != ARCHIVE:
            label += f":{session.name}"
        terms.append(f"!contains({_LABELS}, '{label}')")
    if not events.always_start(session.suites):
        is_started = _is_started(settings, events, session)
        terms.append(f"({is_started})" if terms else is_started)

    if not terms:
        return None
    return _expression(" && ".join(terms))


def _is_open(settings: WorkflowSettings) -> str:
    """A caller takes a skipped run for a pass, so a call runs whatever the caller's event is."""
    is_open = "github.event.action != 'closed'"
    return f"(inputs.{_CALLED} || {is_open})" if settings.callable else is_open


def _is_draft(settings: WorkflowSettings) -> str:
    is_draft = "github.event.pull_request.draft"
    return f"(!inputs.{_CALLED} && {is_draft})" if settings.callable else is_draft


def _is_event(settings: WorkflowSettings, event: str) -> str:
    """A call has its caller's event. Only a call and a start by hand have inputs."""
    is_event = f"github.event_name == '{event}'"
    return f"!inputs.{SUITES_INPUT} && {is_event}" if settings.callable else is_event


def _is_started(settings: WorkflowSettings, events: Events, session: Session) -> str:
    terms = [_is_event(settings, event) for event in events.starting(session.suites)]
    chosen = f"format(' {{0}} ', inputs.{SUITES_INPUT})"
    terms += [f"contains({chosen}, ' {name} ')" for name in session.suites]
    return " || ".join(terms)


def _started_suites(layout: Layout) -> str:
    terms = []
    for event, suites in layout.events.automatic.items():
        terms.append(f"{_is_event(layout.settings, event)} && '{' '.join(suites)}'")
    return _expression(" || ".join([*terms, f"inputs.{SUITES_INPUT}"]))


def _status_job(layout: Layout) -> dict[str, Any]:
    """The one job that a branch's rules can require. It fails if any required job did."""
    signs_of_failure = [
        "contains(needs.*.result, 'failure')",
        "contains(needs.*.result, 'cancelled')",
        # A job that a cancel keeps from starting may count as skipped.
        f"needs.{ARCHIVE}.result != needs.{REPORT}.result",
    ]
    verdict = {"name": "Fail if a job did", "if": " || ".join(signs_of_failure), "run": "exit 1"}
    steps = [*_skip_notices(layout), verdict]
    if layout.is_in_subfolder:
        for step in steps:
            step["working-directory"] = "."  # This job checks nothing out, so it lacks that folder.

    # Under its usual name, the run of a closed or a draft pull request would leave a green
    # required check.
    name = {}
    if "pull_request" in layout.events.automatic:
        choices = f"{_is_open(layout.settings)} && 'status{layout.suffix}' || 'closed'"
        if layout.settings.skip_drafts:
            choices = f"{_is_draft(layout.settings)} && 'draft' || {choices}"
        name["name"] = _expression(choices)

    archive = layout.sessions[0]
    return {
        **name,
        "needs": [*layout.required_names, *awaited_jobs(layout.settings.jobs)],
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
        steps.append(
            {"name": "Note a draft", "if": _is_draft(layout.settings), "run": f'echo "{warning}"'}
        )

    for session in layout.sessions:
        if "if" in session.job_keys and session.required:
            warning = f"::warning::{session.name} was skipped, and has a condition in job-keys."
            was_skipped = f"needs.{session.name}.result == 'skipped'"
            steps.append(
                {"name": "Note a condition", "if": was_skipped, "run": f'echo "{warning}"'}
            )

    if script := layout.skip_labels_script("::warning::The label $word skipped $jobs."):
        env = Inline(WORDS=_expression(f"join({_LABELS}, ',')"))
        steps.append({"name": "Note skipped jobs", "run": script, "env": env})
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
