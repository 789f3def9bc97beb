"""The job graph as a GitLab pipeline."""

from collections.abc import Sequence
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.base.errors import UsageError
from cardrun.config.schema import WorkflowSettings
from cardrun.model.manifests import BUNDLE_JUNIT
from cardrun.model.sessions import ARCHIVE, REPORT, Session
from cardrun.services import patterns, scripts
from cardrun.services.document import Inline, Lines, Quoted, without_empty
from cardrun.services.events import SCHEDULE, SUITES_INPUT, SUITES_VARIABLE
from cardrun.services.layout import STATE, TESTS, Layout
from cardrun.services.own_keys import merged, with_defaults
from cardrun.services.service import Service, WorkflowWriter

_TARGET = "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
_IS_DRAFT = '$CI_MERGE_REQUEST_DRAFT == "true"'
# The value of CI_PIPELINE_SOURCE for each event.
_SOURCES = {"pull_request": "merge_request_event", "push": "push", SCHEDULE: "schedule"}
_BY_HAND = "$CI_PIPELINE_SOURCE =~ /^(web|api|trigger|pipeline|parent_pipeline)$/"
# In a fork's pipeline, origin is the fork, whose branch of that name may hold the change itself.
_SET_BASE = (
    'base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"; '
    f'if [ -n "$base" ]; then git update-ref "refs/remotes/origin/${_TARGET}" "$base" || true; fi'
)
_COVERAGE_XML = STATE.report / "coverage.xml"
# GitLab looks for the XML's files from the repository's top, unless the source is an absolute path.
_NAME_SOURCE_FOLDER = f'sed -i "s|<source>[.]<|<source>$PWD<|" {_COVERAGE_XML} || true'
_MAX_REGEXP_LENGTH = 255
_DEFAULT_STAGE = "test"
_REPORT_STAGE = "report"


def document(layout: Layout) -> dict[str, Any]:
    patterns.check(layout.settings)

    # Without quotes, Ruby reads 0,1 as the number 1, and drops the first colon of :4096:8.
    variables: dict[str, Any] = {}
    for name, value in scripts.common_variables(layout).items():
        variables[name] = Quoted(value.replace("$", "$$"))

    # A new project forbids pipeline variables, so a start by hand gives inputs.
    inputs = {}
    for name, default in layout.settings.inputs.items():
        inputs[name] = Inline(default=Quoted(default.replace("$", "$$")))
        variables[name] = Quoted(f"$[[ inputs.{name} ]]")
    if layout.events.has_suites:
        proposed = " ".join(layout.events.proposed)
        inputs[SUITES_INPUT] = Inline(default=Quoted(proposed), description=layout.events.prompt)
        variables[SUITES_VARIABLE] = Quoted(f"$[[ inputs.{SUITES_INPUT} ]]")

    jobs = {session.name: _job(layout, session) for session in layout.sessions}
    for name, keys in layout.settings.jobs.items():
        if keys.get("stage", _DEFAULT_STAGE) not in (".pre", _DEFAULT_STAGE, _REPORT_STAGE):
            raise UsageError(f"workflow.jobs.{name} must be in the stage .pre, test or report.")
        jobs[name] = merged(
            _runner(layout.sessions[0].runs_on, layout.settings.plain_minutes),
            scripts.own_job(keys, "script"),
        )
    jobs |= _status_jobs(layout)
    # Only a merge request's pipelines cancel each other. A branch's record what those compare with.
    workflow = {"auto_cancel": Inline(on_new_commit="none"), "rules": _triggers(layout)}
    stages = [_DEFAULT_STAGE, _REPORT_STAGE, scripts.STATUS]
    if session := layout.publishing:
        stages.append("publish")
        jobs[session.name + layout.suffix] = {
            **_runner(session.runs_on, session.minutes),
            "stage": stages[-1],
            "dependencies": [ARCHIVE],
            "rules": [{"if": _has_source("pull_request"), "when": "never"}, {"when": "on_success"}],
            "variables": _checkout(layout, session),
            "script": Lines(_script(layout, session)),
        }

    jobs = {name: with_defaults(job, layout.settings.job_defaults) for name, job in jobs.items()}
    header = {"spec": {"inputs": inputs}} if inputs else {}
    return header | {"workflow": workflow, "stages": stages, "variables": variables, "jobs": jobs}


