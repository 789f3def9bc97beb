"""The job graph, from which sessions, workflows and Slurm jobs all derive."""

import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within
from cardrun.base.text import suggest
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import (
    BackendSettings,
    MetricSettings,
    Settings,
    WheelSettings,
    suite_layer,
)
from cardrun.hardware.groups import Groups
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS, custom
from cardrun.model.order import resolve_after

# Backends of one vendor share a build if they agree on these settings.
_BUILD_SETTINGS = (
    "build",
    "build_dir",
    "build_dependencies",
    "artifacts",
    "no_rebuild",
    "python",
    "indexes",
    "system_site_packages",
    "env",
    "pass_env",
    "image",
    "container_options",
    "mounts",
)


@dataclass(frozen=True)
class Backend:
    """One table under `backends`."""

    # The start of its jobs' names, and its part of the store's keys.
    name: str
    # The kind of card that it runs on, with the changes that its table makes.
    vendor: Vendor
    # The backends that it is like, from its vendor on.
    ancestors: tuple[str, ...] = ()
    # The pattern that its cards' names must match.
    model: str | None = None
    # Where its jobs that span nodes run. None means on parts of one host.
    cluster: str | None = None

    @property
    def marker_names(self) -> set[str]:
        """The words by which the markers `backends` and `skip_backend` can name it."""
        return {self.name, self.vendor.name, *self.ancestors}

    def expand(self, pattern: str) -> str:
        return pattern.replace("{backend}", self.name).replace("{vendor}", self.vendor.name)


class JobKind(enum.Enum):
    """For a test job, the value is the setting that lists its paths."""

    BUILD = "build"
    UNIT = "unit"
    CASES = "cases"
    BENCH = "bench"


@dataclass(frozen=True)
class Job:
    name: str
    kind: JobKind
    backend: Backend
    cards: int
    settings: JobSettings
    # Where the benchmarks of its backend are.
    bench_paths: tuple[str, ...] = ()
    # The suite whose cases it runs. None for the jobs of every run.
    suite: str | None = None
    # The paths of its backend's other jobs, from which a marker or the router may send it tests.
    shared_paths: tuple[str, ...] = ()
    # The names of the jobs that must have passed before it starts.
    after: tuple[str, ...] = ()
    # The setting coverage.rcfile.
    rcfile: str | None = None
    metrics: Mapping[str, MetricSettings] = field(default_factory=dict, hash=False)
    # Each node has `cards`.
    nodes: int = 1

    @property
    def cluster(self) -> str | None:
        return self.backend.cluster if self.nodes > 1 else None

    @property
    def host_cards(self) -> int:
        """The cards that it needs on the host on which it is started."""
        return 0 if self.cluster else self.cards * self.nodes

    @property
    def metric_patterns(self) -> dict[str, str]:
        return {name: metric.pattern for name, metric in self.metrics.items() if metric.pattern}

    @property
    def path_patterns(self) -> tuple[str, ...]:
        """Where it looks for tests, as the settings spell that."""
        if self.kind is JobKind.UNIT:
            return self.settings.unit
        if self.kind is JobKind.CASES:
            return self.settings.cases
        if self.kind is JobKind.BENCH:
            return self.settings.bench
        return ()

    @cached_property
    def own_paths(self) -> tuple[str, ...]:
        return tuple(self.expand(pattern) for pattern in self.path_patterns)

    @cached_property
    def paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.own_paths, *self.shared_paths]))

    @property
    def ignored_bench_paths(self) -> list[str]:
        """The benchmark folders that this job must not collect.

        A job runs benchmarks only if one of its own paths is their folder, or lies inside it.
        """
        return [
            folder
            for folder in self.bench_paths
            if not any(is_within(path, folder) for path in self.paths)
        ]

    @property
    def runs_benchmarks(self) -> bool:
        return len(self.ignored_bench_paths) < len(self.bench_paths)

    @property
    def shares_process(self) -> bool:
        """Whether its files run together in one process. Each case file has its own."""
        return self.kind in (JobKind.UNIT, JobKind.BENCH)

    @property
    def has_tests(self) -> bool:
        if self.kind is JobKind.BUILD:
            return False
        return bool(self.paths or self.settings.commands)

    @property
    def is_measured(self) -> bool:
        """A build runs no tests. Benchmarks run without coverage, which would slow them down."""
        return self.settings.measure and self.kind in (JobKind.UNIT, JobKind.CASES)

    @property
    def reuses_passes(self) -> bool:
        """A benchmark is there to measure, and what other nodes read is not watched."""
        return self.settings.reuse_passes and self.kind is not JobKind.BENCH and self.nodes == 1

    @property
    def is_simulated(self) -> bool:
        return self.backend.vendor.has_cards and self.settings.simulate > 0

    @property
    def shares_cards(self) -> bool:
        """With an image, each process has a container of its own."""
        vendor = self.backend.vendor
        return vendor.shares_cards and (vendor.shares_between_containers or not self.settings.image)

    def expand(self, pattern: str) -> str:
        return self.backend.expand(pattern).replace("{cards}", str(self.cards))


