"""Showing the settings as they hold for a job, with where each comes from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import plural, redact, suggest
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import MERGED_SETTINGS, BackendSettings, Settings, suite_layer
from cardrun.config.setting import settings_in
from cardrun.model.jobs import Job, JobKind, Pipeline, job_graph
from cardrun.stage.context import Context

_TOP_LEVEL = "top level"


@dataclass(frozen=True)
class _SettingLine:
    key: str
    value: object
    # The table, variable or option that gives the value. None for a default.
    source: str | None


def config(context: Context, job_name: str | None) -> None:
    """Show all settings of one job, or for every job those that are not defaults."""
    settings = context.settings
    if not settings.file:
        raise UsageError(f"There are no cardrun settings in {settings.root}. Run: cardrun init")

    pipelines = job_graph(settings)
    jobs = _select_jobs(pipelines.values(), job_name)
    rows_by_job = {}
    for job in jobs:
        rows = _job_rows(settings, job)
        rows += _section_rows(settings.top, _TOP_LEVEL, overridden=settings.overridden)
        rows += _backend_rows(settings, job.backend.name)
        rows += _suite_and_wheel_rows(settings, job, pipelines[job.backend.name].wheels)
        if job_name:
            rows += _subtable_rows(settings)
        rows_by_job[job.name] = rows

    keys = {row.key for rows in rows_by_job.values() for row in rows if row.source}
    whose = job_name or plural(len(jobs), "job")
    context.console.say(
        f"{settings.file} gives {whose} {plural(len(keys), 'setting')}. The others are defaults."
    )
    for name, rows in rows_by_job.items():
        shown = [row for row in rows if row.source]
        if job_name:
            shown += [row for row in rows if not row.source]
        cells = [(row.key, row.source or "default", _as_toml(row.value)) for row in shown]
        context.console.say("")
        context.console.table((name, "from", "value"), cells)


def _select_jobs(pipelines: Iterable[Pipeline], job_name: str | None) -> list[Job]:
    jobs = {}
    for pipeline in pipelines:
        for job in pipeline.jobs:
            jobs[job.name] = job

    if job_name is None:
        return [job for job in jobs.values() if job.has_tests or job.kind is JobKind.BUILD]
    if job_name not in jobs:
        raise UsageError(f"There is no job '{job_name}'. {suggest(job_name, jobs)}")
    return [jobs[job_name]]


def _job_rows(settings: Settings, job: Job) -> list[_SettingLine]:
    sources = _find_sources(settings, job)

    rows = []
    for key, setting in settings_in(JobSettings).items():
        value = getattr(job.settings, setting.name)
        if setting.name in MERGED_SETTINGS and value:
            # These tables are merged, so each variable has a source of its own.
            for variable, text in value.items():
                rows.append(
                    _SettingLine(
                        f"{key}.{variable}",
                        text,
                        sources.get(f"{setting.name}.{variable}", "workflow.inputs"),
                    )
                )
        else:
            rows.append(_SettingLine(key, value, sources.get(setting.name)))
    return rows


def _find_sources(settings: Settings, job: Job) -> dict[str, str]:
    """Where each of a job's settings was last set. A variable has a name such as "env.PATH"."""
    titles = {name: f"backends.{name}" for name in settings.lineage(job.backend.name)}
    titles |= {"": _TOP_LEVEL, job.name: f"jobs.{job.name}"}

    assignments = []
    for layer_name in settings.layer_names(job.backend.name, job.name, job.suite):
        # A suite's layer is named like its table.
        title = titles.get(layer_name, layer_name)
        for name, value in settings.layers.get(layer_name, {}).items():
            assignments.append((name, value, title))
    for name, value in settings.overrides.items():
        assignments.append((name, value, settings.overridden[name]))

    sources = {}
    for name, value, title in assignments:
        sources[name] = title
        if name in MERGED_SETTINGS:
            sources |= {f"{name}.{variable}": title for variable in value}
    return sources


def _backend_rows(settings: Settings, backend: str) -> list[_SettingLine]:
    """A value that a backend has in common with the one that it is like comes from that one."""
    rows: dict[str, _SettingLine] = {}
    for name in settings.lineage(backend):
        table = settings.backends.get(name, BackendSettings())
        for row in _section_rows(table, f"backends.{name}"):
            if row.key not in rows or rows[row.key].value != row.value:
                rows[row.key] = row
    return list(rows.values())


def _suite_and_wheel_rows(
    settings: Settings, job: Job, wheels: Iterable[str]
) -> list[_SettingLine]:
    rows = []
    if job.suite:
        table = suite_layer(job.suite)
        rows += _section_rows(settings.suites[job.suite], table, key_prefix=f"{table}.")
    for name in wheels:
        table = f"wheels.{name}"
        rows += _section_rows(settings.wheels[name], table, key_prefix=f"{table}.")
    return rows


def _subtable_rows(settings: Settings) -> list[_SettingLine]:
    rows = _section_rows(settings.coverage, "coverage", key_prefix="coverage.")
    for name, metric in settings.metrics.items():
        rows += _section_rows(metric, f"metrics.{name}", key_prefix=f"metrics.{name}.")
    rows += _section_rows(settings.workflow, "workflow", key_prefix="workflow.")
    rows += _section_rows(settings.kubernetes, "kubernetes", key_prefix="kubernetes.")
    rows += _section_rows(settings.limits, "limits", key_prefix="limits.")
    return rows


def _section_rows(
    section: Any, table: str, *, key_prefix: str = "", overridden: Mapping[str, str] | None = None
) -> list[_SettingLine]:
    """The rows of a dataclass whose settings can stand in only one table."""
    rows = []
    for key, setting in settings_in(section).items():
        value = getattr(section, setting.name)

        source = None
        if overridden and setting.name in overridden:
            source = overridden[setting.name]
        elif value != setting.default:
            source = table

        rows.append(_SettingLine(key_prefix + key, value, source))
    return rows


def _as_toml(value: object) -> str:
    """Write a value as the settings would, but without the secrets in its URLs."""
    if value is None:
        return "-"

    if isinstance(value, Mapping):
        pairs = [f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"

    if isinstance(value, tuple | list):
        items = [_as_toml(item) for item in value]
        return "[" + ", ".join(items) + "]"

    if isinstance(value, float):
        return f"{value:g}"

    if isinstance(value, str):
        value = redact(value)
    return json.dumps(value, ensure_ascii=False)
