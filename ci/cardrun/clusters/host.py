"""Nodes that are parts of this host."""

import sys

from cardrun.clusters.place import NODE_PROGRAM, Request, Status
from cardrun.process.run import Process


class HostNodes:
    poll_seconds = 0.05

    def __init__(self, request: Request) -> None:
        self._processes = []
        for rank in range(request.job.nodes):
            argv = [sys.executable, *NODE_PROGRAM, str(request.order), str(rank), "127.0.0.1"]
            self._processes.append(Process(request.shell(request.log(rank)), argv))

    def status(self) -> Status:
        ends = {rank: each.wait() for rank, each in enumerate(self._processes) if each.has_ended}
        failures = [f"Node {rank} {end.cause(0)}." for rank, end in ends.items() if not end.ok]
        return Status(failure=" ".join(failures), has_ended=0 in ends)

    def stop(self) -> None:
        for process in self._processes:
            process.stop()

    def close(self) -> list[str]:
        for process in self._processes:
            process.wait()
        return []
