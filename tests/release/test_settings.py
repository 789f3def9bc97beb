"""Every released setting keeps its default and its tables, as `cardrun config` shows them."""

import json
import re

import pytest

from release.released import NAMES, tomllib

SETTINGS = NAMES["settings"]
JOB = "cuda_unit"
OWN_TABLES = ("coverage", "workflow", "limits")


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {toml(each)}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def typed(value):
    """As in a variable or after --set, where text has no quotes."""
    return value if isinstance(value, str) else toml(value)


def values(group, kind):
    prefix = f"{group}." if group in OWN_TABLES else ""
    return {prefix + key: setting.get(kind) for key, setting in SETTINGS[group].items()}


def shown(project, settings, *args, file="cardrun.toml", **env):
    """Each setting's value, with None for one that is not set."""
    project.write({file: settings, "src/empty": ""})
    found = {}
    for line in project.run("cardrun", "config", JOB, *args, **env).text.splitlines():
        cells = re.split(r"  +", line, maxsplit=2)
        if len(cells) == 3 and cells[0] != JOB:
            key, _, text = cells
            found[key] = None if text == "-" else tomllib.loads(f"value = {text}")["value"]
    for table in ("env", "test-env"):
        if f"{table}.NAME" in found:
            found[table] = {"NAME": found[f"{table}.NAME"]}
    return found


def assert_holds(found, expected):
    assert {key: found.get(key, "is missing") for key in expected} == expected


def test_the_defaults(project):
    found = shown(project, "[backends.cuda]")

    for group in SETTINGS:
        assert_holds(found, values(group, "default"))


@pytest.mark.parametrize(
    "file, table, groups",
    [
        ("pyproject.toml", "", ["top", "job", *OWN_TABLES]),
        ("cardrun.toml", "backends.cuda.", ["backend", "job"]),
        ("cardrun.toml", f"jobs.{JOB}.", ["job"]),
    ],
    ids=["top level", "backend", "job"],
)
def test_a_table_takes_its_settings(project, file, table, groups):
    examples = {key: each for group in groups for key, each in values(group, "example").items()}
    lines = ["[tool.cardrun]"] if file == "pyproject.toml" else []
    lines += [f"{table}{key} = {toml(value)}" for key, value in examples.items()]
    if "backend" not in groups:
        lines.append("backends.cuda = {}")

    assert_holds(shown(project, "\n".join(lines), file=file), examples)


def test_set_takes_the_job_settings(project):
    examples = values("job", "example")
    options = [f"--set={key}={typed(value)}" for key, value in examples.items()]

    assert_holds(shown(project, "[backends.cuda]", *options), examples)


def test_variables_give_settings(project):
    examples = values("top", "example") | values("job", "example")
    keys = NAMES["variables"]["settings"]
    env = {variable: typed(examples[key]) for variable, key in keys.items()}

    found = shown(project, "[backends.cuda]", **env)
    assert_holds(found, {key: examples[key] for key in keys.values()})


def test_the_named_tables_take_their_keys(project):
    tables = [f"{kind} = {toml(named)}" for kind, named in NAMES["tables"].items()]
    project.write({"cardrun.toml": "\n".join(tables)})

    # An unknown key would be refused.
    assert '["b200"]' in project.run("cardrun", "config", "b200_nightly_4cards").text
