"""A signed URL for a reader without keys. This is the only place that shows one."""

from cardrun.base.errors import UsageError
from cardrun.base.text import redact
from cardrun.stage.context import Context

# S3 accepts no signature that lasts longer.
_MAX_HOURS = 168
_SECONDS_PER_HOUR = 3600


def sign(context: Context, url: str, hours: str) -> None:
    if not hours.isdecimal() or not 1 <= int(hours) <= _MAX_HOURS:
        raise UsageError(f"--hours must be a whole number from 1 to {_MAX_HOURS}, not '{hours}'.")
    if not url.startswith("s3://"):
        raise UsageError(f"Only an s3:// URL can be signed, and not {redact(url)}.")

    from cardrun.store.s3 import signed

    seconds = int(hours) * _SECONDS_PER_HOUR
    context.console.say(signed(url, context.access, seconds))
