"""Saying what a job's last run has reused, and why it built, installed or ran the rest."""

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within
from cardrun.model.codec import loads
from cardrun.model.jobs import JobKind, find_test_job, job_graph
from cardrun.model.manifests import BUNDLE_RESULT
from cardrun.model.results import JobResult
from cardrun.stage.context import Context


def why(context: Context, job_name: str, path: str | None) -> None:
    builds = {line.build.name: line.build for line in job_graph(context.settings).values()}
    job = builds.get(job_name) or find_test_job(context.settings, job_name)[1]
    file = context.state.job(job.name) / BUNDLE_RESULT
    if not file.is_file():
        raise UsageError(f"{job.name} has not run in this checkout.")

    result = loads(JobResult, file.read_bytes(), str(file))
    groups = [(f"Reused {origin.phrase()}:", origin.files) for origin in result.reused_from]
    groups += [(f"Ran. {group.reason}", group.files) for group in result.ran_again]
    if not path:
        for reason in result.reasons:
            context.console.say(reason)
    if job.kind is JobKind.BUILD:
        return
    if not groups:
        cause = "it ended before that" if job.reuses_passes else "'reuse-passes' does not apply"
        context.console.say(f"The last run of {result.name} did not look for passes: {cause}.")
        return

    wanted = (path or ".").partition("::")[0].removeprefix("./").rstrip("/")
    lines = []
    for heading, files in groups:
        if shown := [f"  {name}" for name in files if is_within(name, wanted)]:
            lines += [heading, *shown]
    if not lines:
        raise UsageError(f"The last run of {result.name} neither ran nor reused {path}.")
    context.console.say("\n".join(lines))
