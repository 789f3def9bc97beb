"""Checking one table of the settings file, key by key."""

import json
from collections.abc import Sequence
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import redact, suggest
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import (
    BackendSettings,
    CoverageSettings,
    KubernetesSettings,
    Limits,
    SuiteSettings,
    TopSettings,
    WorkflowSettings,
)
from cardrun.config.setting import Setting, settings_in

_WHERE_A_SECTION_BELONGS = {
    TopSettings: "at the top level",
    JobSettings: "at the top level, or in a backend's, a suite's or a job's table",
    BackendSettings: "in a backend's table",
    CoverageSettings: "in the 'coverage' table",
    WorkflowSettings: "in the 'workflow' table",
    SuiteSettings: "in a suite's table",
    KubernetesSettings: "in the 'kubernetes' table",
    Limits: "in the 'limits' table",
}


def check_table(
    table: object, prefix: str, sections: Sequence[type], *, subtables: Sequence[str] = ()
) -> dict[type, dict[str, Any]]:
    """Split a table among the dataclasses that share it, as checked values by field name.

    In messages, `prefix` comes before a key. The caller checks the keys in `subtables`.
    """
    known_keys = {}
    for section in sections:
        for key, setting in settings_in(section).items():
            known_keys[key] = (section, setting)

    checked: dict[type, dict[str, Any]] = {section: {} for section in sections}
    for key, value in require_table(table, prefix.rstrip(".")).items():
        if key in known_keys:
            section, setting = known_keys[key]
            checked[section][setting.name] = check_value(setting, value, prefix + key)
        elif key not in subtables:
            hint = _hint_for_unknown_key(key, [*known_keys, *subtables])
            raise UsageError(f"{prefix}{key} is an unknown key. {hint}")

    return checked


def check_value(setting: Setting, value: object, where: str) -> object:
    try:
        return setting.value_type(value)
    except ValueError as error:
        raise UsageError(f"{where} must be {error}, not {_show(value)}.") from error


def require_table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table, not {_show(value)}.")
    return value


def _hint_for_unknown_key(key: str, valid_keys: Sequence[str]) -> str:
    for section, place in _WHERE_A_SECTION_BELONGS.items():
        if key in settings_in(section):
            return f"It belongs {place}."
    return suggest(key, valid_keys)


def _show(value: object) -> str:
    return redact(json.dumps(value, default=str, ensure_ascii=False))
