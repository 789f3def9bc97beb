"""Following a job's nodes in any place, and ending them."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from cardrun.base.errors import NodeLost
from cardrun.base.files import make_empty, remove
from cardrun.clusters.host import HostNodes
from cardrun.clusters.kubernetes import KubernetesNodes
from cardrun.clusters.place import Place, Request, Status
from cardrun.clusters.slurm_nodes import SlurmNodes
from cardrun.config.schema import KUBERNETES, SLURM
from cardrun.envs.runtime import secrets_in
from cardrun.guest.testing.shorten import last_lines
from cardrun.job.logs.server_logs import has_error
from cardrun.job.logs.streaming import LogReader
from cardrun.job.nodes.order import JOB_FOLDER_KEY, NodeOrder
from cardrun.model.codec import loads
from cardrun.model.manifests import BUNDLE_RESULT
from cardrun.model.results import JobReason, JobResult
from cardrun.process.cancel import deferred
from cardrun.stage.context import Context
from cardrun.state.folder import StateFolder
from cardrun.store.stores import Store
from cardrun.store.unpack import unpack

_PLACES: dict[str | None, Callable[[Request], Place]] = {
    None: HostNodes,
    SLURM: SlurmNodes,
    KUBERNETES: KubernetesNodes,
}
# After another node's failure, node 0 gets this long to notice that, and to hand over its results.
_SECONDS_TO_NOTICE = 10.0
# After a stop it gets this long. A cancelled job must be gone within 10 seconds.
_SECONDS_TO_END = 4.0
# A cluster may learn of a loss later than node 0 does.
_SECONDS_FOR_REASON = 5.0
_SECONDS_UNTIL_SHOWN = 2.0
_TAIL_LINES = 8

T = TypeVar("T")


class RunningNodes:
    """The nodes of one run, from their start until nothing is left of them."""

    def __init__(
        self, request: Request, context: Context, exchange: Store, order: NodeOrder, folder: Path
    ) -> None:
        self._request = request
        self._context = context
        self._exchange = exchange
        # The job's folder here, and on node 0.
        self._folder = folder
        self._folder_there = StateFolder(Path(order.states[0])).job(order.job)
        self._secrets = secrets_in(context.host.environ, context.settings)
        self._output = LogReader(request.shell(request.log(0)).draft, request.log(0), self._secrets)
        # What node 0 has handed over.
        self.result: JobResult | None = None

    def run(self) -> None:
        """Raise unless node 0 has given the job's verdict."""
        failure = ""
        remove(self._folder_there / "logs")
        with deferred() as signals:
            place = _PLACES[self._request.job.cluster](self._request)
            try:
                failure = self._follow(place, lambda: bool(signals))
                if not self._wait(
                    place, _SECONDS_TO_NOTICE if failure and self._has_started else 0, _has_ended
                ):
                    place.stop()
                    self._wait(place, _SECONDS_TO_END, _has_ended)
                self._fetch_result()
                if (
                    not failure
                    and not signals
                    and self.result
                    and self.result.reason is JobReason.NODE_LOST
                ):
                    failure = self._wait(place, _SECONDS_FOR_REASON, lambda status: status.failure)
            finally:
                place.stop()
                for warning in place.close():
                    self._context.console.warn(warning)
                self._show_output(to_the_end=True)
                logs = self._keep_logs()

        result = self.result
        if result and result.reason not in (JobReason.NODE_LOST, JobReason.CANCELLED):
            return
        failure = failure or (result.cause if result else "Node 0 has left no result.")
        errors = [
            f"{log.stem}: {line}" for log in logs if log.match("node-*") for line in _errors_in(log)
        ]
        # A node that gives node 0 up fails, and the cluster then names that one.
        lines = sorted([failure, *errors], key=lambda line: "error: Node 0 " not in line)
        raise NodeLost("\n".join(lines))

    @property
    def _has_started(self) -> bool:
        return self._output.exists

    def _follow(self, place: Place, is_cancelled: Callable[[], bool]) -> str:
        """Go on until node 0 has ended, or cannot end well. Return what has failed."""
        started = since = time.monotonic()
        last, shown = Status(), ""
        while not is_cancelled():
            status = place.status()
            self._show_output()
            if status.failure or status.has_ended:
                return status.failure

            now = time.monotonic()
            if status.patience != last.patience:
                since = now
            if status.waiting not in ("", shown) and now - started > _SECONDS_UNTIL_SHOWN:
                shown = status.waiting
                self._context.console.say(f"Waiting for nodes. {shown}")
            is_late = now - started > self._request.job.settings.lease_timeout
            if status.waiting and (is_late or now - since > status.patience):
                place.stop()
                return (
                    f"The nodes did not all start within {now - started:.0f} s. {status.waiting}."
                )
            last = status
            time.sleep(place.poll_seconds)
        return ""

    def _wait(self, place: Place, seconds: float, question: Callable[[Status], T]) -> T:
        deadline = time.monotonic() + seconds
        while not (answer := question(place.status())) and time.monotonic() < deadline:
            self._show_output()
            time.sleep(place.poll_seconds)
        return answer

    def _show_output(self, *, to_the_end: bool = False) -> None:
        while self._output.exists and (lines := self._output.new_lines(to_the_end=to_the_end)):
            self._context.console.say(self._with_our_paths("\n".join(lines)))

    def _fetch_result(self) -> None:
        context, scratch = self._context, self._request.order.parent
        if JOB_FOLDER_KEY not in self._exchange.keys(JOB_FOLDER_KEY.partition("/")[0]):
            # Except in a pod, the logs of a node 0 that was killed are still there.
            with suppress(OSError):
                logs = self._folder_there / "logs"
                shutil.copytree(logs, self._folder / "logs", dirs_exist_ok=True)
            return
        file = context.downloader.fetch(
            self._exchange.url(JOB_FOLDER_KEY), scratch / "job.tgz", "results"
        )
        unpack(file, make_empty(self._folder), context.access.limits)
        result_file = self._folder / BUNDLE_RESULT
        result = loads(JobResult, result_file.read_bytes(), str(result_file))
        self.result = replace(result, cause=self._with_our_paths(result.cause))

    def _with_our_paths(self, text: str) -> str:
        return text.replace(str(self._folder_there), str(self._folder))

    def _keep_logs(self) -> list[Path]:
        kept = []
        (self._folder / "logs").mkdir(exist_ok=True)
        for log in sorted(self._request.order.parent.glob("*.log")):
            kept.append(self._folder / "logs" / log.name)
            self._secrets.publish(log, kept[-1])
        return kept


def _has_ended(status: Status) -> bool:
    return status.has_ended


def _errors_in(log: Path) -> list[str]:
    """A node that could not even start the job says why only in its log."""
    lines = last_lines(log, _TAIL_LINES).splitlines()
    return [line for line in lines if has_error(line) or "not found" in line][-2:]
