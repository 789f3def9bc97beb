"""Nodes on Slurm, in a new allocation or in the one that cardrun runs in."""

import re
import sys
from dataclasses import replace

from cardrun.clusters.place import NODE_PROGRAM, Request, Status
from cardrun.clusters.slurm import job_options, without_local_variables
from cardrun.guest.testing.shorten import read_ends
from cardrun.process.run import Process

# Slurm's own address of a node is the one by which the others are known to reach it.
_START_NODE = (
    'address=$(sinfo --all --noheader --nodes="$SLURMD_NODENAME" --format=%o | head -n 1); '
    'exec "$@" "$SLURM_PROCID" "${address:-$SLURMD_NODENAME}"'
)
_SRUN_OPTIONS = (
    "--export=ALL",
    "--input=none",
    # Otherwise the tests' own launchers would take Slurm's MPI for theirs.
    "--mpi=none",
    # Node 0 is to hand over its results, whatever the site's defaults do to a task's neighbours.
    "--kill-on-bad-exit=0",
    "--wait=0",
    # With this, the first SIGINT goes on to the nodes.
    "--disable-status",
)
# As in "srun: error: host2: task 1: Killed" and "srun: error: Node failure on host2".
_FAILURE = re.compile(r"(?m)^(?:srun|salloc): error: (.*\btasks? [\d,-]+: .*|Node failure.*)")
# slurmstepd tells a task why it is ended, as in "*** STEP 7.0 ON host1 CANCELLED ... ***".
_STEP_END = re.compile(r"\*\*\* (STEP .*) \*\*\*")
_SEARCHED_BYTES = 1 << 16


class SlurmNodes:
    poll_seconds = 0.2

    def __init__(self, request: Request) -> None:
        job = request.job
        self._request = request
        shell = request.shell(request.order.with_name("srun.log"))
        self._shell = replace(shell, env=without_local_variables(shell.env))

        # srun expands patterns such as %t, the task's number, in the log's name.
        folder = str(request.order.parent).replace("%", "%%")
        options = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1"]
        options += [f"--job-name={job.name}", f"--output={folder}/{request.log('%t').name}"]
        node = [sys.executable, *NODE_PROGRAM, str(request.order)]
        command = ["/bin/sh", "-c", _START_NODE, "sh", *node]
        argv = ["srun", *_SRUN_OPTIONS, *options, *command]
        if "SLURM_JOB_ID" not in shell.env:
            # To srun, options such as --exclusive would mean one processor for each node.
            argv = ["salloc", f"--job-name={job.name}", *job_options(job), *argv]
        self._srun = Process(self._shell, argv)

    def status(self) -> Status:
        end = self._srun.wait() if self._srun.has_ended else None
        said = (self._shell.log if end else self._shell.draft).read_text(errors="replace")
        # Listing the folder makes a network file system look again for another machine's file.
        log = self._request.log(0)
        has_started = log in log.parent.iterdir()

        reasons = _FAILURE.findall(said)
        if end and not end.ok:
            text = read_ends(log, _SEARCHED_BYTES).decode(errors="replace") if has_started else ""
            reasons = _STEP_END.findall(text) + (reasons or said.splitlines() or [end.cause(0)])
        if reasons:
            return Status(failure=f"Slurm says: {'; '.join(reasons)}.", has_ended=bool(end))

        waiting = "" if has_started or end else " ".join(said.split()) or "Slurm has not answered"
        return Status(waiting=waiting, has_ended=bool(end))

    def stop(self) -> None:
        self._srun.stop()

    def close(self) -> list[str]:
        self._srun.wait()
        return []
