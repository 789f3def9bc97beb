"""The job graph as an Azure Pipelines file.

Azure reads every value as text, and its schema wants numbers and booleans written so.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.base.errors import UsageError
from cardrun.config.schema import WorkflowSettings
from cardrun.model.sessions import ARCHIVE, REPORT, SELF_HOSTED, Session
from cardrun.services.document import Inline, without_empty
from cardrun.services.events import SCHEDULE, SUITES_INPUT, SUITES_VARIABLE, Events
from cardrun.services.layout import TESTS, Artifact, Layout
from cardrun.services.own_keys import awaited_jobs, merged, with_defaults
from cardrun.services.service import Service, WorkflowWriter

# Azure has no counterpart to GitHub's "self-hosted" label, but this pool exists everywhere.
_DEFAULT_POOL = "Default"
_SHARD = "$(System.JobPositionInPhase)"
_STATUS_MINUTES = 5
# The values of Build.Reason for each event. Any other reason counts as a start by hand.
_REASONS = {
    "pull_request": ("PullRequest",),
    "push": ("IndividualCI", "BatchedCI"),
    SCHEDULE: ("Schedule",),
}


def document(layout: Layout) -> dict[str, Any]:
    if any("-" in name for name in layout.settings.jobs):
        raise UsageError("On Azure, the names under workflow.jobs are letters, digits and _.")
    if layout.settings.callable:
        raise UsageError("On Azure, no pipeline can call another. Remove workflow.callable.")

    events = layout.events
    pipeline = _triggers(layout.settings, events)

    variables = dict(layout.settings.env)
    parameters = []
    for name, default in layout.settings.inputs.items():
        parameters.append(Inline(name=name, type="string", default=default))
        variables[name] = "${{ parameters." + name + " }}"
    if events.has_suites:
        choice = {"name": SUITES_INPUT, "displayName": events.prompt, "type": "string"}
        parameters.append(Inline(choice, default=" ".join(events.proposed)))
        variables[SUITES_VARIABLE] = "${{ parameters." + SUITES_INPUT + " }}"
    pipeline |= without_empty({"parameters": parameters, "variables": variables})

    jobs = [_job(layout, session) for session in layout.sessions]
    for name, own in layout.settings.jobs.items():
        keys = {**own, **without_empty({"steps": _own_steps(layout, own.get("steps", ()))})}
        jobs.append(merged({"job": name, "pool": _pool(layout.sessions[0])}, keys))
    jobs.append(_status_job(layout))
    if session := layout.publishing:
        terms = ["not(canceled())", "ne(variables['Build.Reason'], 'PullRequest')"]
        terms += [f"eq(dependencies.{name}.result, 'Succeeded')" for name in (ARCHIVE, "status")]
        order = {"dependsOn": [ARCHIVE, "status"], "condition": _join("and", terms)}
        jobs.append(_job(layout, session) | order)
    return {**pipeline, "jobs": [with_defaults(job, layout.settings.job_defaults) for job in jobs]}


def _triggers(settings: WorkflowSettings, events: Events) -> dict[str, Any]:
    paths = without_empty({"include": settings.paths, "exclude": settings.paths_ignore})
    filters = without_empty({"branches": {"include": settings.branches}, "paths": paths})

    triggers: dict[str, Any] = {"trigger": "none", "pr": "none"}
    if events.follows_branches:
        triggers["trigger"] = {"batch": "true", **filters}
    elif settings.git_tags:
        triggers["trigger"] = {"branches": {"exclude": ["*"]}}
    if settings.git_tags:
        triggers["trigger"]["tags"] = {"include": settings.git_tags}
    if "pull_request" in events.automatic:
        drafts = "false" if settings.skip_drafts else "true"
        triggers["pr"] = {"autoCancel": "true", "drafts": drafts, **filters}
    if SCHEDULE in events.automatic:
        # Without `always`, Azure starts no run while the source is unchanged.
        branches = {"include": settings.branches or ["*"]}
        schedule = {"cron": settings.schedule, "branches": branches, "always": "true"}
        triggers["schedules"] = [schedule]
    return triggers


def _job(layout: Layout, session: Session) -> dict[str, Any]:
    job: dict[str, Any] = {
        "job": session.name,
        "dependsOn": session.needs,
        "condition": _condition(layout.settings, layout.events, session),
        "pool": _pool(session),
        "timeoutInMinutes": str(session.minutes),
    }
    if not session.required:
        job["continueOnError"] = "true"
    if session.shards > 1:
        job["strategy"] = Inline(parallel=str(session.shards))
    if layout.store_is_remote:
        job["variables"] = _input_variables(session)

    job["steps"] = _steps(layout, session)
    if "condition" in session.job_keys:
        job["condition"] = job["condition"] or "succeeded()"
    return merged(without_empty(job), session.job_keys, "and({}, {})".format)


def _input_variables(session: Session) -> dict[str, str]:
    variables = {}
    for handover in session.inputs:
        output = f"dependencies.{handover.producer}.outputs['nox.{handover.output}']"
        variables[handover.variable] = f"$[ {output} ]"
    return variables


def _steps(layout: Layout, session: Session) -> list[Any]:
    steps: list[Any] = [
        _checkout_step(layout, session),
        _install_step(layout) | _step_variables(layout),
    ]
    steps += [_download_step(artifact) for artifact in layout.downloads(session)]
    steps += _own_steps(layout, session.before_steps)
    steps.append(_nox_step(layout, session))
    for step in _own_steps(layout, session.after_steps):
        steps.append({**step, "condition": step.get("condition", "always()")})
    steps += _publish_steps(layout, session)

    if session.name == REPORT:
        steps += _own_steps(layout, layout.settings.report_steps)
    return steps


def _own_steps(layout: Layout, steps: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The key `run` means a shell command on every service."""
    own = []
    for step in map(dict, steps):
        if "run" in step:
            folder = {"workingDirectory": layout.folder} if layout.is_in_subfolder else {}
            step = {"bash": step.pop("run"), **folder, **step}
        own.append(step)
    return own


