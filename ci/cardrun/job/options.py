"""What the command line asks of one test job."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Damaged
from cardrun.base.text import redact
from cardrun.config.schema import Settings
from cardrun.envs.runtime import secrets_in
from cardrun.model.codec import loads
from cardrun.model.jobs import Job, JobKind
from cardrun.model.results import JobResult, Outcome, Reason
from cardrun.stage.options import Options
from cardrun.suite.arguments import PytestArguments, read_arguments
from cardrun.suite.schedule.batches import is_shared_batch_name

# With --set for one of these, a job may run other tests than its settings file says.
_SETTINGS_THAT_CHOOSE_TESTS = {
    "unit",
    "cases",
    "bench",
    "exclude",
    "commands",
    "case-cards",
    "pytest-args",
}


def read_pytest_arguments(
    job: Job, options: Options, settings: Settings, environ: Mapping[str, str]
) -> PytestArguments:
    project, root = settings.project, settings.root
    takes_shape = job.kind is JobKind.BENCH
    arguments = read_arguments(options.pytest_words, project, root, takes_shape=takes_shape)

    # pytest reads this variable by itself. We only need to know whether it narrows the run.
    addopts = environ.get("PYTEST_ADDOPTS", "")
    assigned = {assignment.partition("=")[0] for assignment in options.set}
    if "env" in assigned:
        addopts += " " + job.settings.env.get("PYTEST_ADDOPTS", "")
    if "test-env" in assigned:
        addopts += " " + job.settings.test_env.get("PYTEST_ADDOPTS", "")
    inherited = read_arguments(addopts.split(), project, root)

    if inherited.may_narrow or assigned & _SETTINGS_THAT_CHOOSE_TESTS:
        return replace(arguments, may_narrow=True)
    return arguments


def narrow_to_last_failed(
    arguments: PytestArguments, last_result: Path, console: Console
) -> PytestArguments:
    """Select the tests that failed or did not run last time."""
    test_ids = []
    with suppress(FileNotFoundError, Damaged):
        result = loads(JobResult, last_result.read_bytes(), str(last_result))
        for test in result.remarkable:
            if test.outcome is Outcome.FAILED or test.reason is Reason.NOT_RUN:
                test_ids.append(test.id)

    # A process that failed as a whole names no test to come back to.
    if not test_ids or any(is_shared_batch_name(test_id) for test_id in test_ids):
        console.say("The last run names no failed tests, so all of them run.")
        return arguments
    return replace(arguments, selectors=test_ids, may_narrow=True)


def rerun_command(
    job: Job, options: Options, environ: Mapping[str, str], *, last_failed: bool = False
) -> str:
    """The shell command that runs this job again."""
    arguments = []
    if options.archive_url:
        arguments += ["--archive-url", redact(options.archive_url)]
    if options.wheel_url:
        arguments += ["--wheel-url", redact(options.wheel_url)]
    if options.base and job.kind is JobKind.BENCH:
        arguments += ["--base", options.base]
    if options.shard:
        arguments += ["--shard", f"{options.shard.index}/{options.shard.count}"]
    arguments += [f"--set={assignment}" for assignment in options.set]
    arguments += options.pytest_words
    if last_failed:
        arguments.append("--last-failed")

    return shlex.join(_words(job, options, arguments, environ))


def desk_command(
    job: Job, options: Options, settings: Settings, environ: Mapping[str, str]
) -> list[str]:
    """The words of a command for another checkout: it has no URL, no shard and no test's id."""
    typed = read_pytest_arguments(job, options, settings, environ)
    arguments = [f"--set={assignment}" for assignment in options.set]
    if options.base and job.kind is JobKind.BENCH:
        arguments += ["--base", options.base]
    arguments += [*typed.shape, *typed.options]

    # The command is published with the job's result.
    secrets = secrets_in(environ, settings)
    return [secrets.masked(word) for word in _words(job, options, arguments, environ)]


def _words(
    job: Job, options: Options, arguments: Sequence[str], environ: Mapping[str, str]
) -> list[str]:
    words = [*options.command, job.name]
    if arguments:
        words += ["--", *arguments]
    if "CARDRUN_SIMULATE" in environ:
        words.insert(0, f"CARDRUN_SIMULATE={job.settings.simulate}")
    return words
