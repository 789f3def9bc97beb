"""What every node but the first does: install the job, and then start what node 0 asks for."""

import select
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from cardrun.base.errors import CardrunError, NodeLost, Unavailable
from cardrun.base.files import make_empty, remove
from cardrun.base.text import first_few
from cardrun.base.tree import Snapshot
from cardrun.guest.protocol import ANSWERS_FILE, FAILURE_MARK, RANKS_FOLDER
from cardrun.hardware.cards import Card
from cardrun.job.execute.held_cards import MAX_MEMORY_SECONDS, SECONDS_BETWEEN_PROBES
from cardrun.job.execute.launch import Starter, TestProcess
from cardrun.job.execute.pytest_command import EVENTS_FILE
from cardrun.job.execute.reruns import may_rerun
from cardrun.job.logs.workdir import keeping_shared_logs
from cardrun.job.measure import Measured, collect_coverage
from cardrun.job.nodes.link import (
    POLL_SECONDS,
    Chunk,
    Done,
    Ended,
    Events,
    Failure,
    Finish,
    Link,
    NodeSilent,
    Ready,
    Start,
    Stop,
    Take,
)
from cardrun.job.prepare.workspace import Workspace
from cardrun.job.source_copy import CopyWatcher, take_snapshot
from cardrun.process.run import ProcessResult
from cardrun.stage.steps import Steps
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.outcome.retries import BatchResults

_OUTPUT_LOG = "output.log"
_TAIL_LINES = 40


def serve_node_0(
    workspace: Workspace, arguments: PytestArguments, rank: int, connect: Callable[[], Link | None]
) -> None:
    """Node 0 gives the verdict, so it is told of every error. `connect` waits until it listens."""
    link = None

    def connected() -> Link:
        nonlocal link
        link = link or connect()
        if link is None:
            raise NodeLost("Node 0 has ended.")
        return link

    try:
        _serve(workspace, arguments, rank, connected)
    except NodeSilent:
        raise  # Only our own failure makes the cluster end the job.
    except NodeLost as error:
        workspace.context.console.say(str(error))
    except CardrunError as error:
        workspace.context.console.error(str(error))
        with suppress(NodeLost):
            connected().send_files(workspace.logs, ["**/*"], is_log=True)
            text = str(error).replace(str(workspace.logs), f"the job's logs/node-{rank}")
            connected().send(Failure(text, error.code))
            connected().wait_until_closed()


def _serve(
    workspace: Workspace, arguments: PytestArguments, rank: int, connect: Callable[[], Link]
) -> None:
    context, job = workspace.context, workspace.job
    findings = workspace.findings
    tree = workspace.copy_source()
    plan = workspace.plan_all(tree, arguments.selectors)
    installation, shell = workspace.build_and_install(
        tree, plan.pytest_settings, Steps(context.console)
    )
    files_before = take_snapshot(tree.folder)
    data = make_empty(workspace.folder / "data")

    link = connect()
    take = link.wait()
    assert isinstance(take, Take)
    with ExitStack() as stack:
        stack.enter_context(
            keeping_shared_logs(shell, job.settings.keep_logs, files_before, findings)
        )
        watcher = CopyWatcher(tree.folder, stack) if may_rerun(job, plan.batches) else None
        cards = take.cards
        if cards is None:
            leased, shell = workspace.lease_cards(take.count, shell, stack)
            cards = leased.cards
        link.send(Ready(cards))

        coverage_folder = data if job.is_measured else None
        starter = stack.enter_context(
            workspace.starter(installation, shell, plan, arguments, coverage_folder=coverage_folder)
        )
        starter = replace(starter, rank=rank, files_before=files_before)
        # The copy of the source before the last process of each batch.
        snapshots: dict[str, Snapshot] = {}
        while not isinstance(message := link.wait(), Finish):
            if not isinstance(message, Start):
                continue  # It was meant for a twin that has ended meanwhile.
            if watcher:
                before = snapshots.get(message.batch) if message.is_rerun else None
                if before is not None and (changes := watcher.changes_to_undo(before, 0)):
                    watcher.undo(changes)
                snapshots[message.batch] = watcher.snapshot()
            link.send(_run_twin(starter, message, cards, link, workspace))

    outbox = make_empty(workspace.folder / "outbox")
    if job.is_measured:
        measured = Measured(data, installation, tree)
        collect_coverage(measured, job, context.settings.project, findings).write(outbox / "data")
    link.sizes.clear()
    link.send_files(outbox, ["*"], is_log=False)
    link.send_files(workspace.logs, ["**/*"], is_log=True)
    link.send(Done(findings.notes, findings.source_imports))
    link.wait_until_closed()


