"""Adding the user's own keys to a workflow's jobs."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from cardrun.base.errors import UsageError

# For each key that cardrun must write itself, what to use in its place.
_SETTING_FOR_KEY = {
    **dict.fromkeys(("steps", "script", "command", "commands"), "'before-steps' or 'after-steps'"),
    **dict.fromkeys(("needs", "dependsOn", "depends_on", "dependencies", "stage"), "'after'"),
    **dict.fromkeys(("strategy", "parallel", "parallelism", "matrix"), "'shards'"),
    **dict.fromkeys(
        ("continue-on-error", "continueOnError", "allow_failure", "soft_fail"), "'allow-failure'"
    ),
    **dict.fromkeys(("rules", "when", "only", "except"), "a suite's 'events'"),
    **dict.fromkeys(("job", "key", "uses"), "a table under workflow.jobs"),
}
RUNNER_KEYS = ("runs-on", "pool", "tags", "agents")
_NEEDS_KEYS = ("needs", "dependsOn", "depends_on")
_CONDITIONS = ("if", "condition")


def check_job_keys(keys: Mapping[str, object], where: str) -> None:
    if taken := sorted(keys.keys() & _SETTING_FOR_KEY):
        raise UsageError(
            f"{where} has '{taken[0]}', which would change what the run waits for or counts. "
            f"Use {_SETTING_FOR_KEY[taken[0]]}."
        )


def with_defaults(job: Mapping[str, Any], defaults: Mapping[str, object]) -> dict[str, Any]:
    """A job that calls another workflow takes no such keys."""
    lacking = {key: value for key, value in defaults.items() if key not in job}
    return dict(job) if "uses" in job else merged(job, lacking)


def awaited_jobs(jobs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """`status` waits for the user's jobs, except those that wait for it, as one that publishes."""
    late: set[str] = set()
    for _ in jobs:
        for name, keys in jobs.items():
            needs = re.findall(r"[\w-]+", str([keys.get(key) for key in _NEEDS_KEYS]))
            if any(need in late or need.startswith("status") for need in needs):
                late.add(name)
    return [name for name in jobs if name not in late]


def merged(
    job: Mapping[str, Any], own: Mapping[str, Any], both: Callable[[str, str], str] | None = None
) -> dict[str, Any]:
    """Tables and lists are joined, and other values replaced. `both` joins two conditions."""
    result = dict(job)
    for key, value in own.items():
        if both and key in _CONDITIONS and key in job:
            result[key] = both(job[key], str(value))
        elif key in RUNNER_KEYS:
            result[key] = value
        elif isinstance(value, dict) and isinstance(job.get(key), dict):
            result[key] = merged(job[key], value)
        elif isinstance(job.get(key), list | tuple):
            result[key] = [*job[key], *(value if isinstance(value, list) else [value])]
        else:
            result[key] = value

    # A job reads best with its steps at the end.
    if "steps" in result:
        result["steps"] = result.pop("steps")
    return result
