"""Adding the user's own keys to a workflow's jobs."""

from collections.abc import Callable, Mapping
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.model.sessions import Session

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
_CONDITIONS = ("if", "condition")


def check_job_keys(session: Session) -> None:
    if taken := sorted(session.job_keys.keys() & _SETTING_FOR_KEY):
        raise UsageError(
            f"'job-keys' of {session.name} has '{taken[0]}', which would change what the run waits "
            f"for or counts. Use {_SETTING_FOR_KEY[taken[0]]}."
        )


def merged(
    job: Mapping[str, Any], own: Mapping[str, Any], both: Callable[[str, str], str] | None = None
) -> dict[str, Any]:
    """Tables are merged, and other values replaced. `both` joins two conditions."""
    result = dict(job)
    for key, value in own.items():
        if both and key in _CONDITIONS and key in job:
            result[key] = both(job[key], str(value))
        elif isinstance(value, dict) and isinstance(job.get(key), dict):
            result[key] = {**job[key], **value}
        else:
            result[key] = value

    # A job reads best with its steps at the end.
    if "steps" in result:
        result["steps"] = result.pop("steps")
    return result
