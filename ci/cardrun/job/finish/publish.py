"""The end of a test job, however far it came: judge it, publish its results, and tell the user."""

from contextlib import suppress
from dataclasses import replace

from cardrun.base.console import Console
from cardrun.base.errors import Cancelled, CardrunError, Failed, NotRun, Unavailable
from cardrun.envs.runtime import secrets_in
from cardrun.history.writing import append_job, origin_of
from cardrun.job.finish.bundle import (
    copy_result,
    make_result,
    pack_bundle,
    write_result,
    write_result_and_junit,
)
from cardrun.job.finish.disk import as_unavailable, full_disk_error, release_room
from cardrun.job.finish.explain import next_steps, summary_line
from cardrun.job.finish.output_files import write_output_files
from cardrun.job.finish.server_logs import with_server_logs
from cardrun.job.finish.verdict import UNFINISHED, Verdict, judge, warnings_for
from cardrun.job.measure import collect_coverage
from cardrun.job.options import JobOptions, desk_command, rerun_command
from cardrun.job.passes.reuse import JobReuse
from cardrun.job.progress import JobProgress
from cardrun.model.keys import bundle_key
from cardrun.model.manifests import BUNDLE_FILE, BUNDLE_RESULT
from cardrun.model.results import JobResult, Status
from cardrun.process.cancel import time_limit_after_cancel
from cardrun.stage.context import Context
from cardrun.stage.steps import Steps

# A cancelled job must be gone within 10 seconds, so it does not wait long for the store.
_UPLOAD_SECONDS_IF_CANCELLED = 3.0
_HISTORY_SECONDS_IF_CANCELLED = 1.0


def withdraw_earlier_result(context: Context, progress: JobProgress) -> None:
    """Call this as soon as the job has its source. If it is killed, the report must know."""
    assert progress.tree is not None
    run = context.ci.id
    content_id = progress.tree.manifest.content_id
    progress.bundle_key = bundle_key(run, content_id, progress.name, partial=progress.partial)

    write_result_and_junit(make_result(progress, UNFINISHED, [], context.ci.branch), progress)
    bundle = pack_bundle(progress, run, ())
    # If the store is still down at the job's end, the job says so then.
    with suppress(Unavailable):
        context.stores.own.put(progress.bundle_key, bundle)


def finish_job(
    context: Context,
    progress: JobProgress,
    options: JobOptions,
    steps: Steps,
    error: BaseException | None,
    *,
    reuse: JobReuse,
) -> None:
    """`error` is what ended the job early, if anything did. Raises if the session is to fail."""
    branch = context.ci.branch
    progress.attempt = context.ci.attempt
    bundle_url = None

    with steps.step("publish"):
        # Tests fail and coverage is lost on a full disk, and neither is the project's fault.
        if not isinstance(error, Cancelled):
            error = full_disk_error(progress.folder, context.state.kept_root) or error
        release_room(progress.folder)
        progress.tests = with_server_logs(progress.tests, progress.folder)
        progress.rerun = desk_command(progress.job, options, context.settings, context.host.environ)

        measured_files: set[str] = set()
        try:
            measured_files = collect_coverage(progress, context.settings.project)
        except Exception as coverage_error:
            error = error or as_unavailable(coverage_error, progress.folder)

        reuse.record(error)
        verdict = judge(progress, error)
        progress.warnings += warnings_for(verdict, progress)

        secrets = secrets_in(context.host.environ, context.settings)
        verdict = replace(verdict, cause=secrets.masked(verdict.cause))
        progress.warnings = [secrets.masked(warning) for warning in progress.warnings]

        result = make_result(progress, verdict, steps.finished, branch)
        write_result_and_junit(result, progress)
        progress.warnings += write_output_files(progress, secrets, is_only_job=options.is_only_job)
        if progress.spans or progress.reused:
            copy_result(progress.folder, context.state.last_result(progress.name))

        if progress.bundle_key:
            try:
                bundle = pack_bundle(progress, context.ci.id, measured_files)
                with time_limit_after_cancel(_UPLOAD_SECONDS_IF_CANCELLED):
                    bundle_url = context.stores.own.put(progress.bundle_key, bundle)
            except (CardrunError, OSError) as upload_error:
                error = _not_published(progress, verdict, error, upload_error)
                verdict = judge(progress, error)
                write_result_and_junit(make_result(progress, verdict, [], branch), progress)
                _repack(progress, context.ci.id, measured_files)

        # A store that has just refused the bundle is not asked again.
        if bundle_url and not isinstance(error, NotRun):
            progress.warnings += _add_to_history(context, progress, result)

    # The bundle's copy of the result cannot hold the time that it took to publish it.
    result = make_result(progress, verdict, steps.finished, branch)
    write_result(result, progress.folder / BUNDLE_RESULT)

    for warning in progress.warnings:
        context.console.warn(warning)
    if bundle_url:
        context.output("coverage_url", bundle_url)

    rerun = rerun_command(progress.job, options, context.host.environ)
    rerun_failed = rerun_command(progress.job, options, context.host.environ, last_failed=True)
    advice = next_steps(progress, rerun, rerun_failed)
    _show_or_raise_verdict(result, verdict, error, advice, context.console)


def _repack(progress: JobProgress, run: str, measured_files: set[str]) -> None:
    """The bundle that stays in the job's folder must hold the job's last verdict."""
    try:
        pack_bundle(progress, run, measured_files)
    except OSError:
        (progress.folder / BUNDLE_FILE).unlink(missing_ok=True)


def _add_to_history(context: Context, progress: JobProgress, result: JobResult) -> list[str]:
    """Return warnings, since a job does not fail for this."""
    assert progress.tree is not None
    origin = origin_of(result, progress.tree.manifest.content_id, context.ci)
    scratch = context.state.work(progress.job.name) / "history.json.gz"
    try:
        with time_limit_after_cancel(_HISTORY_SECONDS_IF_CANCELLED):
            append_job(context.stores.own, result, origin, scratch)
    except (CardrunError, OSError) as error:
        return [f"The job is not added to the history. {error}"]
    return []


def _not_published(
    progress: JobProgress,
    verdict: Verdict,
    earlier_error: BaseException | None,
    upload_error: CardrunError | OSError,
) -> Unavailable:
    if isinstance(upload_error, OSError):
        lines = [str(as_unavailable(upload_error, progress.folder))]
    else:
        lines = [str(upload_error), f"The bundle is kept in {progress.folder / BUNDLE_FILE}."]

    # A store that is down often fails twice in the same way, and once is enough to say.
    is_same_error = earlier_error is not None and earlier_error.args == upload_error.args
    if verdict.cause and not is_same_error:
        lines.insert(0, verdict.cause)
    return Unavailable("\n".join(lines))


def _show_or_raise_verdict(
    result: JobResult, verdict: Verdict, error: BaseException | None, advice: str, console: Console
) -> None:
    summary = summary_line(result)
    if isinstance(error, Cancelled):
        console.say(summary)
        raise error

    if verdict.fails_session(allow_failure=result.allowed_to_fail):
        # Counts would only distract if no process has run.
        heading = f"{summary}\n" if result.spans else f"{result.name}: "
        message = f"{heading}{verdict.cause}\n{advice}"
        if isinstance(error, CardrunError):
            raise type(error)(message) from error
        raise Failed(message)

    if verdict.status is Status.FAILED:
        console.warn(f"{verdict.cause}\n{advice}\nThe job is allowed to fail.")
    console.say(summary)