def _checkout_step(layout: Layout, session: Session) -> dict[str, Any]:
    # The archive needs the history to find changed lines.
    depth = "0" if session.name == ARCHIVE else "1"

    step = {"checkout": "self", "displayName": "Check out", "clean": "true", "fetchDepth": depth}
    if layout.needs_submodules(session):
        step["submodules"] = "recursive"
    if layout.needs_lfs(session):
        step["lfs"] = "true"
    return step


def _install_step(layout: Layout) -> dict[str, Any]:
    step = {"bash": layout.install_command, "displayName": "Install cardrun"}
    if layout.is_in_subfolder:
        step["workingDirectory"] = layout.folder
    return step


def _download_step(artifact: Artifact) -> dict[str, Any]:
    target = f"$(System.DefaultWorkingDirectory)/{artifact.folder}"
    if artifact.name == TESTS:
        inputs = {"itemPattern": f"{TESTS}-*/**", "targetPath": target}
    else:
        inputs = {"artifactName": artifact.name, "targetPath": target}
    title = f"Download {artifact.name}"
    return {"task": "DownloadPipelineArtifact@2", "displayName": title, "inputs": inputs}


def _nox_step(layout: Layout, session: Session) -> dict[str, Any]:
    script = layout.nox_command(session, _SHARD)
    if layout.needs_suites(session):
        reasons = {event: "|".join(words) for event, words in _REASONS.items()}
        script = f"{layout.events.shell_case('$BUILD_REASON', reasons)}; {script}"

    step: dict[str, Any] = {"bash": script, "name": "nox", "displayName": session.name}
    if layout.is_in_subfolder:
        step["workingDirectory"] = layout.folder
    return step | _step_variables(layout, layout.secrets())


def _step_variables(layout: Layout, secrets: Sequence[str] = ()) -> dict[str, Any]:
    """The agent exports no secret by itself, and any other variable only in upper case."""
    names = [*[name for name in layout.settings.env if name != name.upper()], *secrets]
    return without_empty({"env": {name: f"$({name})" for name in names}})


def _publish_steps(layout: Layout, session: Session) -> list[dict[str, Any]]:
    artifact = layout.upload(session, _SHARD)
    if not artifact:
        return []

    # An artifact cannot be replaced when its job runs again, so its name holds the attempt.
    publish = {"publish": artifact.folder, "displayName": "Upload the results"}
    with_attempt = {**publish, "artifact": f"{artifact.name}-$(System.JobAttempt)"}
    if layout.store_is_remote or not session.output:
        return [{**with_attempt, "condition": "always()"}]

    if failed_build := layout.upload_of_failed_build(session):
        with_attempt["artifact"] = f"{failed_build.name}-$(System.JobAttempt)"

    # Later jobs ask for this artifact by name, so an attempt that succeeds uses the plain name.
    return [
        {**publish, "artifact": artifact.name},
        {**with_attempt, "condition": "failed()"},
    ]


def _condition(settings: WorkflowSettings, events: Events, session: Session) -> str | None:
    if session.name == REPORT:
        return f"and(not(canceled()), eq(dependencies.{ARCHIVE}.result, 'Succeeded'))"

    terms = []
    if settings.skip_label:
        # Conditions cannot see a pull request's labels. So a variable with the label's name lists
        # the jobs to skip, or says "all".
        word = "all" if session.name == ARCHIVE else session.name
        terms.append(f"not({_has_word(settings.skip_label, word)})")
    if not events.always_start(session.suites):
        terms.append(_is_started(events, session))

    if session.after:
        succeeded = "in(dependencies.{}.result, 'Succeeded', 'SucceededWithIssues')"
        terms += [succeeded.format(name) for name in session.producers]
        return _join("and", ["not(canceled())", "not(failed())", *terms])

    if not terms:
        return None
    return _join("and", ["succeeded()", *terms])


