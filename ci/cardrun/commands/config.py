"""Showing the settings as they hold for a job, with where each comes from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import redact, suggest
from cardrun.config.schema import JobSettings, Settings
from cardrun.config.setting import settings_in
from cardrun.model.jobs import Job, JobKind, job_graph
from cardrun.pipeline.context import Context

_TOP_LEVEL = "top level"


@dataclass(frozen=True)
class _Row:
    key: str
    value: object
    # The table, variable or option that gives the value. None for a default.
    source: str | None


def config(context: Context, job_name: str | None) -> None:
    """Show all settings of one job, or for every job those that are not defaults."""
    settings = context.settings
    if not settings.file:
        raise UsageError(f"There are no cardrun settings in {settings.root}. Run: cardrun init")

    jobs = _select_jobs(settings, job_name)
    context.console.say(f"Settings of {settings.file}")

    for job in jobs:
        rows = _job_rows(settings, job) + _top_level_and_backend_rows(settings, job.backend.name)
        if job_name:
            rows += _subtable_rows(settings)
        else:
            rows = [row for row in rows if row.source]

        cells = [(row.key, row.source or "default", _as_toml(row.value)) for row in rows]
        context.console.say("")
        context.console.table((job.name, "from", "value"), cells)


def _select_jobs(settings: Settings, job_name: str | None) -> list[Job]:
    jobs = {}
    for pipeline in job_graph(settings).values():
        for job in pipeline.jobs:
            jobs[job.name] = job

    if job_name is None:
        return [job for job in jobs.values() if job.has_tests or job.kind is JobKind.BUILD]
    if job_name not in jobs:
        raise UsageError(f"There is no job '{job_name}'. {suggest(job_name, jobs)}")
    return [jobs[job_name]]


def _job_rows(settings: Settings, job: Job) -> list[_Row]:
    sources, env_sources = _find_sources(settings, job)

    rows = []
    for key, setting in settings_in(JobSettings).items():
        if key == "env" and job.settings.env:
            # The tables of `env` are merged, so each variable has a source of its own.
            for variable, value in job.settings.env.items():
                rows.append(_Row(f"env.{variable}", value, env_sources[variable]))
        else:
            rows.append(_Row(key, getattr(job.settings, setting.name), sources.get(setting.name)))
    return rows


def _find_sources(settings: Settings, job: Job) -> tuple[dict[str, str], dict[str, str]]:
    """Where each of a job's settings was last set, and where each variable in its `env` was."""
    layer_titles = {
        "": _TOP_LEVEL,
        job.backend.name: f"backends.{job.backend.name}",
        job.name: f"jobs.{job.name}",
    }

    sources = {}
    env_sources = {}
    for layer_name, title in layer_titles.items():
        layer = settings.layers.get(layer_name, {})
        for name in layer:
            sources[name] = title
        for variable in layer.get("env", {}):
            env_sources[variable] = title

    sources.update(settings.overridden)
    for variable in settings.overrides.get("env", {}):
        env_sources[variable] = settings.overridden["env"]

    return sources, env_sources


def _top_level_and_backend_rows(settings: Settings, backend: str) -> list[_Row]:
    rows = _section_rows(settings.top, _TOP_LEVEL, overridden=settings.overridden)
    return rows + _section_rows(settings.backends[backend], f"backends.{backend}")


def _subtable_rows(settings: Settings) -> list[_Row]:
    rows = _section_rows(settings.coverage, "coverage", key_prefix="coverage.")
    rows += _section_rows(settings.workflow, "workflow", key_prefix="workflow.")
    rows += _section_rows(settings.limits, "limits", key_prefix="limits.")
    return rows


def _section_rows(
    section: Any, table: str, *, key_prefix: str = "", overridden: Mapping[str, str] | None = None
) -> list[_Row]:
    """The rows of a dataclass whose settings can stand in only one table."""
    rows = []
    for key, setting in settings_in(section).items():
        value = getattr(section, setting.name)

        source = None
        if overridden and setting.name in overridden:
            source = overridden[setting.name]
        elif value != setting.default:
            source = table

        rows.append(_Row(key_prefix + key, value, source))
    return rows


def _as_toml(value: object) -> str:
    """Write a value as the settings would, but without the secrets in its URLs."""
    if value is None:
        return "-"

    if isinstance(value, Mapping):
        pairs = [f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"

    if isinstance(value, tuple):
        items = [_as_toml(item) for item in value]
        return "[" + ", ".join(items) + "]"

    if isinstance(value, float):
        return f"{value:g}"

    if isinstance(value, str):
        value = redact(value)
    return json.dumps(value, ensure_ascii=False)
