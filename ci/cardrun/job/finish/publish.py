"""The end of a test job, however far it came: judge it, publish its results, and tell the user."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Cancelled, CardrunError, Failed, NotRun, Unavailable, Unfinished
from cardrun.base.files import make_empty
from cardrun.base.masking import Secrets
from cardrun.envs.runtime import secrets_in
from cardrun.history.writing import append_job, origin_of
from cardrun.job.findings import Findings
from cardrun.job.finish.bundle import (
    copy_result,
    pack_bundle,
    write_result,
    write_result_and_junit,
)
from cardrun.job.finish.disk import as_unavailable, full_disk_error, release_room, reserve_room
from cardrun.job.finish.explain import next_steps, summary_line
from cardrun.job.finish.output_files import write_output_files
from cardrun.job.finish.verdict import conclude
from cardrun.job.measure import collect_coverage
from cardrun.job.options import rerun_command
from cardrun.job.reached import Reached
from cardrun.model.keys import bundle_key
from cardrun.model.manifests import BUNDLE_DATA, BUNDLE_FILE, BUNDLE_RESULT
from cardrun.model.results import JobReason, JobResult, Status
from cardrun.process.cancel import time_limit_after_cancel
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.stage.steps import Steps

# A cancelled job must be gone within 10 seconds, so it does not wait long for the store.
_UPLOAD_SECONDS_IF_CANCELLED = 3.0
_HISTORY_SECONDS_IF_CANCELLED = 1.0


@dataclass(frozen=True)
class Publisher:
    context: Context
    options: Options
    findings: Findings
    steps: Steps

    def begin(self, start: Reached) -> None:
        make_empty(start.folder)
        (start.folder / "logs").mkdir()
        reserve_room(start.folder)
        self.mark_unfinished(start)

    def mark_unfinished(self, reached: Reached) -> None:
        """Withdraw the job's earlier result. If the job is killed, the report must know."""
        result = self._write(reached, Unfinished("The job is running, or was killed."))
        if reached.tree:
            pack_bundle(reached, result, ())
            # If the store is still down at the job's end, the job says so then.
            with suppress(Unavailable):
                self.upload(reached)

    def finish(self, reached: Reached, error: BaseException | None) -> None:
        """`error` is what ended the job early, if anything did. Raises if the session fails."""
        self.announce(reached, *self.publish(reached, error))

    def write_unpublished(self, reached: Reached, error: BaseException) -> None:
        release_room(reached.folder)
        self._write(reached, error)

    def publish(
        self, reached: Reached, error: BaseException | None
    ) -> tuple[JobResult, str | None, BaseException | None]:
        """Also return the bundle's URL, and the job's error."""
        context = self.context
        with self.steps.step("publish"):
            # Tests fail and coverage is lost on a full disk, and neither is the project's fault.
            if not isinstance(error, Cancelled):
                error = full_disk_error(reached.folder, context.state.kept_root) or error
            release_room(reached.folder)
            bundle_url, error = self._publish(reached, error)

        # The bundle's copy of the result cannot hold the time that it took to publish it.
        result = self._conclude(reached, error)
        write_result(result, reached.folder / BUNDLE_RESULT)
        return result, bundle_url, error

    def announce(
        self,
        reached: Reached,
        result: JobResult,
        bundle_url: str | None,
        error: BaseException | None,
    ) -> None:
        context = self.context
        if result.spans or result.reused:
            copy_result(reached.folder, context.state.last_result(reached.name))
        for note in result.notes:
            context.console.warn(note)
        if bundle_url:
            context.output("coverage_url", bundle_url)

        environ = context.host.environ
        rerun = rerun_command(reached.job, self.options, environ)
        rerun_failed = rerun_command(reached.job, self.options, environ, last_failed=True)
        advice = next_steps(result, reached.folder, rerun, rerun_failed)
        _show_or_raise_verdict(result, error, advice, context.console)

    def _publish(
        self, reached: Reached, error: BaseException | None
    ) -> tuple[str | None, BaseException | None]:
        """Return the bundle's URL, and the job's error, which may be that it has none."""
        findings = self.findings
        measured_files: set[str] = set()
        try:
            measured_files = self._write_coverage(reached)
        except Exception as coverage_error:
            error = error or as_unavailable(coverage_error, reached.folder)
        if reached.restored and reached.restored.recorder:
            is_whole = not reached.is_partial(findings)
            reached.restored.recorder.record(findings, reached.measured, error, is_whole=is_whole)

        result = self._write(reached, error)
        write_output_files(reached, findings, self._secrets, is_only_job=self.options.is_only_job)
        if not reached.tree:
            return None, error

        try:
            pack_bundle(reached, result, measured_files)
            with time_limit_after_cancel(_UPLOAD_SECONDS_IF_CANCELLED):
                bundle_url = self.upload(reached)
        except (CardrunError, OSError) as upload_error:
            error = _not_published(reached.folder, result.cause, error, upload_error)
            _repack(reached, self._write(reached, error), measured_files)
            return None, error

        if not isinstance(error, NotRun):
            self._add_to_history(result, reached.tree)
        return bundle_url, error

    @cached_property
    def _secrets(self) -> Secrets:
        return secrets_in(self.context.host.environ, self.context.settings)

    def _conclude(self, reached: Reached, error: BaseException | None) -> JobResult:
        steps = self.steps.finished
        return conclude(reached, self.findings, error, steps=steps, secrets=self._secrets)

    def _write(self, reached: Reached, error: BaseException | None) -> JobResult:
        result = self._conclude(reached, error)
        write_result_and_junit(result, self.findings.tests, reached.folder)
        return result

    def _write_coverage(self, reached: Reached) -> set[str]:
        """Return the files that the job's data has."""
        if not reached.measured:
            return set()

        checkout = self.context.settings.project
        data = collect_coverage(reached.measured, reached.job, checkout, self.findings)
        data.write(reached.folder / BUNDLE_DATA)
        return data.files

    def upload(self, reached: Reached) -> str:
        assert reached.tree is not None
        content_id = reached.tree.manifest.content_id
        key = bundle_key(reached.ci.id, content_id, reached.name, partial=reached.is_narrowed)
        return self.context.stores.own.put(key, reached.folder / BUNDLE_FILE)

    def _add_to_history(self, result: JobResult, tree: SourceTree) -> None:
        """A job does not fail for this."""
        context = self.context
        origin = origin_of(result, tree.manifest.content_id, context.ci)
        scratch = context.state.work(result.job) / "history.json.gz"
        try:
            with time_limit_after_cancel(_HISTORY_SECONDS_IF_CANCELLED):
                append_job(context.stores.own, result, origin, scratch)
        except (CardrunError, OSError) as error:
            self.findings.note(f"The job is not added to the history. {error}")


