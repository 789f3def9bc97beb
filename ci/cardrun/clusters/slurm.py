"""Putting sessions on a Slurm cluster, and following them there."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.tools import ToolNotFound, ToolResult, run_tool
from cardrun.config.schema import KUBERNETES
from cardrun.hardware.vendor import CARD_VARIABLES
from cardrun.model.jobs import Job
from cardrun.model.sessions import Session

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
# `sbatch --parsable` prints the job's id, and under --clusters the cluster's name after it.
_SUBMITTED_JOB = re.compile(r"^(?P<number>\d+)(;(?P<cluster>.*))?$", re.MULTILINE)
# In a federation, the bits above these tell on which cluster a job was submitted.
_LOCAL_ID_BITS = 26
# Variables that start so hold a user's defaults, which would hide jobs from squeue and scancel.
_FILTER_PREFIXES = ("SQUEUE_", "SCANCEL_")


# These variables speak of this machine or of this step of a workflow, so the jobs do not get them.
_LOCAL_VARIABLE = re.compile(
    rf"""{CARD_VARIABLES}
        | GITHUB_OUTPUT | GITHUB_STEP_SUMMARY
        | COVERAGE_.+_URL | CARDRUN_(WHEEL_URL|OUTPUT_FILE|STAGE_RESULTS)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class JobId:
    number: int
    # This is empty for the cluster that Slurm's commands ask by default.
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else str(self.number)

    def can_wait_for(self, other: "JobId") -> bool:
        """Only the clusters of a federation know each other's jobs."""
        if self.cluster == other.cluster or not self.cluster or not other.cluster:
            return True
        return all(job.number >> _LOCAL_ID_BITS for job in (self, other))


@dataclass(frozen=True)
class SlurmState:
    # Slurm's word for the state. It is empty once Slurm forgets the job, soon after its end.
    name: str = ""
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return not self.name or self.name in _FINAL_STATES


def resource_options(session: Session, top_level_options: Sequence[str]) -> list[str]:
    """sbatch's options for a session. One that only starts pods, or has no job, needs little."""
    if session.job and session.job.cluster != KUBERNETES:
        return job_options(session.job)
    return [f"--time={session.minutes}", "--nodes=1", *top_level_options]


def job_options(job: Job) -> list[str]:
    """What sbatch and salloc are to ask for."""
    options = [f"--time={job.settings.job_minutes}"]
    if job.cluster:
        options += [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1"]
    else:
        options.append("--nodes=1")
        job = replace(job, cards=job.host_cards)

    if job.cards and job.backend.vendor.has_cards:
        options.append(f"--gres={job.expand(job.settings.gres)}")
    return options + [job.expand(option) for option in job.settings.slurm_options]


def without_local_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _LOCAL_VARIABLE.fullmatch(name)}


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
        dependencies: Mapping[str, list[JobId]],
    ) -> JobId:
        """Submit a shell script, and return its job's id.

        `dependencies` has job ids by the kind of dependency, such as afterok.
        """
        # sbatch expands patterns such as %j in the log's name.
        log_pattern = str(log).replace("%", "%%")
        argv = ["sbatch", "--parsable", f"--job-name={name}", "--export=ALL", "--no-requeue"]
        argv.append(f"--output={log_pattern}")

        conditions = [":".join([kind, *_numbers(ids)]) for kind, ids in dependencies.items() if ids]
        if conditions:
            argv.append(f"--dependency={','.join(conditions)}")
            # Otherwise the tests of a failed build would wait for ever, and the report with them.
            argv.append("--kill-on-invalid-dep=yes")

        result = self._run([*argv, *options], stdin=f"#!/bin/sh\n{script}\n")
        _require_success("sbatch", result)

        match = _SUBMITTED_JOB.search(result.output)
        if not match:
            raise Unavailable(f"sbatch named no job for {name}: {result.output.strip()}")
        return JobId(int(match["number"]), (match["cluster"] or "").strip())

    def try_out(self, options: Sequence[str]) -> None:
        """Raise if Slurm would refuse a job with these options."""
        _require_success("srun", self._run(["srun", "--test-only", *options, "true"]))

    def states(self, ids: Sequence[JobId]) -> dict[JobId, SlurmState]:
        """The state of each of these jobs, by its id."""
        states = {}
        for cluster, cluster_ids in _by_cluster(ids).items():
            known = self._states_on(cluster, cluster_ids)
            for job_id in cluster_ids:
                states[job_id] = known.get(str(job_id.number), SlurmState())
        return states

    def _states_on(self, cluster: str, ids: Sequence[JobId]) -> dict[str, SlurmState]:
        argv = ["squeue", "--noheader", "--states=all", f"--jobs={','.join(_numbers(ids))}"]
        result = self._run([*argv, "--format=%i %T %r", *_cluster_options(cluster)])

        # squeue has no exit code of its own for jobs that Slurm has forgotten.
        if not result.ok and "Invalid job id" in result.error_text:
            return {}
        _require_success("squeue", result)

        states = {}
        for line in result.output.splitlines():
            if line.strip():
                number, *name_and_reason = line.split(maxsplit=2)
                states[number] = SlurmState(*name_and_reason)
        return states

    def cancel(self, ids: Iterable[JobId]) -> None:
        # A cluster that is down must not keep the others' jobs running.
        results = []
        for cluster, cluster_ids in _by_cluster(ids).items():
            argv = ["scancel", "--quiet", *_cluster_options(cluster), *_numbers(cluster_ids)]
            results.append(self._run(argv))

        for result in results:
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


def _numbers(ids: Iterable[JobId]) -> list[str]:
    return [str(job_id.number) for job_id in ids]


def _by_cluster(ids: Iterable[JobId]) -> dict[str, list[JobId]]:
    groups: dict[str, list[JobId]] = {}
    for job_id in ids:
        groups.setdefault(job_id.cluster, []).append(job_id)
    return groups


def _cluster_options(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _require_success(tool: str, result: ToolResult) -> None:
    if not result.ok:
        raise Unavailable(f"{tool} failed: {result.error_text.rstrip('.')}.")
