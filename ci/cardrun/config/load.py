"""Finding the settings file, and checking it key by key."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import redact, suggest
from cardrun.base.toml import parse_value, read_toml
from cardrun.config.schema import (
    BackendSettings,
    CoverageSettings,
    JobSettings,
    Limits,
    Settings,
    TopSettings,
    WorkflowSettings,
)
from cardrun.hardware.vendors import VENDORS

_TABLES = ("backends", "jobs", "coverage", "workflow", "limits")
_HOMES = {
    TopSettings: "at the top level",
    JobSettings: "at the top level, or in a backend's or a job's table",
    BackendSettings: "in a backend's table",
    CoverageSettings: "in the 'coverage' table",
    WorkflowSettings: "in the 'workflow' table",
    Limits: "in the 'limits' table",
}
# Each of these is also read from CARDRUN_<KEY>.
_FROM_VARIABLES = (
    "simulate",
    "python",
    "timeout",
    "retries",
    "lease-timeout",
    "image",
    "container-engine",
)


def find_root(start: Path) -> Path:
    """The nearest folder with settings, at or above `start` within its repository; else `start`."""
    for folder in (start, *start.parents):
        if _read(folder)[0]:
            return folder
        if (folder / ".git").exists():
            break
    return start


def load_settings(
    root: Path, environ: Mapping[str, str], assignments: Sequence[str] = ()
) -> Settings:
    """The settings in `root`, under the environment and the command line's KEY=VALUE pairs."""
    file, raw = _read(root)
    at = f"{file}: " + ("tool.cardrun." if file and file.name == "pyproject.toml" else "")
    top, shared = _check(raw, at, TopSettings, JobSettings, tables=_TABLES)
    layers, backends = {"": shared}, {}
    listed = _table(raw.get("backends", {}), f"{at}backends") or ({"cpu": {}} if file else {})
    for name, table in listed.items():
        where = f"{at}backends.{name}."
        own, layers[name] = _check(table, where, BackendSettings, JobSettings)
        backends[name] = _backend(name, BackendSettings(**own), where)
    for name, table in _table(raw.get("jobs", {}), f"{at}jobs").items():
        if name in layers:
            raise UsageError(f"{at}jobs.{name} is no job. Did you mean 'backends.{name}'?")
        (layers[name],) = _check(table, f"{at}jobs.{name}.", JobSettings)
    (coverage,) = _check(raw.get("coverage", {}), f"{at}coverage.", CoverageSettings)
    (limits,) = _check(raw.get("limits", {}), f"{at}limits.", Limits)
    (workflow,) = _check(raw.get("workflow", {}), f"{at}workflow.", WorkflowSettings)
    overrides, overridden = _overrides(environ, assignments)
    if (store := environ.get(name := "CARDRUN_STORE")) and store != top.get("store"):
        top |= {"store": store, "store_public_url": None}  # That was the other store's address.
        overridden["store"] = name
    if public := environ.get(name := "CARDRUN_STORE_PUBLIC_URL"):
        field = _keys(TopSettings)["store-public-url"]
        top[field.name] = _value(field, public, f"The variable {name}")
        overridden[field.name] = name
    settings = Settings(
        root=root,
        file=file,
        top=TopSettings(**top),
        backends=backends,
        coverage=CoverageSettings(**coverage),
        workflow=WorkflowSettings(**workflow),
        limits=Limits(**limits),
        layers=layers,
        overrides=overrides,
        overridden=overridden,
    )
    if not settings.project.is_dir():
        raise UsageError(f"{at}project names {settings.project}, which is not a folder.")
    return settings


def _read(folder: Path) -> tuple[Path | None, Any]:
    own, shared = folder / "cardrun.toml", folder / "pyproject.toml"
    tools = _table(read_toml(shared).get("tool", {}), f"{shared}: tool") if shared.is_file() else {}
    if not own.is_file():
        return (shared, tools["cardrun"]) if "cardrun" in tools else (None, {})
    if "cardrun" in tools:
        raise UsageError(f"Both {own} and {shared} hold cardrun settings. Keep one of them.")
    if "tool" in (raw := read_toml(own)):
        raise UsageError(f"{own}: keys stand at the top of this file. Remove 'tool.cardrun'.")
    return own, raw


def _table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table, not {_show(value)}.")
    return value


def _keys(kind: Any) -> dict[str, Any]:
    return {field.name.replace("_", "-"): field for field in fields(kind)}


def _check(
    table: object, at: str, *kinds: type, tables: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Split a table into checked values for each of the dataclasses that share it."""
    found: dict[type, dict[str, Any]] = {kind: {} for kind in kinds}
    known = {key: (kind, field) for kind in kinds for key, field in _keys(kind).items()}
    for key, value in _table(table, at.rstrip(".")).items():
        if key in known:
            kind, field = known[key]
            found[kind][field.name] = _value(field, value, at + key)
        elif key not in tables:
            home = next((text for kind, text in _HOMES.items() if key in _keys(kind)), None)
            hint = f"It belongs {home}." if home else suggest(key, [*known, *tables])
            raise UsageError(f"{at}{key} is an unknown key. {hint}")
    return list(found.values())


def _value(field: Any, value: object, where: str) -> object:
    try:
        return field.metadata["check"](value)
    except ValueError as wish:
        raise UsageError(f"{where} must be {wish}, not {_show(value)}.") from None


def _show(value: object) -> str:
    return redact(json.dumps(value, default=str, ensure_ascii=False))


def _backend(name: str, backend: BackendSettings, at: str) -> BackendSettings:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        hint = suggest(name, VENDORS)
        raise UsageError(f"{at[:-1]}: a backend's name is lower-case letters and digits. {hint}")
    if name not in VENDORS and not (backend.variable and backend.probe):
        raise UsageError(
            f"{at[:-1]} is an unknown backend. {suggest(name, VENDORS)} "
            "To add a vendor, give it a 'variable' and a 'probe'."
        )
    return backend


def _overrides(
    environ: Mapping[str, str], assignments: Sequence[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and where each was given."""
    given = []
    for key in _FROM_VARIABLES:
        name = "CARDRUN_" + key.upper().replace("-", "_")
        if text := environ.get(name):
            given.append((key, text, f"The variable {name}"))
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        given.append((key, text, f"--set {key}"))
    known, found, sources = _keys(JobSettings), {}, {}
    for key, text, where in given:
        if key not in known:
            raise UsageError(f"{where} names an unknown key. {suggest(key, known)}")
        # A text setting keeps its text: python=3.10 is not the number 3.1.
        value = text if known[key].type in (str, str | None) else parse_value(text)
        found[known[key].name] = _value(known[key], value, where)
        sources[known[key].name] = where.removeprefix("The variable ")
    return found, sources