def _triggers(layout: Layout) -> list[dict[str, Any]]:
    settings = layout.settings
    rules: list[dict[str, Any]] = []
    if settings.skip_drafts:
        # Marking a draft as ready starts no pipeline, so a draft must not have a green one.
        rules.append({"if": _IS_DRAFT, "when": "never"})

    for event, branch in (("pull_request", _TARGET), ("push", "CI_COMMIT_BRANCH")):
        if event in layout.events.automatic and (event != "push" or layout.events.follows_branches):
            branches = patterns.any_of(settings.branches or ["**"])
            rule = {"if": f"{_has_source(event)} && ${branch} =~ /^{branches}$/"}
            rules.append(without_empty({**rule, "changes": _changes(settings)}))
            if event == "pull_request":
                rules[-1]["auto_cancel"] = Inline(on_new_commit="interruptible")

    if settings.git_tags:
        is_listed = f"$CI_COMMIT_TAG =~ /^{patterns.any_of(settings.git_tags)}$/"
        rules.append({"if": f"{_has_source('push')} && $CI_COMMIT_TAG && {is_listed}"})
    if SCHEDULE in layout.events.automatic:
        rules.append({"if": _has_source(SCHEDULE)})
    return [*rules, {"if": _BY_HAND}]


def _changes(settings: WorkflowSettings) -> object:
    if not settings.paths_ignore:
        return [patterns.as_ruby_glob(pattern) for pattern in settings.paths]

    # GitLab's patterns cannot leave files out.
    regexp = rf"\A(?!{patterns.any_of(settings.paths_ignore)}\z)"
    if settings.paths:
        regexp += rf"{patterns.any_of(settings.paths)}\z"
    if len(regexp) > _MAX_REGEXP_LENGTH:
        raise UsageError(
            f"GitLab takes {_MAX_REGEXP_LENGTH} characters for 'paths' and 'paths-ignore', "
            f"and these need {len(regexp)}. Use fewer patterns."
        )
    return {"regexp": regexp}


def _job(layout: Layout, session: Session) -> dict[str, Any]:
    job: dict[str, Any] = {
        **_runner(session.runs_on, session.minutes),
        **_order(layout, session),
        "rules": _rules(layout, session),
        "allow_failure": None if session.required else True,
        "parallel": session.shards if session.shards > 1 else None,
        "variables": _checkout(layout, session),
        "script": Lines(_script(layout, session)),
        "after_script": Lines(_after_script(layout, session)),
        "artifacts": _artifacts(layout, session),
    }
    if session.name == REPORT:
        job["coverage"] = r"/^Total coverage: \d+\.?\d*%/"
    if "if" in session.job_keys:
        raise UsageError(f"'job-keys' of {session.name} has 'if', which GitLab's jobs lack.")
    return merged(without_empty(job), session.job_keys)


def _after_script(layout: Layout, session: Session) -> list[str]:
    commands = scripts.user_commands(session.after_steps, "script")
    return [*scripts.enter_folder(layout), *commands] if commands else []


def _runner(labels: Sequence[str], minutes: int) -> dict[str, Any]:
    """A job without tags runs on any runner that takes such jobs."""
    tags = [label for label in labels if not label.startswith("ubuntu-")]
    return without_empty({"tags": tags, "timeout": f"{minutes}m", "interruptible": True})


def _order(layout: Layout, session: Session) -> dict[str, Any]:
    """The keys that say which jobs a job waits for, and whose artifacts it gets."""
    if session.name != REPORT:
        names = dict.fromkeys(session.needs)
        return {
            "needs": [_need(layout, name, with_files=name in session.producers) for name in names]
        }

    # With `needs`, the report would start as soon as a failure has held one job back, while others
    # still run. GitLab also takes only 50 needs, and counts each shard.
    with_files = session.producers
    if not layout.store_is_remote:
        with_files = [other.name for other in layout.sessions if other.name != REPORT]
    return {"stage": _REPORT_STAGE, "when": "always", "dependencies": with_files}


def _need(layout: Layout, name: str, *, with_files: bool) -> Inline:
    """GitLab refuses a pipeline in which a job needs one that its rules have left out."""
    (session,) = (session for session in layout.sessions if session.name == name)
    return Inline(job=name, artifacts=with_files, optional=bool(_rules(layout, session)))


