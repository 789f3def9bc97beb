"""The report's use of the history: remarks on its failures, and a record of its total."""

import fnmatch
import time
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.history.reading import History, HistoryReader, describe_problems
from cardrun.history.remarks import make_remarks, tests_to_remark_on
from cardrun.history.writing import append_coverage, origin_of
from cardrun.model.history import CoverageRecord
from cardrun.model.jobs import Job
from cardrun.model.results import JobResult, Status
from cardrun.report.summary import Summary
from cardrun.services.detect import CiRun
from cardrun.stage.context import Context


def use_history(
    context: Context, summary: Summary, jobs: Sequence[Job], base: str | None, draft: Path
) -> None:
    """A history that cannot be reached costs a note, and never the report."""
    ci = context.ci
    main_branches = context.settings.workflow.branches

    try:
        if results := [result for result in summary.results if tests_to_remark_on(result)]:
            reader = HistoryReader(context.stores.main, context.access)
            branches = _base_branches(results[0].branch, ci.target or base, main_branches)
            _add_remarks(summary, results, reader, branches)

        if record := _coverage_record(summary, jobs, ci):
            append_coverage(context.stores.own, record, draft / "history.json.gz")
    except Unavailable as error:
        summary.notes.append(f"The history is not used. {error}")


def _base_branches(
    own: str | None, named: str | None, main_branches: Sequence[str]
) -> list[str | None]:
    """The branches that a run may be compared with. `named` is its target, or --base."""
    is_on_main = own and any(fnmatch.fnmatchcase(own, pattern) for pattern in main_branches)

    branches: list[str | None] = [named.removeprefix("origin/")] if named else []
    branches += [own] if is_on_main else [*main_branches, own]
    return list(dict.fromkeys(branches))


def _add_remarks(
    summary: Summary,
    results: Sequence[JobResult],
    reader: HistoryReader,
    branches: Sequence[str | None],
) -> None:
    """Compare with the first of these branches that has a history of the jobs."""
    jobs = {result.job for result in results}
    tests = {test.id for result in results for test in tests_to_remark_on(result)}
    started = min(result.started for result in results)

    history = History()
    for branch in branches:
        history = reader.read_recent(branch, jobs, before=started, tests=tests)
        if history.jobs or history.problems:
            break

    if history.problems:
        summary.notes.append(describe_problems(history.problems))
    summary.remarks |= make_remarks(results, history)


def _coverage_record(summary: Summary, jobs: Sequence[Job], ci: CiRun) -> CoverageRecord | None:
    """None for a run that lacks some of its tests, which would show as a drop in coverage."""
    results = summary.test_results
    if not summary.total or summary.faults or not summary.complete or not results:
        return None
    if any(result.status is not Status.PASSED or result.partial for result in results):
        return None

    # Somebody may look at another run's bundles, such as a pull request's, at a desk.
    bundles = [item.bundle for item in summary.inputs if item.bundle]
    if not bundles or any(bundle.run != ci.id for bundle in bundles):
        return None

    return CoverageRecord(
        origin=origin_of(results[0], bundles[0].content_id, ci),
        started=time.time(),
        scope=_scope({result.job for result in results}, jobs),
        percent=summary.total.percent,
        simulated=summary.simulated,
    )


def _scope(ran: set[str], jobs: Sequence[Job]) -> str:
    """Name the jobs that ran. A tag such as cuda or cuda_nightly stands for all of its jobs."""
    names_by_tag: dict[str, set[str]] = {}
    for job in jobs:
        if job.is_measured and job.has_tests:
            tag = f"{job.backend.name}_{job.suite}" if job.suite else job.backend.name
            names_by_tag.setdefault(tag, set()).add(job.name)

    scope = []
    for tag, names in names_by_tag.items():
        scope += [tag] if names <= ran else sorted(names & ran)
    return ", ".join(scope or sorted(ran))
