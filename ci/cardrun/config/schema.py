"""Every setting, with its default and its check. A key is its field's name with dashes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from cardrun.config import values
from cardrun.config.values import list_of, whole

_EMPTY: Mapping[str, str] = MappingProxyType({})


def _setting(default: object, check: Callable[[object], object]) -> Any:
    return field(default_factory=lambda: default, metadata={"check": check})


@dataclass(frozen=True)
class JobSettings:
    """Settings that the top level, a backend and a job may each set. The later wins."""

    build_dir: str = _setting(".", values.path)
    build: str | None = _setting(None, values.text)
    build_dependencies: tuple[str, ...] = _setting((), list_of(values.text))
    artifacts: tuple[str, ...] = _setting((), list_of(values.path))
    build_timeout: float = _setting(4 * 3600.0, values.seconds)

    python: str | None = _setting(None, values.text)
    indexes: tuple[str, ...] = _setting((), list_of(values.text))
    system_site_packages: bool = _setting(False, values.flag)
    dependencies: tuple[str, ...] = _setting((), list_of(values.text))
    requirements: tuple[str, ...] = _setting((), list_of(values.path))
    extras: tuple[str, ...] = _setting((), list_of(values.text))
    env: Mapping[str, str] = _setting(_EMPTY, values.variables)
    pass_env: tuple[str, ...] = _setting((), list_of(values.text))

    image: str | None = _setting(None, values.text)
    always_pull: bool = _setting(False, values.flag)
    container_engine: str | None = _setting(None, values.text)
    container_options: tuple[str, ...] = _setting((), list_of(values.text, repeats=True))
    mounts: tuple[str, ...] = _setting((), list_of(values.mount))
    shm_size: str = _setting("16g", values.size)

    unit: tuple[str, ...] = _setting((), list_of(values.job_path))
    cases: tuple[str, ...] = _setting((), list_of(values.job_path))
    case_cards: int | None = _setting(None, whole(1))
    unit_cards: int = _setting(1, whole(1))
    bench: tuple[str, ...] = _setting((), list_of(values.job_path))
    bench_cards: int = _setting(1, whole(1))
    bench_threshold: float = _setting(15.0, values.percent)
    commands: Mapping[str, str] = _setting(_EMPTY, values.table('{ kernels = "bin/test_all" }'))
    exclude: Mapping[str, str] = _setting(_EMPTY, values.table('{ "tests/test_a.py" = "why" }'))
    timeout: float = _setting(1800.0, values.seconds)
    retries: int = _setting(0, whole(0))
    shards: int = _setting(1, whole(1))
    fail_fast: bool = _setting(False, values.flag)
    allow_failure: bool = _setting(False, values.flag)

    simulate: int = _setting(0, whole(0))
    lease_timeout: float = _setting(3600.0, values.seconds)
    reset: bool = _setting(False, values.flag)

    runs_on: tuple[str, ...] = _setting((), list_of(values.text))
    job_minutes: int = _setting(120, whole(1))
    gres: str = _setting("gpu:{cards}", values.text)
    slurm_options: tuple[str, ...] = _setting((), list_of(values.text, repeats=True))


@dataclass(frozen=True)
class BackendSettings:
    """Settings of a backend's table alone: its jobs, and what differs from the built-in vendor."""

    cards: tuple[int, ...] = _setting((), list_of(whole(1)))
    groups: tuple[tuple[int, ...], ...] = _setting((), list_of(values.group))
    idle_memory: int | None = _setting(None, whole(0))
    variable: str | None = _setting(None, values.variable)
    probe: str | None = _setting(None, values.command)
    probe_timeout: float = _setting(20.0, values.seconds)
    reset_command: str | None = _setting(None, values.command)
    devices: tuple[str, ...] = _setting((), list_of(values.text))
    own_files: tuple[str, ...] = _setting((), list_of(values.text))


@dataclass(frozen=True)
class CoverageSettings:
    fail_under: float | None = _setting(None, values.percent)
    diff_fail_under: float | None = _setting(None, values.percent)
    diff_include: tuple[str, ...] = _setting((), list_of(values.text))


@dataclass(frozen=True)
class WorkflowSettings:
    name: str = _setting("cardrun", values.matching(r"\w[\w.-]*", "a name that suits a file"))
    events: tuple[str, ...] = _setting(
        ("pull_request", "push"),
        list_of(
            values.matching("pull_request|push|merge_group", "pull_request, push or merge_group")
        ),
    )
    branches: tuple[str, ...] = _setting(("main",), list_of(values.text))
    paths: tuple[str, ...] = _setting((), list_of(values.text))
    paths_ignore: tuple[str, ...] = _setting((), list_of(values.text))
    skip_label: str | None = _setting(None, values.matching(r"[\w .:/-]+", "a label's plain name"))
    skip_drafts: bool = _setting(False, values.flag)
    # For the jobs that need no cards and no vendor's compiler.
    plain_runs_on: tuple[str, ...] = _setting(("ubuntu-latest",), list_of(values.text, empty=False))
    plain_minutes: int = _setting(30, whole(1))
    submodules: bool = _setting(False, values.flag)
    python: str = _setting("python3", values.command)
    env: Mapping[str, str] = _setting(_EMPTY, values.variables)
    secrets: tuple[str, ...] = _setting((), list_of(values.variable))
    environment: str | None = _setting(None, values.text)
    actions: Mapping[str, str] = _setting(_EMPTY, values.table('{ "actions/checkout" = "v5" }'))
    report_steps: tuple[Mapping[str, object], ...] = _setting((), values.steps)


@dataclass(frozen=True)
class Limits:
    """Bounds on one download or archive, so that a wrong URL cannot fill the disk."""

    download_mib: int = _setting(16 * 1024, whole(1))
    unpacked_mib: int = _setting(64 * 1024, whole(1))
    members: int = _setting(1_000_000, whole(1))
    stall_seconds: float = _setting(30.0, values.seconds)


@dataclass(frozen=True)
class TopSettings:
    """Settings of the top level alone."""

    project: str = _setting(".", values.text)
    store: str | None = _setting(None, values.text)
    store_endpoint: str | None = _setting(None, values.web_url)
    store_public_url: str | None = _setting(None, values.web_url)
    install: str | None = _setting(None, values.install)

    @property
    def store_is_remote(self) -> bool:
        return bool(self.store and self.store.startswith("s3://"))


@dataclass(frozen=True)
class Settings:
    """A checked settings file, with the environment and the command line applied."""

    root: Path
    file: Path | None
    top: TopSettings
    backends: Mapping[str, BackendSettings]
    coverage: CoverageSettings
    workflow: WorkflowSettings
    limits: Limits
    # Checked values by field name, under "" for the top level, a backend's name or a job's name.
    layers: Mapping[str, Mapping[str, Any]]
    overrides: Mapping[str, Any]
    # By field name, the variable or the option that has the last word.
    overridden: Mapping[str, str]

    @property
    def project(self) -> Path:
        return (self.root / self.top.project).resolve()

    def of(self, backend: str = "", job: str = "") -> JobSettings:
        """Top level, backend, job, then overrides: the later wins, and `env` tables merge."""
        merged: dict[str, Any] = {"env": {}}
        for layer in (*(self.layers.get(name, {}) for name in ("", backend, job)), self.overrides):
            merged |= {**layer, "env": merged["env"] | dict(layer.get("env", {}))}
        if merged.get("image") == "none":
            del merged["image"]
        return JobSettings(**merged)
