"""The job graph, from which sessions, workflows and Slurm jobs all derive."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within
from cardrun.base.text import suggest
from cardrun.config.schema import BackendSettings, JobSettings, Settings
from cardrun.hardware.groups import Groups
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.vendors import VENDORS, custom


@dataclass(frozen=True)
class Backend:
    """One table under `backends`."""

    # The start of its jobs' names, and its part of the store's keys.
    name: str
    # The kind of card that it runs on, with the changes that its table makes.
    vendor: Vendor

    @property
    def marker_names(self) -> set[str]:
        """The words by which the markers `backends` and `skip_backend` can name it."""
        return {self.name, self.vendor.name}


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

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(self.expand(pattern) for pattern in self.path_patterns)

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
    def is_simulated(self) -> bool:
        return self.backend.vendor.has_cards and self.settings.simulate > 0

    def expand(self, pattern: str) -> str:
        return pattern.replace("{backend}", self.backend.name).replace("{cards}", str(self.cards))


@dataclass(frozen=True)
class Pipeline:
    """One backend's jobs. The test jobs follow the build, and the report follows them all."""

    backend: Backend
    build: Job
    unit: Job
    # From the fewest cards to the most.
    cases: tuple[Job, ...]
    bench: Job

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.build, self.unit, *self.cases, self.bench)

    @property
    def jobs_with_tests(self) -> tuple[Job, ...]:
        """The jobs that have tests or benchmarks."""
        return tuple(job for job in self.jobs if job.has_tests)

    @property
    def measured_jobs(self) -> tuple[Job, ...]:
        """The jobs from which the report expects coverage."""
        return tuple(job for job in self.jobs_with_tests if job.kind is not JobKind.BENCH)

    def job_named(self, name: str) -> Job:
        return next(job for job in self.jobs if job.name == name)


def job_graph(settings: Settings) -> dict[str, Pipeline]:
    """Each backend's pipeline, by the backend's name."""
    pipelines = {}
    for name, backend_settings in settings.backends.items():
        pipelines[name] = _make_pipeline(settings, make_backend(name, backend_settings))

    job_names = [job.name for pipeline in pipelines.values() for job in pipeline.jobs]
    unknown = sorted(settings.layers.keys() - {"", *pipelines, *job_names})
    if unknown:
        hint = suggest(unknown[0], job_names)
        raise UsageError(f"{settings.file}: jobs.{unknown[0]} is an unknown job. {hint}")

    return pipelines


def select_pipelines(settings: Settings, backends: Sequence[str]) -> list[Pipeline]:
    """The pipelines that --backend names. Without that option, all of them."""
    pipelines = job_graph(settings)

    unknown = [name for name in backends if name not in pipelines]
    if unknown:
        hint = suggest(unknown[0], pipelines)
        raise UsageError(f"--backend {unknown[0]} is not in the settings. {hint}")

    return [pipeline for name, pipeline in pipelines.items() if not backends or name in backends]


def make_backend(name: str, settings: BackendSettings) -> Backend:
    """A backend on the built-in vendor of that name, or on one that its settings describe."""
    vendor = VENDORS.get(name, Vendor(name=name, maker=name))

    if settings.probe:
        vendor = replace(vendor, probe=partial(custom.probe, name, settings.probe))
    if settings.variable:
        vendor = replace(vendor, variables=(settings.variable,))
    if settings.groups:
        vendor = replace(vendor, groups=Groups(listed=settings.groups))
    if settings.idle_memory is not None:
        vendor = replace(vendor, idle_mib=settings.idle_memory)
    if settings.reset_command:
        vendor = replace(vendor, reset=settings.reset_command)
    if settings.devices:
        vendor = replace(vendor, devices=settings.devices)

    return Backend(name, vendor)


def _make_pipeline(settings: Settings, backend: Backend) -> Pipeline:
    bench = _make_bench_job(settings, backend)

    def make_job(suffix: str, kind: JobKind, cards: int) -> Job:
        name = f"{backend.name}_{suffix}"
        return Job(name, kind, backend, cards, settings.of(backend.name, name), bench.paths)

    build = make_job("build", JobKind.BUILD, cards=0)

    unit_cards = settings.of(backend.name, f"{backend.name}_unit").unit_cards
    unit = make_job("unit", JobKind.UNIT, unit_cards)

    card_counts = sorted(settings.backends[backend.name].cards)
    if not card_counts and settings.of(backend.name).cases:
        card_counts = [1]

    cases = []
    for cards in card_counts:
        suffix = "1card" if cards == 1 else f"{cards}cards"
        cases.append(make_job(suffix, JobKind.CASES, cards))

    return Pipeline(backend, build, unit, tuple(cases), bench)


def _make_bench_job(settings: Settings, backend: Backend) -> Job:
    name = f"{backend.name}_bench"
    # Benchmarks are always one pytest process, whatever the backend's test jobs are.
    job_settings = replace(settings.of(backend.name, name), commands={}, shards=1)
    job = Job(name, JobKind.BENCH, backend, job_settings.bench_cards, job_settings)
    return replace(job, bench_paths=job.paths)
