"""The JSON schema of cardrun.toml, with which editors complete and check the settings.

cardrun.schema.json, beside this file, is a copy of what `schema_text` gives.
"""

import json
from collections.abc import Mapping

from cardrun.config.job_settings import JobSettings
from cardrun.config.named_tables import TABLE_NAME
from cardrun.config.schema import (
    BackendSettings,
    CoverageSettings,
    KubernetesSettings,
    Limits,
    MetricSettings,
    SuiteSettings,
    TopSettings,
    WheelSettings,
    WorkflowSettings,
)
from cardrun.config.setting import Setting, settings_in
from cardrun.config.values import JsonSchema
from cardrun.hardware.vendors import VENDORS

# More editors know this draft than any later one.
_DRAFT = "http://json-schema.org/draft-07/schema#"


def schema_text() -> str:
    return json.dumps(_make_schema(), indent=2)


def _make_schema() -> JsonSchema:
    # Four kinds of table take the job settings, so each setting is defined once and referred to.
    job_definitions = _properties(JobSettings)
    job_properties = {key: _reference(key) for key in job_definitions}

    backend = _table(
        "A backend's own settings, and settings for all of its jobs.",
        _properties(BackendSettings) | job_properties,
    )
    subtables = {
        "backends": _backends_table(),
        "suites": {
            "description": "Sets of tests with jobs of their own, such as nightly, by name.",
            "type": "object",
            "propertyNames": {"pattern": f"^{TABLE_NAME}$"},
            "additionalProperties": _table(
                "A suite's own settings, and settings for all of its jobs.",
                _properties(SuiteSettings) | job_properties,
            ),
        },
        "wheels": {
            "description": "Further wheels of the repository, by name.",
            "type": "object",
            "additionalProperties": {
                **_table("One further wheel.", _properties(WheelSettings)),
                "required": ["build-dir"],
            },
        },
        "metrics": {
            "description": "Numbers that tests report, by name.",
            "type": "object",
            "additionalProperties": {
                **_table("One metric.", _properties(MetricSettings)),
                "required": ["better"],
            },
        },
        "jobs": {
            "description": "Settings for single jobs, by the job's name, such as xpu_8cards.",
            "type": "object",
            "additionalProperties": _table("The settings of one job.", job_properties),
        },
        "coverage": _table("The gates of the coverage report.", _properties(CoverageSettings)),
        "workflow": _table("Settings for generated workflows.", _properties(WorkflowSettings)),
        "kubernetes": _table("Where nodes run as pods.", _properties(KubernetesSettings)),
        "limits": _table("Limits on one download or one input.", _properties(Limits)),
    }
    top_level = _table(
        "The settings in cardrun.toml, or under [tool.cardrun] in pyproject.toml.",
        _properties(TopSettings) | job_properties | subtables,
    )

    return {
        "$schema": _DRAFT,
        "title": "cardrun settings",
        **top_level,
        "definitions": {"backend": backend, **job_definitions},
    }


def _backends_table() -> JsonSchema:
    return {
        "description": "The backends, by name. A new name needs like, or variable and probe.",
        "type": "object",
        "propertyNames": {"pattern": f"^{TABLE_NAME}$"},
        "properties": {name: _reference("backend") for name in VENDORS},
        "additionalProperties": {
            "allOf": [_reference("backend")],
            "anyOf": [{"required": ["like"]}, {"required": ["variable", "probe"]}],
        },
    }


def _table(description: str, properties: Mapping[str, JsonSchema]) -> JsonSchema:
    return {
        "description": description,
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
    }


def _reference(name: str) -> JsonSchema:
    return {"$ref": f"#/definitions/{name}"}


def _properties(section: type) -> dict[str, JsonSchema]:
    return {key: _describe(setting) for key, setting in settings_in(section).items()}


def _describe(setting: Setting) -> JsonSchema:
    schema = {"description": setting.description, **setting.value_type.json_schema}

    default = setting.default
    if isinstance(default, Mapping):
        default = dict(default)
    if isinstance(default, float) and default.is_integer():
        default = int(default)
    if default is not None:
        schema["default"] = default
    return schema
