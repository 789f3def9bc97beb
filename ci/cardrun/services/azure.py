"""The job graph as an Azure Pipelines file."""

import re
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.services.document import Inline, given
from cardrun.services.layout import TESTS, Layout
from cardrun.services.nodes import ARCHIVE, REPORT, Node
from cardrun.services.service import Service, WorkflowWriter

# Azure has no counterpart to GitHub's "self-hosted" label, but this pool exists everywhere.
_POOLS = {"self-hosted": "Default"}
_SHARD = "$(System.JobPositionInPhase)"


def document(layout: Layout) -> dict[str, Any]:
    settings = layout.settings
    paths = given({"include": settings.paths, "exclude": settings.paths_ignore})
    filters = given({"branches": {"include": settings.branches}, "paths": paths})
    # Azure reads every value as text, and its schema wants them written so.
    pull_request = {
        "autoCancel": "true",
        "drafts": str(not settings.skip_drafts).lower(),
        **filters,
    }
    return {
        "trigger": {"batch": "true", **filters} if "push" in settings.events else "none",
        "pr": pull_request if "pull_request" in settings.events else "none",
        **given({"variables": dict(settings.env)}),
        "jobs": [*(_job(layout, node) for node in layout.nodes), _status(layout)],
    }


def _job(layout: Layout, node: Node) -> dict[str, Any]:
    variables = {
        name: f"$[ dependencies.{giver}.outputs['nox.{output}'] ]"
        for name, giver, output in (node.variables if layout.remote else ())
    }
    return given(
        {
            "job": node.name,
            "dependsOn": node.needs,
            "condition": _condition(layout, node),
            "pool": _pool(node),
            "timeoutInMinutes": str(node.minutes),
            "continueOnError": None if node.required else "true",
            "strategy": Inline(parallel=str(node.shards)) if node.shards > 1 else None,
            "variables": variables,
            "steps": _steps(layout, node),
        }
    )


def _steps(layout: Layout, node: Node) -> list[Any]:
    whole = {"fetchDepth": "0"} if node.name == ARCHIVE else {}
    whole |= {"submodules": "recursive"} if layout.needs_submodules(node) else {}
    folder = {"workingDirectory": layout.folder} if layout.folder != "." else {}
    steps: list[Any] = [{"checkout": "self", "clean": "true", "fetchDepth": "1", **whole}]
    steps.append({"bash": layout.install_command, "displayName": "Install cardrun", **folder})
    for name, path in layout.downloads(node):
        which = {"itemPattern": f"{TESTS}-*/**"} if name == TESTS else {"artifactName": name}
        inputs = which | {"targetPath": f"$(System.DefaultWorkingDirectory)/{path}"}
        steps.append({"task": "DownloadPipelineArtifact@2", "inputs": inputs})
    nox = {"bash": layout.nox_command(node, _SHARD), "name": "nox", "displayName": node.name}
    steps.append(given({**nox, **folder, "env": {name: f"$({name})" for name in layout.secrets}}))
    if upload := layout.upload(node, _SHARD):
        # An artifact cannot be replaced, so only what later jobs ask for by name lacks the attempt.
        (name, path), handed_on = upload, node.gives and not layout.remote
        steps += [{"publish": path, "artifact": name}] if handed_on else []
        when = "failed()" if handed_on else "always()"
        steps.append(
            {"publish": path, "artifact": f"{name}-$(System.JobAttempt)", "condition": when}
        )
    return steps + [*layout.settings.report_steps] * (node.name == REPORT)


def _condition(layout: Layout, node: Node) -> str | None:
    if node.name == REPORT:
        return f"and(not(canceled()), eq(dependencies.{ARCHIVE}.result, 'Succeeded'))"
    if not (label := layout.settings.skip_label):
        return None
    # Conditions cannot see a pull request's labels, so a variable of that name stands in.
    word = "all" if node.name == ARCHIVE else node.name
    return f"and(succeeded(), not(contains(format(' {{0}} ', variables['{label}']), ' {word} ')))"


def _status(layout: Layout) -> dict[str, Any]:
    results = {f"result_{name}": f"$[ dependencies.{name}.result ]" for name in layout.required}
    red = [f"in(variables.{each}, 'Failed', 'Canceled')" for each in results]
    # A job that a cancel keeps from starting may count as skipped.
    red.append(f"ne(variables.result_{ARCHIVE}, variables.result_{REPORT})")
    return {
        "job": "status",
        "dependsOn": layout.required,
        "condition": "always()",
        "pool": _pool(layout.nodes[0]),
        "timeoutInMinutes": "5",
        "variables": results,
        "steps": [{"checkout": "none"}, {"bash": "exit 1", "condition": f"or({', '.join(red)})"}],
    }


def _pool(node: Node) -> Inline:
    first, *demands = node.runs_on
    if first.startswith("ubuntu-"):
        return Inline(vmImage=first)
    return Inline(given({"name": _POOLS.get(first, first), "demands": demands}))


AZURE = Service(
    name="azure",
    marker_variable="TF_BUILD",
    run_variable="BUILD_BUILDID",
    ref_variable="BUILD_SOURCEBRANCH",
    target_variable="SYSTEM_PULLREQUEST_TARGETBRANCH",
    pull_request_variable="SYSTEM_PULLREQUEST_PULLREQUESTID",
    pull_request_refs=(re.compile(r"refs/pull/(?P<number>\d+)/"),),
    dialect=LogDialect(
        start_group="##[group]{title}",
        end_group="##[endgroup]",
        annotation=(
            "##vso[task.logissue type=warning;sourcepath={file};linenumber={first}]{message}"
        ),
        percent="%AZP25",
        # The agent obeys "##[" and "##vso[" anywhere in a line.
        command_start=re.compile(r"^\s*:(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE | re.IGNORECASE),
        set_output="##vso[task.setvariable variable={name};isOutput=true]{value}",
    ),
    workflow=WorkflowWriter(".azure-pipelines/{name}.yml", document),
)
