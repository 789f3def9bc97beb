"""The job graph as a Buildkite pipeline.

Buildkite counts a step that its condition has left out as passed. So each step has the whole
condition, and not only what it adds to those of the steps that it depends on.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.base.errors import UsageError
from cardrun.model.sessions import ARCHIVE, REPORT, SELF_HOSTED, Session
from cardrun.services import patterns, scripts
from cardrun.services.document import Inline, without_empty
from cardrun.services.events import SCHEDULE, SUITES_VARIABLE
from cardrun.services.layout import STATE, TESTS, Layout
from cardrun.services.own_keys import awaited_jobs, merged, with_defaults
from cardrun.services.service import MERGE_QUEUE_REF, Service, WorkflowWriter

_TARGET = "BUILDKITE_PULL_REQUEST_BASE_BRANCH"
_QUEUE_TARGET = "BUILDKITE_MERGE_QUEUE_BASE_BRANCH"
_FILTERED = "_in_pull_request"
_SHARD = "$((BUILDKITE_PARALLEL_JOB + 1))"
_IS_NO_PULL_REQUEST = "build.pull_request.id == null"
_IS_PULL_REQUEST = "build.pull_request.id != null"
_IS_ON_BRANCH = f"{_IS_NO_PULL_REQUEST} && build.merge_queue.base_branch == null"
_IS_PUSH = f'build.source == "webhook" && {_IS_ON_BRANCH} && build.tag == null'
_BY_HAND = f'{_IS_NO_PULL_REQUEST} && build.source != "webhook" && build.source != "schedule"'
# A shell's word that tells the event, and its pattern for each. The first match counts.
_EVENT_WORD = f"$BUILDKITE_PULL_REQUEST:$BUILDKITE_SOURCE:${_QUEUE_TARGET}"
_EVENT_PATTERNS = {
    "pull_request": "[0-9]*",
    "merge_group": "false:webhook:?*",
    "push": "false:webhook:",
    SCHEDULE: "false:schedule:*",
}


def document(layout: Layout) -> dict[str, Any]:
    patterns.check(layout.settings)
    layout = _with_merge_queue(layout)

    steps = [_step(layout, session) for session in layout.sessions]
    required = list(layout.required_names)
    if _changed_files(layout) and "pull_request" in layout.events.automatic:
        required += [name + _FILTERED for name in required]
        steps = [*map(_unfiltered, steps), *[_filtered(layout, step) for step in steps]]

    is_started = _is_started(layout, layout.events.suites)
    for name, keys in layout.settings.jobs.items():
        step = _named_step(name, layout.sessions[0].runs_on, layout.settings.plain_minutes)
        own = scripts.own_job(keys, "command")
        steps.append(merged(step | {"if": is_started}, own, _both) | {"key": name})
    required += awaited_jobs(layout.settings.jobs)
    steps += [*_status_steps(layout, required), _untested_branch_step(layout)]
    if session := layout.publishing:
        order = {
            "depends_on": [ARCHIVE, scripts.STATUS + layout.suffix],
            "if": f"{_IS_ON_BRANCH} && ({is_started})",
        }
        steps.append(_step(layout, session) | order)

    steps = [with_defaults(step, layout.settings.job_defaults) for step in steps]
    pipeline: dict[str, Any] = _escaped({"env": scripts.common_variables(layout), "jobs": steps})
    for name, default in layout.settings.inputs.items():
        pipeline["env"][name] = f"${{{name}:-{_escaped(default)}}}"
    return pipeline


def _with_merge_queue(layout: Layout) -> Layout:
    """The pipeline's own settings turn a queue on. By default it tests as a pull request does."""
    automatic = dict(layout.events.automatic)
    if "pull_request" in automatic:
        automatic.setdefault("merge_group", automatic["pull_request"])
    return replace(layout, events=replace(layout.events, automatic=automatic))


