"""The steps of a GitHub workflow that use an action."""

import re
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import suggest
from cardrun.model.sessions import ARCHIVE, Session
from cardrun.services.document import Inline
from cardrun.services.layout import TESTS, Artifact, Layout

_CHECKOUT = "actions/checkout"
_DOWNLOAD = "actions/download-artifact"
_UPLOAD = "actions/upload-artifact"
_AWS_LOGIN = "aws-actions/configure-aws-credentials"
_VERSIONS = {_CHECKOUT: "v6", _DOWNLOAD: "v7", _UPLOAD: "v6", _AWS_LOGIN: "v6"}

# AWS gives out keys for no shorter and no longer time.
_MIN_ROLE_MINUTES = 15
_MAX_ROLE_MINUTES = 12 * 60


def check_settings(layout: Layout) -> None:
    unused = [name for name in layout.settings.actions if name not in _VERSIONS]
    if unused:
        hint = suggest(unused[0], _VERSIONS)
        raise UsageError(f"workflow.actions names the unused {unused[0]}. {hint}")

    if not layout.settings.aws_role:
        return
    if not layout.store_is_remote:
        raise UsageError("workflow.aws-role is for an S3 store. Set 'store' to s3://bucket/prefix.")
    if not layout.region:
        raise UsageError("workflow.aws-role needs the bucket's region. Set 'store-region'.")


def checkout_step(layout: Layout, session: Session) -> dict[str, Any]:
    inputs: dict[str, Any] = {"persist-credentials": False}
    if session.name == ARCHIVE:
        inputs["fetch-depth"] = 0  # The archive needs the history to find changed lines.
    if layout.needs_submodules(session):
        inputs["submodules"] = "recursive"
    if layout.needs_lfs(session):
        inputs["lfs"] = True
    return _action(layout, "Check out", _CHECKOUT, inputs)


def aws_login_step(layout: Layout, session: Session) -> dict[str, Any]:
    # Keys last one hour by default, and a job needs them most at its end.
    minutes = min(max(session.minutes, _MIN_ROLE_MINUTES), _MAX_ROLE_MINUTES)
    inputs = {
        "role-to-assume": layout.settings.aws_role,
        "aws-region": layout.region,
        "role-duration-seconds": minutes * 60,
    }
    return _action(layout, "Get keys for S3", _AWS_LOGIN, inputs)


def call_suffix(layout: Layout, session: Session) -> str:
    """What tells this call of the workflow from the others of its run."""
    if not layout.settings.callable:
        return ""
    output = "steps.call.outputs.id" if session.name == ARCHIVE else f"needs.{ARCHIVE}.outputs.call"
    return "-${{ " + output + " }}"


def download_steps(layout: Layout, taker: Session, artifact: Artifact) -> list[dict[str, Any]]:
    def download(part: Artifact, key: str = "name") -> dict[str, Any]:
        inputs = {key: part.name + call_suffix(layout, taker), "path": part.folder}
        return _action(layout, f"Download {part.name}", _DOWNLOAD, inputs)

    if artifact.name != TESTS:
        return [download(artifact)]
    if not _has_v3_artifacts(layout):
        return [download(Artifact(f"{TESTS}-*", artifact.folder), "pattern")]

    steps = []
    for session in layout.sessions:
        if session.is_test:
            # A job that was skipped or has failed may have left nothing.
            has_not_passed = f"needs.{session.name}.result != 'success'"
            may_be_missing = {"continue-on-error": "${{ " + has_not_passed + " }}"}
            for part in layout.downloads_of_test_job(session):
                steps.append(download(part) | may_be_missing)

    for build in filter(layout.upload_of_failed_build, layout.sessions):
        part = layout.download_of_failed_build(build)
        may_have_failed = "contains(needs.*.result, 'skipped')"
        steps.append({"if": may_have_failed, **download(part), "continue-on-error": True})
    return steps


def upload_step(layout: Layout, session: Session, artifact: Artifact) -> dict[str, Any]:
    name = artifact.name + call_suffix(layout, session)
    inputs: dict[str, Any] = {"name": name, "path": artifact.folder}
    if not _has_v3_artifacts(layout):
        inputs["overwrite"] = True  # Version 3 lacks this input, and always replaces files.
    inputs["include-hidden-files"] = True
    if layout.settings.artifact_days:
        inputs["retention-days"] = layout.settings.artifact_days
    return _action(layout, f"Upload {artifact.name}", _UPLOAD, inputs) | {"if": "always()"}


def _has_v3_artifacts(layout: Layout) -> bool:
    """GitHub Enterprise Server has no later version, and that one takes no pattern."""
    versions = [layout.settings.actions.get(name, "") for name in (_UPLOAD, _DOWNLOAD)]
    return any(re.match(r"v3\b", version) for version in versions)


def _action(layout: Layout, title: str, name: str, inputs: dict[str, Any]) -> dict[str, Any]:
    default = _VERSIONS[name]
    if name in (_UPLOAD, _DOWNLOAD) and _has_v3_artifacts(layout):
        default = "v3"  # Later versions do not see its artifacts.

    version = layout.settings.actions.get(name, default)
    return {"name": title, "uses": f"{name}@{version}", "with": Inline(inputs)}
