"""Putting nodes on a Slurm cluster, and following them there."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolNotFound, ToolResult, run_tool
from cardrun.services.nodes import Node

_TIMEOUT_SECONDS = 120.0
_FINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
# `sbatch --parsable` prints the job's id, and on some sites the cluster's name after it.
_SUBMITTED_JOB = re.compile(r"^(?P<id>\d+)(;.*)?$", re.MULTILINE)
# Variables that start so hold a user's defaults, which would hide jobs from squeue and scancel.
_FILTER_PREFIXES = ("SQUEUE_", "SCANCEL_")


@dataclass(frozen=True)
class JobState:
    # Slurm's word for the state. It is empty once Slurm forgets the job, soon after its end.
    name: str = ""
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return not self.name or self.name in _FINAL_STATES


def resource_options(node: Node, top_level_options: Sequence[str]) -> list[str]:
    """sbatch's options for a node. One that has no job gets those of the top level."""
    options = [f"--time={node.minutes}", "--nodes=1"]

    job = node.job
    if not job:
        return [*options, *top_level_options]

    if job.cards and job.backend.vendor.has_cards:
        options.append(f"--gres={job.expand(job.settings.gres)}")
    options += [job.expand(option) for option in job.settings.slurm_options]
    return options


@dataclass(frozen=True)
class Slurm:
    cwd: Path
    environ: Mapping[str, str]

    def submit(
        self,
        name: str,
        script: str,
        *,
        log: Path,
        options: Sequence[str],
        dependencies: Mapping[str, list[str]],
    ) -> str:
        """Submit a shell script, and return its job's id.

        `dependencies` has job ids by the kind of dependency, such as afterok.
        """
        # sbatch expands patterns such as %j in the log's name.
        log_pattern = str(log).replace("%", "%%")
        argv = ["sbatch", "--parsable", f"--job-name={name}", "--export=ALL", "--no-requeue"]
        argv.append(f"--output={log_pattern}")

        conditions = [":".join([kind, *ids]) for kind, ids in dependencies.items() if ids]
        if conditions:
            argv.append(f"--dependency={','.join(conditions)}")
            # Otherwise the tests of a failed build would wait for ever, and the report with them.
            argv.append("--kill-on-invalid-dep=yes")

        result = self._run([*argv, *options], stdin=f"#!/bin/sh\n{script}\n")
        _require_success("sbatch", result)

        match = _SUBMITTED_JOB.search(result.output)
        if not match:
            raise Unavailable(f"sbatch named no job for {name}: {result.output.strip()}")
        return match["id"]

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        """The state of each of these jobs, by its id."""
        jobs_option = f"--jobs={','.join(ids)}"
        result = self._run(
            ["squeue", "--noheader", "--states=all", jobs_option, "--format=%i %T %r"]
        )

        states = dict.fromkeys(ids, JobState())
        # squeue has no exit code of its own for jobs that Slurm has forgotten.
        if not result.ok and "Invalid job id" in result.error_text:
            return states
        _require_success("squeue", result)

        for line in result.output.splitlines():
            if line.strip():
                job_id, *name_and_reason = line.split(maxsplit=2)
                states[job_id] = JobState(*name_and_reason)
        return states

    def cancel(self, ids: Iterable[str]) -> None:
        result = self._run(["scancel", "--quiet", *ids])
        _require_success("scancel", result)

    def _run(self, argv: Sequence[str], *, stdin: str = "") -> ToolResult:
        env = {
            name: value
            for name, value in self.environ.items()
            if not name.startswith(_FILTER_PREFIXES)
        }

        try:
            # Ctrl-C does not reach the tool, so we always learn the id of a job that it submits.
            return run_tool(
                argv, env=env, cwd=self.cwd, stdin=os.fsencode(stdin), timeout=_TIMEOUT_SECONDS
            )
        except ToolNotFound as error:
            raise Unavailable(
                f"{argv[0]} is not on PATH. Run this on a login node of a Slurm cluster."
            ) from error


def _require_success(tool: str, result: ToolResult) -> None:
    if not result.ok:
        raise Unavailable(f"{tool} failed: {result.error_text.rstrip('.')}.")