def _is_started(events: Events, session: Session) -> str:
    """The parameter has its default in every run, so it counts only for a start by hand."""
    is_chosen = _join("or", [_has_word(SUITES_VARIABLE, name) for name in session.suites])
    if automatic := _reasons(events.automatic):
        is_chosen = f"and(notIn(variables['Build.Reason'], {automatic}), {is_chosen})"

    if own := _reasons(events.starting(session.suites)):
        return f"or(in(variables['Build.Reason'], {own}), {is_chosen})"
    return is_chosen


def _reasons(events: Iterable[str]) -> str:
    return ", ".join(f"'{reason}'" for event in events for reason in _REASONS.get(event, ()))


def _has_word(variable: str, word: str) -> str:
    return f"contains(format(' {{0}} ', variables['{variable}']), ' {word} ')"


def _join(function: str, terms: list[str]) -> str:
    """Azure's `and` and `or` need at least two arguments."""
    return terms[0] if len(terms) == 1 else f"{function}({', '.join(terms)})"


def _status_job(layout: Layout) -> dict[str, Any]:
    """The job that sums up the run. It fails if any required job did."""
    results = {}
    signs_of_failure = []
    required = [*layout.required_names, *awaited_jobs(layout.settings.jobs)]
    for name in required:
        results[f"result_{name}"] = f"$[ dependencies.{name}.result ]"
        signs_of_failure.append(f"in(variables.result_{name}, 'Failed', 'Canceled')")

    # A job that a cancel keeps from starting may count as skipped.
    signs_of_failure.append(f"ne(variables.result_{ARCHIVE}, variables.result_{REPORT})")
    condition = f"or({', '.join(signs_of_failure)})"
    step = {"bash": "exit 1", "displayName": "Fail if a job did", "condition": condition}

    archive = layout.sessions[0]
    return {
        "job": "status",
        "dependsOn": required,
        "condition": "always()",
        "pool": _pool(archive),
        "timeoutInMinutes": str(_STATUS_MINUTES),
        "variables": results,
        "steps": [{"checkout": "none"}, *_skip_notices(layout), step],
    }


def _skip_notices(layout: Layout) -> list[dict[str, Any]]:
    """A step that says which jobs the variable has skipped. A draft starts no run at all."""
    variable = layout.settings.skip_label
    if not variable:
        return []

    warning = f"##vso[task.logissue type=warning]The variable {variable} skipped $jobs."
    script = layout.skip_script("all", job_prefix="", separator=" ", line=warning)
    return [{"bash": script, "displayName": "Skipped jobs", "env": {"WORDS": f"$({variable})"}}]


def _pool(session: Session) -> Inline:
    """The first label names a hosted image or a pool. The others are demands on a pool's agent."""
    name, *demands = session.runs_on
    if name.startswith("ubuntu-"):
        return Inline(vmImage=name)

    if name == SELF_HOSTED:
        name = _DEFAULT_POOL
    return Inline(without_empty({"name": name, "demands": demands}))


AZURE = Service(
    name="azure",
    marker_variable="TF_BUILD",
    repository_variable="BUILD_REPOSITORY_ID",
    other_repository_variable="BUILD_REPOSITORY_NAME",
    commit_variable="BUILD_SOURCEVERSION",
    run_variable="BUILD_BUILDID",
    attempt=("SYSTEM_JOBATTEMPT", 1),
    schedule=("BUILD_REASON", "Schedule"),
    ref_variable="BUILD_SOURCEBRANCH",
    target_variable="SYSTEM_PULLREQUEST_TARGETBRANCH",
    pull_request_variable="SYSTEM_PULLREQUEST_PULLREQUESTID",
    pull_request_refs=(re.compile(r"refs/pull/(?P<number>\d+)/"),),
    undefined_value="$({name})",
    dialect=LogDialect(
        start_group="##[group]{title}",
        end_group="##[endgroup]",
        annotation=(
            "##vso[task.logissue type=warning;sourcepath={file};linenumber={first}]{message}"
        ),
        percent="%AZP25",
        property_marks=";]",
        # The agent obeys "##[" and "##vso[" anywhere in a line.
        command_start=re.compile(r"^[^\S\n]*:(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE | re.IGNORECASE),
        set_output="##vso[task.setvariable variable={name};isOutput=true]{value}",
    ),
    workflow=WorkflowWriter(".azure-pipelines/{name}.yml", document),
)
