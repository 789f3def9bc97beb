"""Finding and reading the settings file, and applying variables and --set to it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from cardrun.base.errors import UsageError
from cardrun.base.files import read_text
from cardrun.base.text import suggest
from cardrun.base.toml import parse_value, read_toml
from cardrun.config.job_settings import JobSettings
from cardrun.config.named_tables import check_backends, check_metrics, check_suites, check_wheels
from cardrun.config.schema import (
    CoverageSettings,
    KubernetesSettings,
    Limits,
    Settings,
    TopSettings,
    WorkflowSettings,
    with_inputs,
)
from cardrun.config.setting import Setting, settings_in
from cardrun.config.tables import check_table, check_value, require_table
from cardrun.hardware.vendors import VENDORS, cpu

Section = TypeVar("Section")

# A settings file that names no backend has this one.
DEFAULT_BACKEND = cpu.CPU.name

_SUBTABLES = (
    "backends",
    "suites",
    "wheels",
    "metrics",
    "jobs",
    "coverage",
    "workflow",
    "kubernetes",
    "limits",
)
# Each of these job settings is also read from CARDRUN_<KEY>.
_KEYS_WITH_VARIABLES = (
    "simulate",
    "python",
    "timeout",
    "retries",
    "lease-timeout",
    "image",
    "container-engine",
)


@dataclass
class _Overrides:
    """The values that variables and --set give, and the name of each giver, by field name."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    def add(self, setting: Setting, text: str, *, source: str, where: str) -> None:
        # A text setting keeps its text: python=3.10 is not the number 3.1.
        value = text if setting.is_text else parse_value(text)
        self.values[setting.name] = check_value(setting, value, where)
        self.sources[setting.name] = source

    def add_variable(self, setting: Setting, environ: Mapping[str, str]) -> None:
        variable = "CARDRUN_" + setting.name.upper()
        if text := environ.get(variable):
            self.add(setting, text, source=variable, where=f"The variable {variable}")


def find_root(start: Path) -> Path:
    """The nearest folder with settings, at or above `start` within its repository; else `start`."""
    for folder in (start, *start.parents):
        file, _ = _read_settings_file(folder)
        if file:
            return folder
        if (folder / ".git").exists():
            break
    return start


def load_settings(
    root: Path, environ: Mapping[str, str], assignments: Sequence[str] = ()
) -> Settings:
    """The settings in `root`, under the environment and the command line's KEY=VALUE pairs."""
    file, document = _read_settings_file(root)

    # In messages, this comes before a key.
    prefix = f"{file}: "
    if file and file.name == "pyproject.toml":
        prefix += "tool.cardrun."

    top_level = check_table(document, prefix, [TopSettings, JobSettings], subtables=_SUBTABLES)
    layers = {"": top_level[JobSettings]}

    backend_tables = require_table(document.get("backends", {}), f"{prefix}backends")
    if file and not backend_tables:
        backend_tables = {DEFAULT_BACKEND: {}}

    backends, backend_layers = check_backends(backend_tables, prefix)

    suite_tables = require_table(document.get("suites", {}), f"{prefix}suites")
    suites, suite_layers = check_suites(suite_tables, backends, prefix)
    layers |= backend_layers | suite_layers
    wheel_tables = require_table(document.get("wheels", {}), f"{prefix}wheels")

    for name, table in require_table(document.get("jobs", {}), f"{prefix}jobs").items():
        if name in layers or name in VENDORS:
            raise UsageError(f"{prefix}jobs.{name} is no job. Did you mean 'backends.{name}'?")
        layers[name] = check_table(table, f"{prefix}jobs.{name}.", [JobSettings])[JobSettings]

    coverage = _check_section(CoverageSettings, document, "coverage", prefix)
    limits = _check_section(Limits, document, "limits", prefix)
    workflow = _check_section(WorkflowSettings, document, "workflow", prefix)

    job_overrides = _read_job_overrides(environ, assignments)
    store_overrides = _read_store_overrides(environ, top_level[TopSettings].get("store"))
    top_values = top_level[TopSettings] | store_overrides.values

    inputs = {name: environ.get(name) or default for name, default in workflow.inputs.items()}
    wheels = check_wheels(wheel_tables, backends, prefix)
    for name, wheel in wheels.items():
        packages = with_inputs(wheel.build_dependencies, inputs)
        wheels[name] = replace(wheel, build_dependencies=packages)

    settings = Settings(
        root=root,
        file=file,
        top=TopSettings(**top_values),
        backends=backends,
        suites=suites,
        wheels=wheels,
        metrics=check_metrics(
            require_table(document.get("metrics", {}), f"{prefix}metrics"), prefix
        ),
        coverage=coverage,
        workflow=workflow,
        kubernetes=_check_section(KubernetesSettings, document, "kubernetes", prefix),
        limits=limits,
        layers=layers,
        overrides=job_overrides.values,
        overridden=job_overrides.sources | store_overrides.sources,
        inputs=inputs,
    )
    if not settings.project.is_dir():
        raise UsageError(f"{prefix}project names {settings.project}, which is not a folder.")
    return settings


def _read_settings_file(folder: Path) -> tuple[Path | None, Any]:
    """The folder's settings file, if it has one, and the unchecked settings in it."""
    cardrun_toml = folder / "cardrun.toml"
    pyproject = folder / "pyproject.toml"

    tools = {}
    if pyproject.is_file():
        tools = require_table(read_toml(pyproject).get("tool", {}), f"{pyproject}: tool")

    if "cardrun" in tools:
        if cardrun_toml.is_file():
            raise UsageError(
                f"Both {cardrun_toml} and {pyproject} hold cardrun settings. Keep one of them."
            )
        return pyproject, tools["cardrun"]

    if not cardrun_toml.is_file():
        return None, {}

    document = read_toml(cardrun_toml)
    if "tool" in document:
        raise UsageError(
            f"{cardrun_toml}: keys stand at the top of this file. Remove 'tool.cardrun'."
        )
    return cardrun_toml, document


def _check_section(
    section: type[Section], document: Mapping[str, Any], key: str, prefix: str
) -> Section:
    checked = check_table(document.get(key, {}), f"{prefix}{key}.", [section])
    return section(**checked[section])


def _read_job_overrides(environ: Mapping[str, str], assignments: Sequence[str]) -> _Overrides:
    job_settings = settings_in(JobSettings)
    overrides = _Overrides()

    for key in _KEYS_WITH_VARIABLES:
        overrides.add_variable(job_settings[key], environ)

    for assignment in assignments:
        key, _, text = assignment.partition("=")
        option = f"--set {key}"
        if key not in job_settings:
            raise UsageError(f"{option} names an unknown key. {suggest(key, job_settings)}")
        overrides.add(job_settings[key], text, source=option, where=option)

    return overrides


def _read_store_overrides(environ: Mapping[str, str], store_in_file: str | None) -> _Overrides:
    overrides = _Overrides()

    store = environ.get("CARDRUN_STORE")
    if store and store != store_in_file:
        overrides.values["store"] = store
        overrides.sources["store"] = "CARDRUN_STORE"
        # The file's public URL is the address of the file's store.
        overrides.values["store_public_url"] = None

    overrides.add_variable(settings_in(TopSettings)["store-public-url"], environ)
    return overrides


def imports_cardrun(file: Path) -> bool:
    return file.is_file() and bool(re.search(r"(?m)^\s*(from|import) cardrun\b", read_text(file)))
