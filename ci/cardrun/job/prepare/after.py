"""Holding a job back if one that its setting `after` names has not passed."""

from cardrun.base.errors import NotRun, Unavailable
from cardrun.job.finish.bundle import read_result
from cardrun.model.jobs import Job
from cardrun.model.keys import bundles_prefix
from cardrun.model.results import JobResult
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.store.bundles import bundles_by_job


def check_earlier_jobs(context: Context, job: Job, options: Options, content_id: str) -> None:
    """Raise if one of them did not pass in this run and on this source. In doubt, the job runs."""
    # The service has decided already, and a runner's own store may hold an earlier attempt.
    is_left_to_service = context.ci.service and set(job.after).isdisjoint(options.sessions)
    if not job.after or (is_left_to_service and not context.settings.top.store_is_remote):
        return

    try:
        results = _earlier_results(context, job, content_id)
    except Unavailable as error:
        context.console.warn(f"'after' is not applied. {error}")
        return

    not_passed = [result.name for result in results if not result.lets_session_pass]
    if not_passed:
        raise NotRun(
            f"It did not run, because {', '.join(not_passed)} did not pass. To run it all the "
            "same, add: -- --set 'after=[]'"
        )

    reported = {result.job for result in results}
    if missing := [name for name in job.after if name not in reported]:
        context.console.say(f"Not waiting for {', '.join(missing)}: the store has no such result.")


def _earlier_results(context: Context, job: Job, content_id: str) -> list[JobResult]:
    prefix = bundles_prefix(context.ci.id, content_id)
    bundles = bundles_by_job(context.stores.own, prefix, partial=False)
    download = context.state.work(job.name) / "earlier-bundle.tar.gz"

    results = []
    for name in job.after:
        for url in bundles.get(name, {}).values():
            result = read_result(context.downloader.fetch(url, download, name))
            if result:
                results.append(result)
    return results
