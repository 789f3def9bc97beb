"""Showing the settings as they hold for a job, with where each comes from."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import redact, suggest
from cardrun.config.schema import Settings
from cardrun.model.jobs import Job, JobKind, job_graph
from cardrun.pipeline.context import Context

_DEFAULT = "default"
_Row = tuple[str, str, str]


def config(context: Context, name: str | None) -> None:
    """One job's settings in full, or for every job those that are not defaults."""
    settings = context.settings
    if not settings.file:
        raise UsageError(f"There are no cardrun settings in {settings.root}. Run: cardrun init")
    jobs = {job.name: job for pipeline in job_graph(settings).values() for job in pipeline.jobs}
    if name is not None and name not in jobs:
        raise UsageError(f"There is no job '{name}'. {suggest(name, jobs)}")
    context.console.say(f"Settings of {settings.file}")
    shown = (
        [jobs[name]]
        if name
        else [j for j in jobs.values() if j.has_tests or j.kind is JobKind.BUILD]
    )
    for job in shown:
        rows = [*_own(settings, job), *_shared(settings, job, whole=bool(name))]
        rows = [row for row in rows if name or row[1] != _DEFAULT]
        context.console.say("")
        context.console.table((job.name, "from", "value"), rows)


def _shared(settings: Settings, job: Job, *, whole: bool) -> Iterator[_Row]:
    tables: dict[str, Any] = {
        "": settings.top,
        f"backends.{job.backend.name}": settings.backends[job.backend.name],
        **{name: getattr(settings, name) for name in ("coverage", "workflow", "limits") if whole},
    }
    for table, values in tables.items():
        for field in fields(values):
            value, default = getattr(values, field.name), getattr(type(values)(), field.name)
            source = _DEFAULT if value == default else table or "top level"
            key = f"{table}.{field.name}" if hasattr(settings, table) else field.name
            yield _row(key, value, settings.overridden.get(key, source))


def _own(settings: Settings, job: Job) -> Iterator[_Row]:
    tables = {
        "": "top level",
        job.backend.name: f"backends.{job.backend.name}",
        job.name: f"jobs.{job.name}",
    }
    layers = [(title, settings.layers.get(key, {})) for key, title in reversed(tables.items())]
    for field in fields(job.settings):
        value = getattr(job.settings, key := field.name)
        if key == "env" and value:
            for name, text in value.items():
                source = next(title for title, layer in layers if name in layer.get(key, ()))
                yield f"env.{name}", source, _show(text)
        else:
            source = next((title for title, layer in layers if key in layer), _DEFAULT)
            yield _row(key, value, settings.overridden.get(key, source))


def _row(field: str, value: object, source: str) -> _Row:
    return field.replace("_", "-"), source, _show(value)


def _show(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_show(key)} = {_show(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    shown = redact(value) if isinstance(value, str) else value
    return "-" if value is None else json.dumps(shown, ensure_ascii=False)
