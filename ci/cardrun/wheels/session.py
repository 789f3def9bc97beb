"""The build stage: the session, and what a test job calls when it is given no wheel."""

import time
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.errors import CardrunError, Damaged
from cardrun.base.files import make_empty, remove
from cardrun.envs.resolving import IndexPolicy
from cardrun.envs.runtime import make_runtime
from cardrun.model.codec import dumps
from cardrun.model.jobs import Job, Pipeline
from cardrun.model.keys import build_result_key, bundles_prefix
from cardrun.model.manifests import BUNDLE_RESULT, Manifest
from cardrun.model.results import JobResult, Step, count_outcomes, reason_for, status_for
from cardrun.source.tree import SourceTree
from cardrun.stage.checkout import checkout
from cardrun.stage.context import Context
from cardrun.stage.steps import Steps
from cardrun.state.folder import source_lock_name
from cardrun.store.download import Downloader, local_path
from cardrun.wheels.handover import BuildOutput, copy_to_job_folder
from cardrun.wheels.overlay.stored import store_overlaid_wheel
from cardrun.wheels.reuse import WheelMaker
from cardrun.wheels.stored import was_built_here


def build(context: Context, pipeline: Pipeline, archive_url: str | None, *, fresh: bool) -> None:
    """The build session. A backend that shares a build still has its own folder and outputs."""
    job = pipeline.build
    state = context.state
    steps = Steps(context.console)
    folder = state.job(job.name)
    manifest = None

    with state.lock(source_lock_name(job.name), context.console):
        try:
            with steps.step("source"):
                copy = state.work(job.name) / "unbuilt"
                tree = checkout(context, archive_url, copy, in_place=True)
                manifest = tree.manifest
            with steps.step("build"):
                output = obtain_wheel(context, pipeline, tree, fresh=fresh)
                try:
                    wheel_url = hand_on(context, pipeline, output, manifest.content_id, folder)
                except Damaged as error:
                    output = rebuild_damaged(context, pipeline, tree, error)
                    wheel_url = hand_on(context, pipeline, output, manifest.content_id, folder)
        except CardrunError as error:
            _write_result(job, folder, error, manifest, steps.finished)
            if manifest:
                _store_result(context, job, manifest)
            raise

    _write_result(job, folder, None, manifest, steps.finished, output=output)
    _store_result(context, job, manifest)
    context.output("wheel_url", wheel_url)
    if output.artifacts_url:
        context.output("artifacts_url", output.artifacts_url)


def _store_result(context: Context, job: Job, manifest: Manifest) -> None:
    """The report shows a failed build. A pass replaces the failure of an earlier attempt."""
    key = build_result_key(bundles_prefix(context.ci.id, manifest.content_id), job.name)
    try:
        context.stores.own.put(key, context.state.job(job.name) / BUNDLE_RESULT)
    except CardrunError as error:
        context.console.warn(f"The report will not see this build's result. {error}")


def hand_on(
    context: Context, pipeline: Pipeline, output: BuildOutput, content_id: str, folder: Path
) -> str:
    """Fill a job's folder, and return the URL of one whole wheel of this source."""
    scratch = context.state.work(folder.name) / "overlaid.wheel"
    _verify_remote_files(output, make_empty(scratch), context.downloader)

    wheel_url = output.wheel_url

    if output.overlay:
        wheel_url, output = store_overlaid_wheel(
            output,
            pipeline.shared_build.backend.name,
            context.stores.own,
            context.downloader,
            scratch,
            # A job that reads the store over HTTP cannot make a removed wheel again.
            keep_earlier=bool(context.settings.top.store_public_url),
        )

    copy_to_job_folder(output, folder, content_id, context.downloader)
    remove(scratch)
    return wheel_url


def _verify_remote_files(output: BuildOutput, scratch: Path, downloader: Downloader) -> None:
    """A test job that is given a damaged file cannot make it again."""
    for url in (output.wheel_url, output.artifacts_url, *[wheel.url for wheel in output.further]):
        if url and not local_path(url) and not was_built_here(url):
            downloader.fetch(url, scratch / "file", "wheel").unlink()


def rebuild_damaged(
    context: Context, pipeline: Pipeline, tree: SourceTree, error: Damaged
) -> BuildOutput:
    """Call this if a file of what `obtain_wheel` gave has turned out to be damaged."""
    context.console.warn(f"The stored build is damaged, so it is built again. {error}")
    return obtain_wheel(context, pipeline, tree, fresh=True)


def obtain_wheel(
    context: Context,
    pipeline: Pipeline,
    tree: SourceTree,
    *,
    fresh: bool,
    is_narrowed: bool = False,
) -> BuildOutput:
    """Reuse the stored wheels of this source, or build and store them."""
    job = pipeline.shared_build
    state = context.state
    console = context.console
    runtime = make_runtime(job, context.settings, context.host.environ, state, console)

    with state.lock(job.name, console) as lock:
        maker = WheelMaker(
            context=context,
            job=job,
            tree=tree,
            runtime=runtime,
            lock=lock,
            fresh=fresh,
            policy=index_policy(context, fresh=fresh, is_narrowed=is_narrowed),
            for_backend=pipeline.backend.name,
        )
        try:
            output = maker.obtain(pipeline.wheels)
        except CardrunError as error:
            if maker.has_begun:
                _write_result(job, state.job(job.name), error, tree.manifest)
            raise

        if maker.has_begun:
            _write_result(job, state.job(job.name), None, tree.manifest, output=output)
        return output


def index_policy(context: Context, *, fresh: bool, is_narrowed: bool) -> IndexPolicy:
    may_keep = not fresh and context.ci.service is None and not context.host.environ.get("CI")
    return IndexPolicy(prefers_kept=may_keep and is_narrowed, falls_back=may_keep)


def _write_result(
    job: Job,
    job_folder: Path,
    error: CardrunError | None,
    manifest: Manifest | None,
    steps: Sequence[Step] = (),
    *,
    output: BuildOutput | None = None,
) -> None:
    result = JobResult(
        job=job.name,
        backend=job.backend.name,
        vendor=job.backend.vendor.name,
        status=status_for(error),
        reason=reason_for(error),
        cause=str(error or ""),
        simulated=False,
        cards=[],
        tests=count_outcomes([]),
        commit=manifest.commit if manifest else None,
        branch=manifest.branch if manifest else None,
        allowed_to_fail=job.settings.allow_failure,
        finished=time.time(),
        steps=list(steps),
        overlay=output.overlay.note if output and output.overlay else None,
        reasons=list(output.reasons) if output else [],
    )
    job_folder.mkdir(parents=True, exist_ok=True)
    (job_folder / BUNDLE_RESULT).write_text(dumps(result))
