"""The types that a setting's value can have, each with its check and its JSON schema.

A check returns the value in a form that cannot be changed. For a wrong value it raises ValueError,
with words that complete the sentence "It must be ...".
"""

import json
import math
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Generic, TypeGuard, TypeVar

from cardrun.base.text import suggest

T = TypeVar("T")
JsonSchema = dict[str, Any]

# cardrun makes something for each card, shard and retry, so a mistyped count could fill the memory.
MAX_CARDS = 1024
MAX_SHARDS = 1024
MAX_RETRIES = 1000

_PLACEHOLDERS = ("backend", "vendor", "cards")
TEST_PLACEHOLDERS = (
    *_PLACEHOLDERS,
    *("indices", "first_card", "memory_fraction", "port", "logs"),
    *("nodes", "node_rank", "master_address", "master_port"),
)
_CRON_LIMITS = {"minute": 59, "hour": 23, "day": 31, "month": 12, "weekday": 7}
_CARDRUN_BY_NAME = re.compile(
    r"""cardrun
        (\[.*\])?           # Extras.
        \s*([<>=!~;].*)?    # A version or a marker.
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class ValueType(Generic[T]):
    """Call it with a value to check that value."""

    check: Callable[[object], T]
    # The schema accepts all that the check accepts, and refuses as much of the rest as it can.
    json_schema: JsonSchema

    def __call__(self, value: object) -> T:
        return self.check(value)


def _value_type(json_schema: JsonSchema) -> Callable[[Callable[[object], T]], ValueType[T]]:
    """Make a value type of the check that this decorates."""
    return lambda check: ValueType(check, json_schema)


@_value_type({"type": "string", "pattern": r"\S"})
def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("a string that is not empty")
    return value


@_value_type(text.json_schema)
def command(value: object) -> str:
    try:
        line = text(value)
        shlex.split(line)
    except ValueError as error:
        raise ValueError("a command with its quotes closed") from error
    return line


@_value_type({"type": "boolean"})
def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def whole(minimum: int, maximum: int | None = None) -> ValueType[int]:
    def check(value: object) -> int:
        if not _is_integer(value) or value < minimum:
            raise ValueError(f"a whole number, {minimum} or more")
        if maximum is not None and value > maximum:
            raise ValueError(f"a whole number from {minimum} to {maximum}")
        return value

    json_schema: JsonSchema = {"type": "integer", "minimum": minimum}
    if maximum is not None:
        json_schema["maximum"] = maximum
    return ValueType(check, json_schema)


card_count = whole(1, MAX_CARDS)
card_count_or_zero = whole(0, MAX_CARDS)
node_count = whole(2, 64)


@_value_type({"type": "number", "exclusiveMinimum": 0})
def seconds(value: object) -> float:
    if not _is_number(value) or not 0 < value < math.inf:
        raise ValueError("a number of seconds above 0")
    return float(value)


def gibibytes(value: object) -> float:
    if not _is_number(value) or not 0 < value < math.inf:
        raise ValueError("a number of GiB above 0")
    return float(value)


def duration(value: object) -> float:
    """A test's estimated time, which may be 0."""
    return 0.0 if value == 0 else seconds(value)


@_value_type({"type": "number", "minimum": 0, "maximum": 100})
def percent(value: object) -> float:
    if not _is_number(value) or not 0 <= value <= 100:
        raise ValueError("a number from 0 to 100")
    return float(value)


def _is_integer(value: object) -> TypeGuard[int]:
    # Python counts True and False as integers.
    return isinstance(value, int) and not isinstance(value, bool)


def _is_number(value: object) -> TypeGuard[float]:
    return _is_integer(value) or isinstance(value, float)


def one_of(*words: str) -> ValueType[str]:
    def check(value: object) -> str:
        if not isinstance(value, str) or value not in words:
            raise ValueError(f"{', '.join(words[:-1])} or {words[-1]}")
        return value

    return ValueType(check, {"type": "string", "enum": list(words)})


def matching(pattern: str, expected: str) -> ValueType[str]:
    """Text that matches a pattern as a whole. `expected` says in words what that is."""

    def check(value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(expected)
        return value

    schema_pattern = f"^({pattern})$"
    if r"\w" in pattern:
        # In a schema, \w matches only ASCII, so the schema lets any other text pass.
        schema_pattern += r"|[^\x00-\x7f]"
    return ValueType(check, {"type": "string", "pattern": schema_pattern})


variable = matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")
web_url = matching(r"https?://[^\s?#@]+", "an http or https URL with no password and no query")
region = matching(r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?", 'a region such as "eu-west-1"')
size = matching(r"\d+[bkmg]?", 'a size such as "32g"')
file_name = matching(r"\w[\w.-]*", "a name that suits a file")
short_name = matching(r"[a-z][a-z0-9_]*", "a name of lower-case letters and digits")
_cron_fields = matching(r"[\w*,/-]+( +[\w*,/-]+){4}", 'five cron fields, such as "0 2 * * *"')
label = matching(r"[\w .:/-]+", "a label's plain name")
mount = matching(
    r"[^:\x00]+"  # The host's folder.
    r"(:[/~$][^:\x00]*)?"  # Its path in the container.
    r"(:\w+(,\w+)*)?",  # The options.
    'FOLDER[:PATH][:OPTIONS], such as "/data:/models:ro"',
)


@_value_type(text.json_schema)
def pip_arguments(value: object) -> str:
    """The arguments that install cardrun, which must not ask an index for that name."""
    line = command(value)
    if any(_CARDRUN_BY_NAME.fullmatch(word) for word in shlex.split(line)):
        raise ValueError(
            'pip\'s arguments with a path, a URL or a file, such as "-r requirements/ci.txt" (the '
            "name cardrun on PyPI is not this project; put 'cardrun[s3] @ URL' into inner quotes)"
        )
    return line


# The pattern after "not" matches a path that starts with "/" or with the folder "..".
@_value_type({**text.json_schema, "not": {"pattern": r"^(/|\.\.(/|$))"}})
def path(value: object) -> str:
    """A path that stays inside the project, since only the project travels in the archive."""
    normalised = posixpath.normpath(text(value))
    if normalised.startswith("/") or normalised.split("/")[0] == "..":
        raise ValueError("a relative path inside the project")
    return normalised


# The pattern after "not" matches a pair of braces around any other word.
@_value_type(
    {**path.json_schema, "allOf": [{"not": {"pattern": r"\{(?!backend\}|vendor\}|cards\})\w*\}"}}]}
)
def job_path(value: object) -> str:
    """A path in which {backend}, {vendor} and {cards} expand."""
    normalised = path(value)
    for name in re.findall(r"\{([^{}]*)\}", normalised):
        if name not in _PLACEHOLDERS:
            hint = suggest(name, _PLACEHOLDERS)
            expanding = "{backend}, {vendor} and {cards}"
            raise ValueError(f"a path in which only {expanding} expand ({hint})")
    return normalised


def list_of(
    item_type: ValueType[T], *, keep_repeats: bool = False, allow_empty: bool = True
) -> ValueType[tuple[T, ...]]:
    def check(value: object) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise ValueError("a list in [brackets]")
        if not value and not allow_empty:
            raise ValueError("a list that is not empty")

        try:
            items = [item_type(item) for item in value]
        except ValueError as error:
            raise ValueError(f"a list in which each item is {error}") from error

        if keep_repeats:
            return tuple(items)
        return tuple(dict.fromkeys(items))

    json_schema: JsonSchema = {"type": "array", "items": item_type.json_schema}
    if not allow_empty:
        json_schema["minItems"] = 1
    return ValueType(check, json_schema)


texts = list_of(text)
paths = list_of(path)
job_paths = list_of(job_path)
# The words of a command line may repeat, as in ["-v", "a", "-v", "b"].
arguments = list_of(text, keep_repeats=True)


@_value_type({"type": "array", "minItems": 1, "items": whole(0).json_schema})
def card_group(value: object) -> tuple[int, ...]:
    expected = "a list of card indices, such as [0, 1, 2, 3]"
    if not isinstance(value, list) or not value:
        raise ValueError(expected)
    if not all(_is_integer(index) and index >= 0 for index in value):
        raise ValueError(expected)
    return tuple(sorted(set(value)))


@_value_type({"type": "array", "items": {"type": "object", "minProperties": 1}})
def steps(value: object) -> tuple[Mapping[str, object], ...]:
    if not isinstance(value, list) or not all(isinstance(step, dict) and step for step in value):
        raise ValueError('a list of tables, such as [{ run = "echo done" }]')

    return tuple(map(service_keys, value))


@_value_type({"type": "object"})
def service_keys(value: object) -> Mapping[str, object]:
    """A part of a workflow, which cardrun copies."""
    if not isinstance(value, dict):
        raise ValueError('a table, such as { container = "image:1" }')
    try:
        json.dumps(value)
    except TypeError as error:
        raise ValueError("written with dates and times in quotes") from error
    return value


@_value_type({"type": "object", "additionalProperties": {"type": "object", "minProperties": 1}})
def own_jobs(value: object) -> Mapping[str, Mapping[str, object]]:
    if not isinstance(value, dict) or not all(
        isinstance(job, dict) and job for job in value.values()
    ):
        raise ValueError("a table for each job, such as [workflow.jobs.lint]")
    if not all(re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII) for name in value):
        raise ValueError("a table of jobs whose names are letters, digits, - and _")
    return {name: service_keys(job) for name, job in value.items()}


@_value_type({"type": "string"})
def any_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


@_value_type({"type": "string", "pattern": r"\("})
def regex_with_group(value: object) -> str:
    with suppress(re.error):
        if isinstance(value, str) and re.compile(value).groups:
            return value
    raise ValueError("a regular expression with a group, such as 'Accuracy: ([0-9.]+)'")


@_value_type({"type": "object", "additionalProperties": {"type": "number"}})
def levels(value: object) -> Mapping[str, float]:
    if isinstance(value, dict) and all(
        _is_number(at) and math.isfinite(at) for at in value.values()
    ):
        return MappingProxyType(value)
    raise ValueError('a table of numbers, such as { "tests/test_a.py" = 0.91 }')


def table_of_text(example: str) -> ValueType[Mapping[str, str]]:
    expected = f"a table of strings, such as {example}"

    def check(value: object) -> Mapping[str, str]:
        if not isinstance(value, dict):
            raise ValueError(expected)

        for key, item in value.items():
            if not key or not isinstance(item, str) or not item.strip():
                raise ValueError(expected)
        return MappingProxyType(value)

    json_schema = {
        "type": "object",
        "propertyNames": {"minLength": 1},
        "additionalProperties": text.json_schema,
    }
    return ValueType(check, json_schema)


@_value_type(
    {
        "type": "object",
        "propertyNames": {"pattern": "^[^=]+$"},
        "additionalProperties": {"type": "string"},
    }
)
def variables(value: object) -> Mapping[str, str]:
    expected = 'a table of strings, such as { OMP_NUM_THREADS = "4" }'
    if not isinstance(value, dict):
        raise ValueError(expected)

    for name, item in value.items():
        if not name or "=" in name or "\0" in name:
            raise ValueError(expected)
        if not isinstance(item, str) or "\0" in item:
            raise ValueError(expected)
    return MappingProxyType(value)


@_value_type(variables.json_schema)
def inputs(value: object) -> Mapping[str, str]:
    checked = variables(value)
    if not all(re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name != "SUITES" for name in checked):
        raise ValueError("a table whose names are variables in capitals, and not SUITES")
    return checked


@_value_type(variables.json_schema)
def test_variables(value: object) -> Mapping[str, str]:
    """Other braces stay as they are, so that a value may be JSON."""
    return _with_known_words(variables(value), TEST_PLACEHOLDERS)


_launcher_commands = table_of_text('{ mpi = "mpirun -np {cards} python {pytest}" }')


@_value_type(_launcher_commands.json_schema)
def launchers(value: object) -> Mapping[str, str]:
    checked = _with_known_words(_launcher_commands(value), (*TEST_PLACEHOLDERS, "pytest"))
    for name, command in checked.items():
        if "{pytest}" not in command:
            raise ValueError(f"a table in which '{name}' has {{pytest}}, the script of each rank")
        if re.search(r"(?<!\S)-m\s+\{pytest\}", command):
            raise ValueError(f"a table in which '{name}' has no -m before {{pytest}}, a script")
    return checked


def _with_known_words(table: Mapping[str, str], words: Sequence[str]) -> Mapping[str, str]:
    for name in re.findall(r"(?<!\$)\{([a-z_]+)\}", " ".join(table.values())):
        if name not in words:
            raise ValueError(
                f"a table without the unknown word {{{name}}} ({suggest(name, words)})"
            )
    return table


@_value_type(_cron_fields.json_schema)
def cron(value: object) -> str:
    schedule = _cron_fields(value)
    for field, (unit, highest) in zip(schedule.split(), _CRON_LIMITS.items(), strict=True):
        if any(int(number) > highest for number in re.findall(r"\d+", field)):
            raise ValueError(f"five cron fields whose {unit} is at most {highest}")
    return schedule