@dataclass(frozen=True)
class Pipeline:
    """One backend's jobs. The test jobs follow the build, and the report follows them all."""

    backend: Backend
    build: Job
    unit: Job
    # From the fewest cards to the most, and then from the fewest nodes to the most.
    cases: tuple[Job, ...]
    bench: Job
    # The jobs of each suite, in the same order. Empty if it is for other backends.
    suites: Mapping[str, tuple[Job, ...]]
    # The `cases` of each suite, also of those for other backends.
    suite_patterns: Mapping[str, tuple[str, ...]]
    # The further wheels that it needs, by name.
    wheels: Mapping[str, WheelSettings]
    # The job that builds its wheels. That is an earlier backend's if their builds would be equal.
    shared_build: Job

    @property
    def suite_jobs(self) -> tuple[Job, ...]:
        return tuple(chain.from_iterable(self.suites.values()))

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.build, self.unit, *self.cases, self.bench, *self.suite_jobs)

    @property
    def jobs_with_tests(self) -> tuple[Job, ...]:
        """The jobs that have tests or benchmarks."""
        return tuple(job for job in self.jobs if job.has_tests)

    def job_named(self, name: str) -> Job:
        return next(job for job in self.jobs if job.name == name)


def job_graph(settings: Settings) -> dict[str, Pipeline]:
    """Each backend's pipeline, by the backend's name."""
    pipelines: dict[str, Pipeline] = {}
    for name in settings.backends:
        pipeline = _make_pipeline(settings, make_backend(settings, name))
        twins = [other for other in pipelines.values() if _builds_alike(pipeline, other)]
        pipelines[name] = replace(pipeline, shared_build=twins[0].build) if twins else pipeline

    job_names = Counter(job.name for pipeline in pipelines.values() for job in pipeline.jobs)
    repeated = [name for name, count in job_names.items() if count > 1]
    if repeated:
        raise UsageError(f"{settings.file}: two jobs are named {repeated[0]}. Rename a suite.")

    tables = {"", *pipelines, *job_names, *[suite_layer(suite) for suite in settings.suites]}
    unknown = sorted(settings.layers.keys() - tables)
    if unknown:
        hint = suggest(unknown[0], job_names)
        raise UsageError(f"{settings.file}: jobs.{unknown[0]} is an unknown job. {hint}")

    return _with_after(pipelines, settings)


def _with_after(pipelines: dict[str, Pipeline], settings: Settings) -> dict[str, Pipeline]:
    all_jobs = chain.from_iterable(pipeline.jobs for pipeline in pipelines.values())
    jobs = [job for job in all_jobs if job.kind is not JobKind.BUILD]
    if not any(job.settings.after for job in jobs):
        return pipelines

    named = {job.name: [*map(job.expand, job.settings.after)] for job in jobs if job.has_tests}
    without_tests = [job.name for job in jobs if not job.has_tests]
    after = resolve_after(named, without_tests, settings.file)

    def completed(*old: Job) -> tuple[Job, ...]:
        return tuple(replace(job, after=after.get(job.name, ())) for job in old)

    for name, pipeline in pipelines.items():
        unit, bench = completed(pipeline.unit, pipeline.bench)
        suites = {suite: completed(*jobs) for suite, jobs in pipeline.suites.items()}
        cases = completed(*pipeline.cases)
        pipelines[name] = replace(pipeline, unit=unit, bench=bench, cases=cases, suites=suites)
    return pipelines


def on_one_node(jobs: Sequence[Job]) -> Sequence[Job]:
    """The jobs for a test that asks for no nodes. If all span nodes, it runs on their first."""
    return [job for job in jobs if job.nodes == 1] or jobs


def select_pipelines(settings: Settings, backends: Sequence[str]) -> list[Pipeline]:
    """The pipelines that --backend names. Without that option, all of them."""
    pipelines = job_graph(settings)

    unknown = [name for name in backends if name not in pipelines]
    if unknown:
        hint = suggest(unknown[0], pipelines)
        raise UsageError(f"--backend {unknown[0]} is not in the settings. {hint}")

    return [pipeline for name, pipeline in pipelines.items() if not backends or name in backends]


def find_test_job(settings: Settings, name: str) -> tuple[Pipeline, Job]:
    jobs = {}
    for pipeline in job_graph(settings).values():
        for job in pipeline.jobs:
            if job.kind is not JobKind.BUILD:
                jobs[job.name] = (pipeline, job)

    if name not in jobs:
        raise UsageError(f"There is no test job '{name}'. {suggest(name, jobs)}")
    return jobs[name]