def _rules(layout: Layout, session: Session) -> list[dict[str, str]]:
    rules = []
    if labels := layout.skipping_labels(session):
        has_label = f"$CI_MERGE_REQUEST_LABELS =~ {patterns.word_in_list(labels, ',')}"
        rules.append({"if": has_label, "when": "never"})

    if not layout.events.always_start(session.suites):
        events = [event for event in layout.events.starting(session.suites) if event in _SOURCES]
        is_chosen = f"${SUITES_VARIABLE} =~ {patterns.word_in_list(session.suites, ' ')}"
        rules += [{"if": _has_source(event)} for event in events]
        rules.append({"if": f"{_BY_HAND} && {is_chosen}"})
    elif rules:
        rules.append({"when": "always" if session.name == REPORT else "on_success"})
    return rules


def _has_source(event: str) -> str:
    return f'$CI_PIPELINE_SOURCE == "{_SOURCES[event]}"'


def _checkout(layout: Layout, session: Session) -> Inline:
    # The archive needs the history to find changed lines.
    variables = Inline(GIT_DEPTH="0" if session.name == ARCHIVE else "1")
    if layout.needs_submodules(session):
        variables["GIT_SUBMODULE_STRATEGY"] = "recursive"
    return variables


def _script(layout: Layout, session: Session) -> list[str]:
    commands = [scripts.fetch_target(_TARGET), _SET_BASE] if session.name == ARCHIVE else []
    commands += scripts.preparation(layout, session, "script")
    if layout.needs_suites(session):
        commands.append(layout.events.shell_case("$CI_PIPELINE_SOURCE", _SOURCES))

    nox = layout.nox_command(session, "$CI_NODE_INDEX")
    if session.name == REPORT:
        own = [_NAME_SOURCE_FOLDER] if layout.is_in_subfolder else []
        return commands + scripts.followed_by(nox, layout.settings.report_steps, "script", own)
    return [*commands, nox]


def _artifacts(layout: Layout, session: Session) -> dict[str, Any]:
    folders, files = scripts.uploads(layout, session)
    artifacts: dict[str, Any] = {"when": "always", "paths": folders + files}
    if days := layout.settings.artifact_days:
        artifacts["expire_in"] = f"{days} days"

    if session.is_test:
        junit = layout.from_top(STATE.workflow_download(TESTS) / "*" / BUNDLE_JUNIT)
        artifacts["reports"] = Inline(junit=junit)
    elif session.name == REPORT:
        xml = layout.from_top(_COVERAGE_XML)
        artifacts["reports"] = {"coverage_report": Inline(coverage_format="cobertura", path=xml)}
    return artifacts


def _status_jobs(layout: Layout) -> dict[str, Any]:
    """Exactly one of the two runs, since GitLab tells no job how another has ended."""
    notices = []
    if script := layout.skip_labels_script("The label $word skipped $jobs."):
        notices = ['WORDS="$CI_MERGE_REQUEST_LABELS"', script]

    common = {
        **_runner(layout.sessions[0].runs_on, scripts.STATUS_MINUTES),
        "stage": scripts.STATUS,
        "dependencies": [],
        "variables": Inline(GIT_STRATEGY="none"),
    }
    passed = [*notices, "echo All required jobs passed."]
    failed = ["echo A required job did not pass.", "exit 1"]
    name = scripts.STATUS + layout.suffix
    return {
        f"{name}_passed": {**common, "script": Lines(passed)},
        f"{name}_failed": {**common, "when": "on_failure", "script": failed},
    }


GITLAB = Service(
    name="gitlab",
    marker_variable="GITLAB_CI",
    repository_variable="CI_PROJECT_ID",
    other_repository_variable="CI_PROJECT_PATH",
    commit_variable="CI_COMMIT_SHA",
    open_pull_requests_variable="CI_OPEN_MERGE_REQUESTS",
    run_variable="CI_PIPELINE_ID",
    attempt=("CI_JOB_RETRY_COUNT", 0),
    schedule=("CI_PIPELINE_SOURCE", "schedule"),
    ref_variable="CI_COMMIT_BRANCH",
    target_variable=_TARGET,
    pull_request_variable="CI_MERGE_REQUEST_IID",
    external_pull_request_variable="CI_EXTERNAL_PULL_REQUEST_IID",
    # Its commands need control characters, which cardrun removes from all that tests print.
    dialect=LogDialect(
        start_group="\x1b[0Ksection_start:{time}:step{number}[collapsed=true]\r\x1b[0K{title}",
        end_group="\x1b[0Ksection_end:{time}:step{number}\r\x1b[0K",
    ),
    workflow=WorkflowWriter(".gitlab-ci{suffix}.yml", document, jobs_key=None),
)