def _run_twin(
    starter: Starter, start: Start, held: Sequence[Card], link: Link, workspace: Workspace
) -> Ended:
    batch = next(batch for batch in starter.plan.batches if batch.key == start.batch)
    indices = start.team["members"][starter.rank]["cards"]
    cards = [card for card in held if card.index in indices]
    earlier = BatchResults(batch.name, indices, retries=0, stop_at_first_failure=False)
    earlier.done, earlier.first_collected = set(start.done), start.first_collected

    link.sizes.clear()
    twin = starter.start(batch, cards, earlier, start.team)
    try:
        _follow(twin, link, starter.rank)
    except BaseException as error:
        # Node 0 must learn of the loss before its tests fail for it.
        if not isinstance(error, CardrunError):
            link.close()
        raise
    finally:
        twin.stop()
        result = twin.wait()
        has_failed = not result.ok or twin.first_failure_time() is not None
        workspace.findings.note(*twin.close(has_failed=has_failed))

    twin.shell.check(result, batch.name)
    if result.stuck:
        raise Unavailable(f"Even SIGKILL did not end {result.stuck[0]}. Its driver may be stuck.")
    if result.leaked:
        workspace.findings.note(
            f"{batch.name} left processes running, now ended: {first_few(result.leaked)}"
        )
    ended = Ended(result, twin.shell.tail(_TAIL_LINES + result.stacks.count("\n")))
    has_launcher = start.team["has_launcher"]
    if has_launcher and result.ok and not any(twin.new_events()):
        ended = Ended(
            ProcessResult(code=1), f"{ended.tail}\nThe launcher has started no rank here."
        )

    # A test may have written any file anew, so all are sent again.
    logs = twin.shell.log.with_suffix("")
    logs.mkdir(exist_ok=True)
    if has_launcher and twin.shell.log.stat().st_size:
        shutil.move(twin.shell.log, logs / _OUTPUT_LOG)
    remove(twin.shell.log)
    link.send_files(logs, ["**/*"], is_log=True)
    remove(logs)
    _wait_for_memory(workspace, cards)
    return ended


def _follow(twin: TestProcess, link: Link, rank: int) -> None:
    """Keep node 0 up to date, so that little is lost if this node is."""
    output = twin.extra_logs / _OUTPUT_LOG
    shared = [f"{RANKS_FOLDER}/*", ANSWERS_FILE.format(rank=rank), FAILURE_MARK]
    last_message = time.monotonic()
    unsent = b""
    with (twin.folder / EVENTS_FILE).open("rb") as events:
        has_ended = False
        while not has_ended:
            ready, _, _ = select.select([link.fileno(), twin.fileno()], [], [], POLL_SECONDS)
            has_ended = twin.fileno() in ready
            message = link.receive() if link.fileno() in ready else None
            last_message = time.monotonic() if message else last_message
            link.check_silence(last_message)
            if isinstance(message, Chunk):
                link.write_chunk(message, twin.folder)
            elif isinstance(message, Stop):
                twin.stop()

            # Events are read first and sent last, so that the logs which they speak of are there.
            lines, line_end, unsent = (unsent + events.read()).rpartition(b"\n")
            if (
                twin.batch.demand.launcher
                and not output.exists()
                and twin.shell.draft.stat().st_size
            ):
                output.symlink_to(twin.shell.draft)
            link.send_files(twin.extra_logs, ["*.log"], is_log=True)
            if lines:
                link.send(Events(lines + line_end))
            link.send_files(twin.folder, shared, is_log=False)
    output.unlink(missing_ok=True)


def _wait_for_memory(workspace: Workspace, cards: Sequence[Card]) -> None:
    """A driver may free a card's memory some seconds after its process has ended."""
    pool = workspace.pool
    keys = {card.key for card in cards}
    deadline = time.monotonic() + MAX_MEMORY_SECONDS
    while keys and time.monotonic() < deadline:
        try:
            busy = [card for card in pool.probe() if card.key in keys and pool.vendor.is_busy(card)]
        except Unavailable:
            return
        if not busy:
            return
        time.sleep(SECONDS_BETWEEN_PROBES)
