"""The job graph as every service needs it: who waits for whom, and what each hands on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.errors import UsageError
from cardrun.config.schema import ORDINARY, Settings
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.order import in_order
from cardrun.model.runs import suite_name, suites_with_tests

# The names of the sessions that belong to no backend.
ARCHIVE = "archive"
REPORT = "coverage_report"
# This is a task. It has a job in a workflow, after the one that sums up the run.
PUBLISH = "publish_wheels"

# The names of the outputs that sessions hand on.
ARCHIVE_URL = "archive_url"
WHEEL_URL = "wheel_url"

# The label of a job that needs real cards, where the settings name no runner.
SELF_HOSTED = "self-hosted"


@dataclass(frozen=True)
class Handover:
    """A URL that a session takes from an earlier session."""

    # The output's name, and the name of the session that gives it.
    output: str
    producer: str

    @property
    def variable(self) -> str:
        """The variable through which a session can take the URL."""
        return f"CARDRUN_{self.output.upper()}"

    @property
    def option(self) -> str:
        """The option through which a session can take the URL."""
        return "--" + self.output.replace("_", "-")


@dataclass(frozen=True)
class Session:
    """One nox session on one machine, or on one for each shard."""

    name: str
    runs_on: Sequence[str]
    minutes: int
    # The names of the sessions that it waits for.
    needs: Sequence[str] = ()
    # Those of them that the setting `after` names. It also runs if they are skipped.
    after: Sequence[str] = ()
    # The archive and the report have no job.
    job: Job | None = None
    inputs: Sequence[Handover] = ()
    # The name of the URL that it hands on.
    output: str | None = None
    # The session's options.
    arguments: Sequence[str] = ()
    # Whether the run fails if this session does.
    required: bool = True
    # It runs if any of these suites does. The archive and the report serve them all.
    suites: Sequence[str] = ()

    @property
    def before_steps(self) -> Sequence[Mapping[str, object]]:
        return self.job.settings.before_steps if self.job else ()

    @property
    def after_steps(self) -> Sequence[Mapping[str, object]]:
        return self.job.settings.after_steps if self.job else ()

    @property
    def job_keys(self) -> Mapping[str, object]:
        return self.job.settings.job_keys if self.job else {}

    @property
    def producers(self) -> list[str]:
        """The sessions without whose outputs it cannot run."""
        return [handover.producer for handover in self.inputs]

    @property
    def is_test(self) -> bool:
        return self.job is not None and self.job.kind is not JobKind.BUILD

    @property
    def cards(self) -> int:
        return self.job.host_cards if self.job else 0

    @property
    def shards(self) -> int:
        if self.job and self.is_test:
            return self.job.settings.shards
        return 1


_SOURCE = Handover(output=ARCHIVE_URL, producer=ARCHIVE)


def sessions_of(
    settings: Settings, pipelines: Sequence[Pipeline], suites: Sequence[str]
) -> list[Session]:
    """List the archive, the jobs of these suites and the report, each after all that it needs."""
    tests = []
    for pipeline in pipelines:
        tests += [job for job in pipeline.jobs_with_tests if suite_name(job) in suites]
    if all(job.kind is JobKind.BENCH for job in tests):
        raise UsageError(_why_no_tests(pipelines))

    plain_runner = settings.workflow.plain_runs_on
    plain_minutes = settings.workflow.plain_minutes
    archive = Session(
        name=ARCHIVE, runs_on=plain_runner, minutes=plain_minutes, output=ARCHIVE_URL, suites=suites
    )

    builds = {pipeline.backend.name: pipeline.shared_build for pipeline in pipelines}
    job_sessions = []
    for build in {build.name: build for build in builds.values()}.values():
        users = [job for job in tests if builds[job.backend.name].name == build.name]
        # An ordinary run checks that a backend builds, even before it has tests.
        if users or ORDINARY in suites:
            job_sessions.append(_build_session(build, users, plain_runner))
        job_sessions += [_test_session(job, build, plain_runner) for job in users]

    job_sessions = _with_after(job_sessions)

    backend_options = []
    for pipeline in pipelines:
        backend_options += ["--backend", pipeline.backend.name]

    report = Session(
        name=REPORT,
        runs_on=plain_runner,
        minutes=plain_minutes,
        needs=[ARCHIVE, *[session.name for session in job_sessions if session.is_test]],
        inputs=[_SOURCE],
        arguments=backend_options,
        suites=suites,
    )
    return [archive, *job_sessions, report]


def each_after_its_needs(sessions: Sequence[Session]) -> list[Session]:
    by_name = {session.name: session for session in sessions}
    return [
        by_name[name] for name in in_order({session.name: session.needs for session in sessions})
    ]


def _with_after(sessions: Sequence[Session]) -> list[Session]:
    """A job waits only for those that are among these sessions."""
    names = {session.name for session in sessions}
    completed = []
    for session in sessions:
        after = [name for name in (session.job.after if session.job else ()) if name in names]
        completed.append(replace(session, after=after, needs=[*session.needs, *after]))
    ordered = each_after_its_needs(completed)

    # A required job is skipped when one that it needs fails, and that must not pass.
    required = {session.name for session in ordered if session.required}
    for session in reversed(ordered):
        if session.name in required:
            required.update(session.needs)
    return [replace(session, required=session.name in required) for session in ordered]


def _why_no_tests(pipelines: Sequence[Pipeline]) -> str:
    suites = [name for name in suites_with_tests(pipelines) if name != ORDINARY]
    if suites:
        return f"Only suites have tests to run. Name one, as in --suite {suites[0]}."
    return "No job has tests to run. Set 'unit' or 'cases'."


def _build_session(build: Job, users: Sequence[Job], plain_runner: Sequence[str]) -> Session:
    """`users` are the test jobs that install its wheel."""
    return Session(
        name=build.name,
        runs_on=_runner_labels(build, plain_runner),
        minutes=build.settings.job_minutes,
        needs=[ARCHIVE],
        job=build,
        inputs=[_SOURCE],
        output=WHEEL_URL,
        required=not build.settings.allow_failure,
        suites=list(dict.fromkeys(suite_name(job) for job in users or [build])),
    )


def _test_session(job: Job, build: Job, plain_runner: Sequence[str]) -> Session:
    return Session(
        name=job.name,
        runs_on=_runner_labels(job, plain_runner),
        minutes=job.settings.job_minutes,
        needs=[ARCHIVE, build.name],
        job=job,
        inputs=[_SOURCE, Handover(output=WHEEL_URL, producer=build.name)],
        required=not job.settings.allow_failure,
        suites=[suite_name(job)],
    )


def _runner_labels(job: Job, plain_runner: Sequence[str]) -> Sequence[str]:
    labels = list(job.settings.runs_on)
    if not job.host_cards:
        # A build, or a job that runs on a cluster, drops the labels that ask for a number of cards.
        labels = [label for label in labels if "{cards}" not in label]
    if labels:
        return [job.expand(label.replace("{cards}", str(job.host_cards))) for label in labels]

    if job.cluster or (job.backend.vendor.has_cards and not job.is_simulated):
        return [SELF_HOSTED]
    return plain_runner