def make_backend(settings: Settings, name: str) -> Backend:
    """A backend on a built-in vendor, or on one that the settings describe."""
    lineage = settings.lineage(name)
    vendor_name = lineage[0]
    table = settings.backends.get(name, BackendSettings())

    vendor = VENDORS.get(vendor_name) or Vendor(name=vendor_name, maker=vendor_name)
    if table.probe:
        vendor = replace(vendor, probe=partial(custom.probe, vendor_name, table.probe))
    if table.variable in vendor.subfilters:
        vendor = replace(vendor, sole_variable=table.variable)
    elif table.variable:
        vendor = replace(vendor, variables=(table.variable,), sole_variable=None)
    if table.groups:
        vendor = replace(vendor, groups=Groups(listed=table.groups))
    if table.idle_memory is not None:
        vendor = replace(vendor, idle_mib=table.idle_memory)
    if table.reset_command:
        vendor = replace(vendor, reset=table.reset_command)
    if table.devices:
        vendor = replace(vendor, devices=table.devices)

    return Backend(
        name, vendor, ancestors=tuple(lineage[:-1]), model=table.model, cluster=table.cluster
    )


def _make_pipeline(settings: Settings, backend: Backend) -> Pipeline:
    table = settings.backends[backend.name]
    bench = _make_bench_job(settings, backend)

    def make_job(suffix: str, kind: JobKind, cards: int, suite: str | None = None) -> Job:
        name = f"{backend.name}_{suite}_{suffix}" if suite else f"{backend.name}_{suffix}"
        job_settings = settings.of(backend.name, name, suite)
        return Job(
            name,
            kind,
            backend,
            cards,
            job_settings,
            bench.paths,
            suite,
            rcfile=settings.coverage.rcfile,
            metrics=settings.metrics,
        )

    def make_case_jobs(
        card_counts: Sequence[int], node_counts: Sequence[int], suite: str | None = None
    ) -> tuple[Job, ...]:
        jobs = []
        for cards in sorted(card_counts):
            suffix = "1card" if cards == 1 else f"{cards}cards"
            jobs.append(make_job(suffix, JobKind.CASES, cards, suite))
        node_cards = table.node_cards or max(card_counts or table.cards, default=1)
        for nodes in sorted(node_counts):
            job = make_job(f"{nodes}nodes", JobKind.CASES, node_cards, suite)
            jobs.append(replace(job, nodes=nodes))
        return tuple(jobs)

    build = make_job("build", JobKind.BUILD, cards=0)
    unit_cards = settings.of(backend.name, f"{backend.name}_unit").unit_cards
    unit = make_job("unit", JobKind.UNIT, unit_cards)

    card_counts = table.cards
    if not card_counts and settings.of(backend.name).cases:
        card_counts = (1,)
    cases = make_case_jobs(card_counts, table.nodes)
    if settings.top.router:
        cases = tuple(replace(job, shared_paths=unit.paths) for job in cases)

    suites: dict[str, tuple[Job, ...]] = {}
    suite_patterns = {}
    for name, suite in settings.suites.items():
        if not _is_for(backend, suite.backends):
            suites[name] = ()
        elif suite.cards or suite.nodes:
            suites[name] = make_case_jobs(suite.cards, suite.nodes, name)
        else:
            suites[name] = make_case_jobs(card_counts or (1,), table.nodes, name)
        suite_patterns[name] = settings.layers[suite_layer(name)]["cases"]

    # A test of any folder may be marked for a suite, or for nodes.
    all_jobs = (unit, *cases, *chain.from_iterable(suites.values()))
    all_paths = tuple(chain.from_iterable(job.own_paths for job in all_jobs))
    for name, jobs in suites.items():
        suites[name] = tuple(replace(job, shared_paths=all_paths) for job in jobs)
    cases = tuple(replace(job, shared_paths=all_paths) if job.nodes > 1 else job for job in cases)

    wheels = settings.wheels
    return Pipeline(
        backend=backend,
        build=build,
        unit=unit,
        cases=cases,
        bench=bench,
        suites=suites,
        suite_patterns=suite_patterns,
        wheels={name: wheel for name, wheel in wheels.items() if _needs(backend, wheel)},
        shared_build=build,
    )


def _is_for(backend: Backend, names: Sequence[str]) -> bool:
    return not names or backend.name in names


def _needs(backend: Backend, wheel: WheelSettings) -> bool:
    """A backend that is like another installs the same wheels."""
    return not wheel.backends or not backend.marker_names.isdisjoint(wheel.backends)


def _builds_alike(one: Pipeline, other: Pipeline) -> bool:
    if one.backend.vendor.name != other.backend.vendor.name or one.wheels != other.wheels:
        return False

    return all(
        getattr(one.build.settings, name) == getattr(other.build.settings, name)
        for name in _BUILD_SETTINGS
    )


def _make_bench_job(settings: Settings, backend: Backend) -> Job:
    name = f"{backend.name}_bench"
    # Benchmarks are always one pytest process, whatever the backend's test jobs are.
    job_settings = replace(settings.of(backend.name, name), commands={}, shards=1)
    job = Job(name, JobKind.BENCH, backend, job_settings.bench_cards, job_settings)
    return replace(job, bench_paths=job.paths, metrics=settings.metrics)
