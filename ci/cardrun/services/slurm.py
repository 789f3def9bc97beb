"""Putting nodes on a Slurm cluster, and following them there."""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.services.nodes import Node

_PATIENCE = 120.0
_ENDED = re.compile(
    "COMPLETED|FAILED|CANCELLED|TIMEOUT|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|BOOT_FAIL|DEADLINE"
)


@dataclass(frozen=True)
class State:
    # Empty for a job that Slurm has forgotten, which it does soon after its end.
    name: str = ""
    reason: str = ""

    @property
    def ended(self) -> bool:
        return not self.name or bool(_ENDED.fullmatch(self.name))


def resources(node: Node, options: Sequence[str]) -> list[str]:
    """sbatch's options for a node. `options` are the top level's, for those that are no job."""
    own = [f"--time={node.minutes}", "--nodes=1"]
    if not (job := node.job):
        return [*own, *options]
    if job.cards and job.backend.vendor.has_cards:
        own.append(f"--gres={job.expand(job.settings.gres)}")
    return [*own, *map(job.expand, job.settings.slurm_options)]


@dataclass(frozen=True)
class Slurm:
    cwd: Path
    environ: Mapping[str, str]

    def submit(
        self,
        name: str,
        script: str,
        log: Path,
        options: Sequence[str],
        after: Mapping[str, list[str]],
    ) -> str:
        """`after` has job ids by the kind of dependency, such as afterok."""
        waits = ",".join(":".join([kind, *ids]) for kind, ids in after.items() if ids)
        said = self._run(
            *("sbatch", "--parsable", f"--job-name={name}", "--export=ALL", "--no-requeue"),
            f"--output={str(log).replace('%', '%%')}",
            # Otherwise the tests of a failed build would wait for ever, and the report with them.
            *([f"--dependency={waits}", "--kill-on-invalid-dep=yes"] if waits else []),
            *options,
            script=f"#!/bin/sh\n{script}\n",
        )
        if not (found := re.search(r"(?m)^(\d+)(;.*)?$", said)):
            raise Unavailable(f"sbatch named no job for {name}: {said.strip()}")
        return found[1]

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        try:
            said = self._run(
                "squeue",
                "--noheader",
                "--states=all",
                f"--jobs={','.join(ids)}",
                "--format=%i %T %r",
            )
        except Unavailable as error:
            if "Invalid job id" not in str(error):
                raise
            said = ""
        rows = (line.split(maxsplit=2) for line in said.splitlines() if line.strip())
        return dict.fromkeys(ids, State()) | {first: State(*rest) for first, *rest in rows}

    def cancel(self, ids: Iterable[str]) -> None:
        self._run("scancel", "--quiet", *ids)

    def _run(self, *argv: str, script: str = "") -> str:
        # These hold a user's defaults, which would hide jobs from squeue and scancel.
        env = {k: v for k, v in self.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        try:
            done = subprocess.run(
                argv,
                cwd=self.cwd,
                env=env,
                input=script,
                capture_output=True,
                text=True,
                timeout=_PATIENCE,
                check=False,
                start_new_session=True,  # Ctrl-C must not part a job from its id.
            )
        except FileNotFoundError:
            raise Unavailable(
                f"{argv[0]} is not on PATH. Run this on a login node of a Slurm cluster."
            ) from None
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{argv[0]} gave no answer in {_PATIENCE:g} s.") from None
        if done.returncode:
            raise Unavailable(f"{argv[0]} failed: {' '.join(done.stderr.split()).rstrip('.')}.")
        return done.stdout
