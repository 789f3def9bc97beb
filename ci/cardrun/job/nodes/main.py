"""The program of each node. Its arguments are the order's file, its rank and its address."""

import os
import socket
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Cancelled, CardrunError, NodeLost, Unavailable
from cardrun.base.files import make_empty
from cardrun.config.host import read_host
from cardrun.config.load import load_settings
from cardrun.job.nodes.link import SILENCE_SECONDS, Hello, Link, NodeSilent
from cardrun.job.nodes.order import ADDRESS_KEY, JOB_FOLDER_KEY, Address, NodeOrder
from cardrun.job.nodes.peer import serve_node_0
from cardrun.job.nodes.peers import Peers
from cardrun.job.prepare.workspace import open_workspace
from cardrun.job.run import run_here
from cardrun.model.codec import loads
from cardrun.model.jobs import find_test_job
from cardrun.process.cancel import cancellable, deferred
from cardrun.services import SERVICES
from cardrun.services.detect import CiRun
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.store.download import local_path
from cardrun.store.pack import pack
from cardrun.store.records import Records
from cardrun.store.stores import Store, open_store

_POLL_SECONDS = 0.1


def main(order_file: str, rank: str, address: str) -> int:
    order = loads(NodeOrder, Path(order_file).read_bytes(), order_file)
    console = Console(shows_details=order.shows_details)
    # In a pod, the host's name is not ours.
    hello = Hello(int(rank), os.environ.get("CARDRUN_HOST") or socket.gethostname(), address)
    try:
        with cancellable():
            _run(order, hello, _context(order, hello.rank, console))
    except (CardrunError, OSError) as error:
        console.error(str(error))
        return Unavailable.code
    except Cancelled as cancelled:
        return cancelled.code
    return 0


def _context(order: NodeOrder, rank: int, console: Console) -> Context:
    host = replace(read_host(os.environ), state_dir=Path(order.states[rank]))
    environ = {**host.environ, "CARDRUN_STORE": order.store}
    settings = load_settings(Path(order.root), environ, order.assignments)
    ci = CiRun(
        service=SERVICES.get(order.service or ""), output_file=None, summary_file=None, **order.run
    )
    return Context(settings, host, ci, console)


def _run(order: NodeOrder, hello: Hello, context: Context) -> None:
    folder = local_path(order.exchange)
    if folder and not os.access(folder, os.W_OK):
        state = "may not write to" if folder.is_dir() else "does not see"
        raise Unavailable(
            f"This node {state} {folder}. Mount that at the same path on every node, and run "
            "them as its owner. Or use an S3 store."
        )

    pipeline, job = find_test_job(context.settings, order.job)
    options = Options(
        archive_url=order.archive_url,
        wheel_url=order.wheel_url,
        artifacts_url=order.artifacts_url,
        fresh=order.fresh,
        shard=order.shard,
        is_only_job=order.is_only_job,
    )
    exchange = open_store(order.exchange, context.settings.root, context.access)
    with open_workspace(context, pipeline, job, options) as workspace:
        workspace.folder.mkdir(parents=True, exist_ok=True)
        records = Records(context.access, workspace.folder / "address.json")
        if hello.rank:
            make_empty(workspace.logs)
            connect = partial(
                _connect, records, exchange, order.key, hello, job.settings.lease_timeout
            )
            serve_node_0(workspace, order.arguments, hello.rank, connect)
            return

        announce = partial(records.put, exchange, ADDRESS_KEY, replace=False)
        peers = Peers(job, order.key, hello, announce, workspace.logs)
        publisher, reached, error = run_here(
            replace(workspace, peers=peers), order.arguments, order.rerun
        )
        with deferred():
            if isinstance(error, NodeLost | Cancelled):
                # Only the client knows why, so it publishes this job.
                publisher.write_unpublished(reached, error)
            else:
                publisher.publish(reached, error)
            _hand_over(reached.folder, workspace.folder / "job-folder.tgz", exchange)
            announce(Address(hello.address, port=0))


def _hand_over(folder: Path, scratch: Path, exchange: Store) -> None:
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    pack(scratch, {str(path.relative_to(folder)): path for path in files})
    exchange.put(JOB_FOLDER_KEY, scratch)
    scratch.unlink()


def _connect(
    records: Records, exchange: Store, key: str, hello: Hello, timeout: float
) -> Link | None:
    deadline = time.monotonic() + timeout
    while not (address := records.find(Address, exchange, ADDRESS_KEY)):
        if time.monotonic() > deadline:
            raise NodeSilent(f"Node 0 did not come within {timeout:g} s ('lease-timeout').")
        time.sleep(_POLL_SECONDS)
    if not address.port:
        return None

    try:
        connection = socket.create_connection((address.host, address.port), SILENCE_SECONDS)
    except OSError as error:
        raise OSError(
            f"Node 0 cannot be reached at {address.host}, port {address.port}: {error}."
        ) from error
    link = Link(connection, key, other=0)
    link.send(hello)
    return link


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