def _escaped(data: Any) -> Any:
    """Buildkite would replace each $NAME when the file is uploaded."""
    if isinstance(data, dict):
        return type(data)({key: _escaped(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return [_escaped(item) for item in data]
    if not isinstance(data, str):
        return data

    if "\\$" in data:
        raise UsageError(
            f"Buildkite would remove the backslash of \\$. Move this into a script: {data}"
        )
    return data.replace("$", "$$")


def _step(layout: Layout, session: Session) -> dict[str, Any]:
    folders, files = scripts.uploads(layout, session)
    step = {
        **_named_step(session.name, session.runs_on, session.minutes),
        "depends_on": session.needs,
        "allow_dependency_failure": True if session.name == REPORT else None,
        "if": _condition(layout, session),
        "soft_fail": None if session.required else True,
        "parallelism": session.shards if session.shards > 1 else None,
        "secrets": layout.settings.secrets,
        "command": "\n".join(_commands(layout, session)),
        "artifact_paths": [f"{folder}/**/*" for folder in folders] + files,
    }
    return merged(without_empty(step), session.job_keys, _both)


def _both(condition: str, other: str) -> str:
    return f"({condition}) && ({other})"


def _unfiltered(step: dict[str, Any]) -> dict[str, Any]:
    return step | {"if": f"{_IS_NO_PULL_REQUEST} && {step['if']}"}


def _filtered(layout: Layout, step: dict[str, Any]) -> dict[str, Any]:
    """A step's twin for pull requests. After a push, the filter would see only the last commit."""
    twin = step | {
        "key": step["key"] + _FILTERED,
        "depends_on": [name + _FILTERED for name in step.get("depends_on", ())],
        "if": f"{_IS_PULL_REQUEST} && {step['if']}",
        "if_changed": _changed_files(layout),
    }
    return without_empty(twin)


def _named_step(name: str, labels: Sequence[str], minutes: int) -> dict[str, Any]:
    """The first plain label is the queue. A label such as gpu=h100 asks for an agent's tag."""
    agents = Inline()
    for label in labels:
        key, equals, value = label.partition("=")
        if equals:
            agents[key] = value
        elif label != SELF_HOSTED and not label.startswith("ubuntu-"):
            agents |= {label: "true"} if "queue" in agents else {"queue": label}

    step = {"key": name, "label": name, "agents": agents, "timeout_in_minutes": minutes}
    return without_empty(step)


def _condition(layout: Layout, session: Session) -> str:
    terms = [f"({_is_started(layout, session.suites)})"]
    if layout.settings.skip_drafts:
        terms.append("build.pull_request.draft != true")
    for label in layout.skipping_labels(session):
        terms.append(f'!(build.pull_request.labels includes "{label}")')
    return " && ".join(terms)


def _is_started(layout: Layout, suites: Sequence[str]) -> str:
    events = layout.events
    is_listed = _is_listed(layout)
    pushes = [f"({_IS_PUSH} && build.branch {is_listed})"] if events.follows_branches else []
    if tags := layout.settings.git_tags:
        is_tag = f"build.tag != null && build.tag =~ /^{patterns.any_of(tags)}$/"
        pushes.append(f'(build.source == "webhook" && {is_tag})')
    by_event = {
        "pull_request": f"build.pull_request.base_branch {is_listed}",
        "merge_group": f"build.merge_queue.base_branch {is_listed}",
        "push": " || ".join(pushes),
        SCHEDULE: 'build.source == "schedule"',
    }

    by_hand = _BY_HAND
    if not events.always_start(suites):
        chosen = f'build.env("{SUITES_VARIABLE}")'
        is_chosen = f"{chosen} =~ {patterns.word_in_list(suites, ' ')}"
        if set(suites) & set(events.proposed):
            is_chosen = f"({chosen} == null || {is_chosen})"
        by_hand += f" && {is_chosen}"
    return " || ".join([*[by_event[event] for event in events.starting(suites)], f"({by_hand})"])


def _is_listed(layout: Layout) -> str:
    """What follows a branch's name in a condition."""
    return f"=~ /^{patterns.any_of(layout.settings.branches or ['**'])}$/"


def _changed_files(layout: Layout) -> object:
    settings = layout.settings
    if not settings.paths_ignore:
        return settings.paths
    return Inline(include=settings.paths or ["**"], exclude=settings.paths_ignore)


def _commands(layout: Layout, session: Session) -> list[str]:
    commands = []
    if session.name == ARCHIVE:
        commands.append(f'target="${{{_TARGET}:-${_QUEUE_TARGET}}}"')
        commands.append(scripts.fetch_target("target"))

    commands += _downloads(layout, session)
    commands += scripts.preparation(layout, session, "command")
    if layout.needs_suites(session):
        proposed = " ".join(layout.events.proposed)
        commands.append(f'{SUITES_VARIABLE}="${{{SUITES_VARIABLE}:-{proposed}}}"')
        commands.append(layout.events.shell_case(_EVENT_WORD, _EVENT_PATTERNS))

    nox = layout.nox_command(session, _SHARD)
    if session.name != REPORT:
        return commands + scripts.followed_by(nox, session.after_steps, "command")

    has_passed = f"""grep -qs '"run": "passed"' {STATE.report}/summary.json"""
    annotate = f'buildkite-agent annotate --context {layout.name} --style "$style"'
    annotation = [
        f"if {has_passed}; then style=success; else style=error; fi",
        f"{annotate} < {STATE.report}/summary.md || true",
    ]
    return commands + scripts.followed_by(nox, layout.settings.report_steps, "command", annotation)


def _downloads(layout: Layout, session: Session) -> list[str]:
    download = "buildkite-agent artifact download"
    if layout.store_is_remote:
        files = [layout.from_top(STATE.workflow_outputs(name)) for name in session.producers]
        return [f"{download} '{file}' ." for file in files]

    # If no test job has left anything, the report is to say so.
    return [
        f"{download} '{artifact.folder}/**' .{' || true' if artifact.name == TESTS else ''}"
        for artifact in layout.downloads(session)
    ]


def _status_steps(layout: Layout, required: Sequence[str]) -> list[dict[str, Any]]:
    """`all_passed` runs only if every required step has passed, and tells `status`."""
    all_passed = "all_passed" + layout.suffix
    runs_on = layout.sessions[0].runs_on
    is_started = _is_started(layout, layout.events.suites)

    commands = []
    if layout.settings.skip_drafts:
        refusal = 'echo "A draft skips every job. Mark the pull request as ready."; exit 1'
        commands.append(f'if [ "$BUILDKITE_PULL_REQUEST_DRAFT" = true ]; then {refusal}; fi')
    if script := layout.skip_labels_script("The label $word skipped $jobs."):
        commands += ['WORDS="$BUILDKITE_PULL_REQUEST_LABELS"', script]
    commands.append(f"buildkite-agent meta-data exists {all_passed}")

    return [
        {
            **_named_step(all_passed, runs_on, scripts.STATUS_MINUTES),
            "depends_on": required,
            "if": is_started,
            "command": f"buildkite-agent meta-data set {all_passed} true",
        },
        {
            **_named_step(scripts.STATUS + layout.suffix, runs_on, scripts.STATUS_MINUTES),
            "depends_on": [all_passed],
            "allow_dependency_failure": True,
            "if": is_started,
            "command": "\n".join(commands),
        },
    ]


def _untested_branch_step(layout: Layout) -> dict[str, Any]:
    """A build without jobs passes, and by default a pull request opened later keeps that status."""
    is_started = _is_started(layout, layout.events.suites)
    needs_tests = f"{_IS_PULL_REQUEST} || build.merge_queue.base_branch != null"
    if "pull_request" in layout.events.automatic:
        needs_tests += f" || ({_IS_PUSH} && !(build.branch {_is_listed(layout)}))"
    message = (
        "No job runs for this build, and a pull request must not count that as a pass. Name its "
        "branch in workflow.branches, or leave such builds out in the settings of the pipeline."
    )
    name = "untested_branch" + layout.suffix
    return {
        **_named_step(name, layout.sessions[0].runs_on, scripts.STATUS_MINUTES),
        "if": f"({needs_tests}) && !({is_started})",
        "command": f'echo "{message}"; exit 1',
    }


BUILDKITE = Service(
    name="buildkite",
    marker_variable="BUILDKITE",
    repository_variable="BUILDKITE_PIPELINE_ID",
    other_repository_variable="BUILDKITE_REPO",
    commit_variable="BUILDKITE_COMMIT",
    run_variable="BUILDKITE_BUILD_ID",
    attempt=("BUILDKITE_RETRY_COUNT", 0),
    schedule=("BUILDKITE_SOURCE", "schedule"),
    ref_variable="BUILDKITE_BRANCH",
    tag_variable="BUILDKITE_TAG",
    target_variable=_TARGET,
    pull_request_variable="BUILDKITE_PULL_REQUEST",
    no_pull_request="false",
    pull_request_refs=(MERGE_QUEUE_REF,),
    dialect=LogDialect(
        start_group="--- {title}",
        # A group lasts until the next one starts, and this one is open.
        end_group="+++ cardrun",
        command_start=re.compile(r"^[-+~^](?=[-+~^]{2}\s)", re.MULTILINE),
    ),
    workflow=WorkflowWriter(".buildkite/{name}.yml", document, jobs_key="steps"),
)
