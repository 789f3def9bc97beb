"""The job graph as a GitHub Actions workflow."""

import re
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.base.errors import UsageError
from cardrun.base.text import suggest
from cardrun.services.document import Inline, given
from cardrun.services.layout import TESTS, Layout
from cardrun.services.nodes import ARCHIVE, REPORT, Node
from cardrun.services.service import Service, WorkflowWriter

_VERSIONS = {
    "actions/checkout": "v6",
    "actions/download-artifact": "v7",
    "actions/upload-artifact": "v6",
}
_SHARD = "${{ matrix.shard }}"


def document(layout: Layout) -> dict[str, Any]:
    for name in layout.settings.actions.keys() - _VERSIONS.keys():
        raise UsageError(f"workflow.actions names the unused {name}. {suggest(name, _VERSIONS)}")
    jobs = {node.name: _job(layout, node) for node in layout.nodes}
    return given(
        {
            "name": layout.name,
            "on": _triggers(layout),
            "permissions": Inline(contents="read"),
            "concurrency": {
                "group": "${{ github.workflow }}-${{ github.ref }}",
                # A run on a branch goes on, since it records what pull requests compare with.
                "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
            },
            "env": dict(layout.settings.env),
            "defaults": Inline(run={"working-directory": layout.folder})
            if layout.folder != "."
            else None,
            "jobs": jobs | {f"status{layout.suffix}": _status(layout)},
        }
    )


def _triggers(layout: Layout) -> dict[str, Any]:
    settings = layout.settings
    filters: dict[str, Any] = {"branches": settings.branches, "paths-ignore": settings.paths_ignore}
    if settings.paths:  # GitHub takes one key or the other.
        filters["paths"] = [*settings.paths, *(f"!{each}" for each in filters.pop("paths-ignore"))]
    triggers = {event: given(filters) for event in settings.events}
    if "merge_group" in triggers:
        triggers["merge_group"] = given({"branches": settings.branches})  # It takes no paths.
    # What was skipped must run once the reason is gone.
    more = ["ready_for_review"] * settings.skip_drafts + ["unlabeled"] * bool(settings.skip_label)
    if more and "pull_request" in triggers:
        triggers["pull_request"]["types"] = ["opened", "synchronize", "reopened", *more]
    return triggers | {"workflow_dispatch": {}}


def _job(layout: Layout, node: Node) -> dict[str, Any]:
    hands_on = layout.remote and node.gives
    matrix = Inline(shard=list(range(1, node.shards + 1)))
    return given(
        {
            "needs": node.needs,
            "if": _condition(layout, node),
            "runs-on": _runs_on(node),
            "timeout-minutes": node.minutes,
            "environment": layout.settings.environment,
            "strategy": {"fail-fast": False, "matrix": matrix} if node.shards > 1 else None,
            "outputs": {node.gives: _of(f"steps.nox.outputs.{node.gives}")} if hands_on else None,
            "steps": _steps(layout, node),
        }
    )


def _steps(layout: Layout, node: Node) -> list[Any]:
    def action(name: str, inputs: dict[str, Any]) -> dict[str, Any]:
        version = layout.settings.actions.get(name, _VERSIONS[name])
        return {"uses": f"{name}@{version}", "with": Inline(inputs)}

    whole: dict[str, Any] = {"fetch-depth": 0} if node.name == ARCHIVE else {}
    whole |= {"submodules": "recursive"} if layout.needs_submodules(node) else {}
    steps: list[Any] = [action("actions/checkout", {"persist-credentials": False, **whole})]
    steps.append({"run": layout.install_command})
    for name, path in layout.downloads(node):
        which = {"pattern": f"{TESTS}-*"} if name == TESTS else {"name": name}
        steps.append(action("actions/download-artifact", which | {"path": path}))
    taken = node.variables if layout.remote else ()
    env = {name: _of(f"needs.{giver}.outputs.{output}") for name, giver, output in taken}
    env |= {name: _of(f"secrets.{name}") for name in layout.secrets}
    step_id = "nox" if layout.remote and node.gives else None
    steps.append(given({"id": step_id, "run": layout.nox_command(node, _SHARD), "env": env}))
    if upload := layout.upload(node, _SHARD):
        name, path = upload
        inputs = {"name": name, "path": path, "overwrite": True, "include-hidden-files": True}
        steps.append({"if": "always()", **action("actions/upload-artifact", inputs)})
    return steps + [*layout.settings.report_steps] * (node.name == REPORT)


def _condition(layout: Layout, node: Node) -> str | None:
    if node.name == REPORT:
        return _of(f"!cancelled() && needs.{ARCHIVE}.result == 'success'")
    settings, terms = layout.settings, []
    if settings.skip_drafts and node.name == ARCHIVE:
        terms.append("!github.event.pull_request.draft")
    if settings.skip_label:
        label = settings.skip_label + ("" if node.name == ARCHIVE else f":{node.name}")
        terms.append(f"!contains(github.event.pull_request.labels.*.name, '{label}')")
    return _of(" && ".join(terms)) if terms else None


def _status(layout: Layout) -> dict[str, Any]:
    red = [f"contains(needs.*.result, '{each}')" for each in ("failure", "cancelled")]
    # A job that a cancel keeps from starting may count as skipped.
    red.append(f"needs.{ARCHIVE}.result != needs.{REPORT}.result")
    # Nothing is checked out here.
    here = {"working-directory": "."} if layout.folder != "." else {}
    return {
        "needs": layout.required,
        "if": "always()",
        "runs-on": _runs_on(layout.nodes[0]),
        "timeout-minutes": 5,
        "steps": [{"if": " || ".join(red), "run": "exit 1", **here}],
    }


def _runs_on(node: Node) -> object:
    return node.runs_on[0] if len(node.runs_on) == 1 else node.runs_on


def _of(expression: str) -> str:
    return "${{ " + expression + " }}"


GITHUB = Service(
    name="github",
    marker_variable="GITHUB_ACTIONS",
    run_variable="GITHUB_RUN_ID",
    ref_variable="GITHUB_REF",
    target_variable="GITHUB_BASE_REF",
    pull_request_variable="GITHUB_HEAD_REF",
    pull_request_refs=(
        re.compile(r"refs/pull/(?P<number>\d+)/"),
        # The merge queue tests a pull request on a branch of its own.
        re.compile(r"(refs/heads/)?gh-readonly-queue/(?P<target>.+)/pr-(?P<number>\d+)-"),
    ),
    output_file_variable="GITHUB_OUTPUT",
    summary_file_variable="GITHUB_STEP_SUMMARY",
    dialect=LogDialect(
        start_group="::group::{title}",
        end_group="::endgroup::",
        annotation="::warning file={file},line={first},endLine={last}::{message}",
        percent="%25",
        # The runner obeys "::" at the start of a line, and the older "##[" anywhere.
        command_start=re.compile(r"^\s*:(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE | re.IGNORECASE),
    ),
    workflow=WorkflowWriter(".github/workflows/{name}.yml", document),
)