def _repack(reached: Reached, result: JobResult, measured_files: set[str]) -> None:
    """The bundle that stays in the job's folder must hold the job's last verdict."""
    try:
        pack_bundle(reached, result, measured_files)
    except OSError:
        (reached.folder / BUNDLE_FILE).unlink(missing_ok=True)


def _not_published(
    folder: Path,
    earlier_cause: str,
    earlier_error: BaseException | None,
    upload_error: CardrunError | OSError,
) -> Unavailable:
    if isinstance(upload_error, OSError):
        lines = [str(as_unavailable(upload_error, folder))]
    else:
        lines = [str(upload_error), f"The bundle is kept in {folder / BUNDLE_FILE}."]

    # A store that is down often fails twice in the same way, and once is enough to say.
    is_same_error = earlier_error is not None and earlier_error.args == upload_error.args
    if earlier_cause and not is_same_error:
        lines.insert(0, earlier_cause)
    return Unavailable("\n".join(lines))


def _show_or_raise_verdict(
    result: JobResult, error: BaseException | None, advice: str, console: Console
) -> None:
    summary = summary_line(result)
    if isinstance(error, Cancelled):
        console.say(summary)
        raise error

    if not result.lets_session_pass:
        # Counts would only distract if no process has run.
        nothing = "no results" if result.reason is JobReason.NODE_LOST else "no test ran"
        verdict = summary if result.spans else f"{result.name} {result.status}: {nothing}"
        message = f"{result.cause}\n{advice}\n{verdict}"
        if isinstance(error, CardrunError):
            raise type(error)(message) from error
        raise Failed(message)

    if result.status is Status.FAILED:
        console.warn(f"{result.cause}\n{advice}\nThe job is allowed to fail.")
    console.say(summary)
