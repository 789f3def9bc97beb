"""A signed URL for a reader without keys. This is the only place that shows one."""

from cardrun.base.errors import UsageError
from cardrun.base.text import redact
from cardrun.pipeline.context import Context

_MOST_HOURS = 168  # The limit of S3's signatures.


def sign(context: Context, url: str, hours: str) -> None:
    if not hours.isdecimal() or not 1 <= int(hours) <= _MOST_HOURS:
        raise UsageError(f"--hours must be a whole number from 1 to {_MOST_HOURS}, not '{hours}'.")
    if not url.startswith("s3://"):
        raise UsageError(f"Only an s3:// URL can be signed, and not {redact(url)}.")
    from cardrun.store.s3 import signed

    context.console.say(signed(url, context.access, int(hours) * 3600))
