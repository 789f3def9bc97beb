"""The job graph as every service needs it: who waits for whom, and what each hands on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cardrun.base.errors import UsageError
from cardrun.config.schema import Settings
from cardrun.model.jobs import Job, JobKind, Pipeline

ARCHIVE, REPORT = "archive", "coverage_report"


@dataclass(frozen=True)
class Node:
    """One nox session on one machine, or on one for each shard."""

    name: str
    runs_on: Sequence[str]
    minutes: int
    needs: Sequence[str] = ()
    # None for the archive and the report.
    job: Job | None = None
    # The output that it hands on, and those that it takes, each with the node that gives it.
    gives: str | None = None
    takes: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    required: bool = True

    @property
    def is_test(self) -> bool:
        return bool(self.job and self.job.kind is not JobKind.BUILD)

    @property
    def shards(self) -> int:
        return self.job.settings.shards if self.job and self.is_test else 1

    @property
    def variables(self) -> list[tuple[str, str, str]]:
        """Each variable through which it takes a URL, with the giver and the output's name."""
        return [(f"CARDRUN_{name.upper()}", giver, name) for name, giver in self.takes.items()]


def nodes_of(settings: Settings, pipelines: Sequence[Pipeline]) -> list[Node]:
    """In an order in which each comes after those that it needs."""
    plain, minutes = settings.workflow.plain_runs_on, settings.workflow.plain_minutes
    source = {"archive_url": ARCHIVE}

    def node(job: Job, gives: str | None, takes: dict[str, str], serves: Sequence[Job]) -> Node:
        labels, needs = _labels(job, plain), list(takes.values())
        # A required job is skipped when its build fails, and that must not pass.
        required = not all(each.settings.allow_failure for each in (job, *serves))
        return Node(
            job.name, labels, job.settings.job_minutes, needs, job, gives, takes, (), required
        )

    nodes = [Node(ARCHIVE, plain, minutes, gives="archive_url")]
    for pipeline in pipelines:
        nodes.append(node(pipeline.build, "wheel_url", source, pipeline.jobs_with_tests))
        built = source | {"wheel_url": pipeline.build.name}
        nodes += [node(job, None, built, ()) for job in pipeline.jobs_with_tests]
    tests = [each.name for each in nodes if each.is_test]
    if not any(each.measured_jobs for each in pipelines):
        raise UsageError("No job has tests to run. Set 'unit' or 'cases'.")
    backends = [word for each in pipelines for word in ("--backend", each.backend.name)]
    return [
        *nodes,
        Node(REPORT, plain, minutes, [ARCHIVE, *tests], takes=source, arguments=backends),
    ]


def _labels(job: Job, plain: Sequence[str]) -> Sequence[str]:
    own = [job.expand(each) for each in job.settings.runs_on if job.cards or "{cards}" not in each]
    needs_cards = job.backend.vendor.has_cards and not job.settings.simulate
    return own or (["self-hosted"] if needs_cards else plain)
