"""Running a job on its nodes: what they need goes there first, and node 0's results come back."""

import os
from contextlib import suppress
from dataclasses import replace

from cardrun.base.errors import Cancelled, CardrunError, Unavailable, UsageError
from cardrun.base.files import make_empty, remove
from cardrun.clusters.place import Request
from cardrun.clusters.pods import SCRATCH, SETTINGS_FOLDER, job_object
from cardrun.config.schema import KUBERNETES
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.finish.disk import as_unavailable
from cardrun.job.finish.publish import Publisher
from cardrun.job.nodes.inputs import open_exchange, share_source, share_wheel
from cardrun.job.nodes.order import NodeOrder
from cardrun.job.nodes.running import RunningNodes
from cardrun.job.prepare.after import check_earlier_jobs
from cardrun.job.prepare.cards import check_cards
from cardrun.job.prepare.workspace import Workspace
from cardrun.job.reached import Reached
from cardrun.model import results
from cardrun.model.codec import dumps
from cardrun.model.results import JobReason, JobResult
from cardrun.process.cancel import deferred
from cardrun.source.tree import SourceTree
from cardrun.stage.checkout import checkout
from cardrun.stage.steps import Steps
from cardrun.store.download import local_path
from cardrun.store.stores import Store
from cardrun.suite.arguments import PytestArguments

# What the nodes need of a CiRun. The client has settled whether the run is kept apart.
_RUN_FIELDS = ("id", "branch", "pull_request", "target", "repository", "is_scheduled", "attempt")


def run_on_nodes(workspace: Workspace, arguments: PytestArguments, start: Reached) -> None:
    context, job = workspace.context, workspace.job
    steps = Steps(context.console)
    publisher = Publisher(context, workspace.options, workspace.findings, steps)
    publisher.begin(start)

    reached, result = start, None
    error: BaseException | None = None
    scratch = make_empty(make_empty(workspace.folder) / "nodes")
    exchange = open_exchange(context, job, scratch)
    try:
        with steps.step("source"):
            archive_url = share_source(workspace, exchange)
            tree = checkout(context, archive_url, workspace.folder / "source")
            reached = replace(reached, tree=tree)
            publisher.mark_unfinished(reached)
            _check(workspace, arguments, tree)
        with steps.step("build"):
            wheel_url, artifacts_url = share_wheel(workspace, tree, exchange)

        order = _make_order(
            workspace, arguments, reached, exchange, (archive_url, wheel_url, artifacts_url)
        )
        request = Request(job, context.settings, context.host.environ, scratch / "order.json")
        request.order.touch(mode=0o600)
        request.order.write_text(dumps(order))
        nodes = RunningNodes(request, context, exchange, order, reached.folder)
        try:
            nodes.run()
        finally:
            result = nodes.result
    except (CardrunError, Cancelled) as caught:
        error = caught
    except Exception as caught:
        error = as_unavailable(caught, start.folder)

    with deferred():
        with suppress(OSError):  # A pod may have written as another user.
            remove(scratch)
            remove(local_path(exchange.url("")) or scratch)
        if result and not error:
            publisher.announce(reached, result, publisher.upload(reached), _error_of(result))
            return
        if result:
            reached = _adopt(result, reached, workspace.findings)
        publisher.finish(reached, error)


def _check(workspace: Workspace, arguments: PytestArguments, tree: SourceTree) -> None:
    """Fail before the build, and before any node is asked for."""
    context, job = workspace.context, workspace.job
    if arguments.debugger_option:
        raise UsageError(
            f"{job.name} has no terminal on its nodes, which {arguments.debugger_option} needs."
        )
    if not arguments.may_narrow:
        check_earlier_jobs(context, job, workspace.options, tree.manifest.content_id)
    check_cards(job, workspace.pool, job.host_cards)
    if job.cluster == KUBERNETES:
        job_object(job.name, job, context.settings, {})
    workspace.plan_all(tree, arguments.selectors)


def _make_order(
    workspace: Workspace,
    arguments: PytestArguments,
    reached: Reached,
    exchange: Store,
    urls: tuple[str, str, str | None],
) -> NodeOrder:
    context, job, options = workspace.context, workspace.job, workspace.options
    assert context.settings.file is not None
    root = str(context.settings.file.parent)
    states = [str(context.state.node(job.name, rank).root) for rank in range(job.nodes)]
    if job.cluster == KUBERNETES:
        root, states = SETTINGS_FOLDER, [f"{SCRATCH}/state"] * job.nodes

    archive_url, wheel_url, artifacts_url = urls
    return NodeOrder(
        job=job.name,
        key=os.urandom(32).hex(),
        root=root,
        states=states,
        store=context.stores.main.url(""),
        exchange=exchange.url(""),
        service=context.ci.service.name if context.ci.service else None,
        run={name: getattr(context.ci, name) for name in _RUN_FIELDS},
        shows_details=context.console.shows_details,
        archive_url=archive_url,
        wheel_url=wheel_url,
        artifacts_url=artifacts_url,
        assignments=[*options.set, "after=[]"],
        fresh=options.fresh,
        shard=options.shard,
        is_only_job=options.is_only_job,
        arguments=arguments,
        rerun=reached.rerun,
    )


def _error_of(result: JobResult) -> CardrunError | None:
    if result.status is not results.Status.ERROR:
        return None
    return (UsageError if result.reason is JobReason.WRONG_USAGE else Unavailable)(result.cause)


def _adopt(result: JobResult, reached: Reached, findings: Findings) -> Reached:
    """Take over what node 0 had found when it was cut short."""
    tests = [*result.remarkable, *result.passed]
    findings.add(BatchOutcome(tests, spans=result.spans, warnings=result.notes))
    return replace(reached, earlier_card_seconds=result.card_seconds, shard=result.shard)
