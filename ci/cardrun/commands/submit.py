"""Running the job graph on a Slurm cluster whose nodes see this checkout."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.base.text import plural
from cardrun.clusters.slurm import JobId, Slurm, resource_options, without_local_variables
from cardrun.clusters.slurm_jobs import SlurmJob, wait_for_jobs
from cardrun.config.host import OUTPUT_FILE_VARIABLE
from cardrun.config.load import imports_cardrun
from cardrun.config.schema import ORDINARY, Settings
from cardrun.hardware.groups import Groups
from cardrun.job.prepare.cards import card_pool
from cardrun.model.jobs import select_pipelines
from cardrun.model.results import Shard, shard_name
from cardrun.model.runs import select_suites
from cardrun.model.sessions import WHEEL_URL, Session, each_after_its_needs, sessions_of
from cardrun.process.cancel import deferred
from cardrun.report.pages.folder import discard_report
from cardrun.services.detect import LOCAL_RUN
from cardrun.stage.archive import archive
from cardrun.stage.context import Context
from cardrun.state.folder import StateFolder

_NOX = ("-m", "nox", "--no-color", "-s")
_RUN = ("-c", "from cardrun.tasks import program; program.run()", "run")


def submit(
    context: Context, backends: Sequence[str], suites: Sequence[str], base: str | None
) -> None:
    settings = context.settings
    console = context.console
    pipelines = select_pipelines(settings, backends)
    chosen = select_suites(settings, pipelines, suites)
    *sessions, report = sessions_of(settings, pipelines, chosen or [ORDINARY])
    suite_options = [f"--suite={name}" for name in chosen]
    sessions.append(replace(report, arguments=[*report.arguments, *suite_options]))

    run = time.strftime("slurm-%Y%m%d-%H%M%S-") + os.urandom(3).hex()
    log_folder = context.state.slurm_run(run)
    log_folder.mkdir(parents=True)
    discard_report(context.state.report)

    environ = without_local_variables(context.host.environ)
    environ["CARDRUN_RUN"] = run if context.ci.id == LOCAL_RUN else context.ci.id
    environ["CARDRUN_ARCHIVE_URL"] = archive(context, base)

    slurm = Slurm(cwd=settings.root, environ=environ)
    submitter = _Submitter(slurm=slurm, settings=settings, state=context.state, folder=log_folder)
    jobs = submitter.jobs

    with context.state.lock(run, console):
        try:
            submitter.submit_all(sessions)
            console.say(f"Submitted {plural(len(jobs), 'job')}. Their logs: {log_folder}")
            wait_for_jobs(slurm, jobs, console)
        finally:
            _cancel_unfinished(slurm, jobs, console)

    summary = context.state.report / "summary.md"
    if summary.exists():
        context.ci.write_summary(summary)

    _raise_if_any_failed(jobs)
    console.say("Every required job passed.")


@dataclass
class _Submitter:
    slurm: Slurm
    settings: Settings
    state: StateFolder
    # The jobs leave their logs, exit codes and outputs here.
    folder: Path
    # The jobs that have been submitted so far.
    jobs: list[SlurmJob] = field(default_factory=list)

    def submit_all(self, sessions: Sequence[Session]) -> None:
        # The archive has been made here, and is not submitted.
        _, *job_sessions, report = sessions
        # Builds come first, and then the test jobs from the most cards to the fewest, because a job
        # may have to wait for those with more cards.
        job_sessions.sort(key=lambda session: (session.is_test, -session.cards))

        # A cancel must not come between submitting a job and noting its id.
        with deferred() as pending_signals:
            for session in (*each_after_its_needs(job_sessions), report):
                if pending_signals:
                    break
                for number in range(1, session.shards + 1):
                    shard = Shard(number, session.shards) if session.shards > 1 else None
                    self.jobs.append(self._submit(session, shard))
                    self._check_cluster(self.jobs[-1])

    def _check_cluster(self, job: SlurmJob) -> None:
        first = self.jobs[0]
        if not job.id.can_wait_for(first.id):
            raise UsageError(
                f"{first.name} went to the cluster {first.id.cluster} and {job.name} to "
                f"{job.id.cluster}, where it cannot wait for the other's jobs. Name the same one "
                "cluster in all slurm-options."
            )

    def _submit(self, session: Session, shard: Shard | None) -> SlurmJob:
        name = shard_name(session.name, shard)
        log = self.folder / f"{name}.log"
        exit_file = self.folder / f"{name}.exit"
        script = self._script(session, shard, exit_file)
        options = resource_options(session, self.settings.of().slurm_options)

        try:
            job_id = self.slurm.submit(
                name, script, log=log, options=options, dependencies=self._dependencies(session)
            )
        except Unavailable as error:
            request = f"{name} ({shlex.join(options)})"
            raise Unavailable(f"{request} was not submitted. {error}") from error

        return SlurmJob(name=name, session=session, id=job_id, log=log, exit_file=exit_file)

    def _script(self, session: Session, shard: Shard | None, exit_file: Path) -> str:
        name = shard_name(session.name, shard)
        argv = [
            sys.executable,
            *(_NOX if imports_cardrun(self.settings.root / "noxfile.py") else _RUN),
            session.name,
            "--",
            *session.arguments,
        ]
        paths = {"CARDRUN_EXIT_FILE": exit_file, OUTPUT_FILE_VARIABLE: self._output_file(name)}
        if shard:
            argv += ["--shard", f"{shard.index}/{shard.count}"]
            # Shards that shared their folders would have to take turns.
            paths["CARDRUN_STATE_DIR"] = self.state.shard(name).root

        lines = [f"export {variable}={shlex.quote(str(path))}" for variable, path in paths.items()]

        # The wheel's URL is known only after the build, so the script reads it from its outputs.
        for handover in session.inputs:
            if handover.output == WHEEL_URL:
                outputs = shlex.quote(str(self._output_file(handover.producer)))
                read_url = f"sed -n s/^{WHEEL_URL}=//p {outputs}"
                lines.append(f'export {handover.variable}="$({read_url})"')

        lines.append(f"exec {shlex.join(argv)}")
        return "\n".join(lines)

    def _output_file(self, name: str) -> Path:
        return self.folder / f"{name}.urls"

    def _dependencies(self, session: Session) -> dict[str, list[JobId]]:
        """The ids of the jobs that a session waits for, by Slurm's kind of dependency."""
        if not session.job:
            # The report comes last, however the other jobs end.
            return {"afterany": [job.id for job in self.jobs]}

        dependencies = {
            "afterok": [job.id for job in self.jobs if job.session.name in session.needs]
        }

        # Slurm knows nothing of card groups, and gives out the lowest free cards. Those make an
        # aligned group only if the backend's jobs with more cards have already got theirs.
        pool = card_pool(self.settings, self.slurm.environ, session.job.backend.name, session.job)
        if pool.vendor.groups != Groups():
            same_build = [job for job in self.jobs if job.session.inputs == session.inputs]
            dependencies["after"] = [
                job.id for job in same_build if job.session.cards > session.cards
            ]

        return dependencies


def _cancel_unfinished(slurm: Slurm, jobs: Sequence[SlurmJob], console: Console) -> None:
    ids = [job.id for job in jobs if not job.state.has_ended]
    if ids:
        slurm.cancel(ids)
        console.say(f"Cancelled Slurm's jobs {', '.join(map(str, ids))}.")


def _raise_if_any_failed(jobs: Sequence[SlurmJob]) -> None:
    failed = [job for job in jobs if job.exit_code and job.session.required]

    # A job that `after` has held back left no exit code, and is not at fault.
    failed_names = {job.session.name for job in failed}
    failed = [job for job in failed if failed_names.isdisjoint(job.session.after)]

    # The jobs after a failed build fail for that reason alone, so only the build is named.
    failed_builds = [job for job in failed if job.session.output == WHEEL_URL]
    if failed_builds:
        failed = failed_builds
    if not failed:
        return

    message = f"These jobs did not pass: {', '.join(job.name for job in failed)}."
    exit_codes = {job.exit_code for job in failed}
    if Unavailable.code in exit_codes:
        raise Unavailable(message)
    if UsageError.code in exit_codes:
        raise UsageError(message)
    raise Failed(message)
