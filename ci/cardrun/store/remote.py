"""What every kind of remote file has in common."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cardrun.config.schema import Limits

# boto3 reads only the first of these, and many other tools set only the second.
REGION_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_REGION")
ATTEMPTS = 5
BLOCK_SIZE = 1 << 18
BYTES_PER_MIB = 1 << 20


@dataclass(frozen=True)
class Access:
    """What a transfer may need besides its URL."""

    limits: Limits = field(default_factory=Limits)
    # The address of the S3 service. Without it, boto3 looks in its own variables and files.
    endpoint: str | None = None
    token: str | None = field(default=None, repr=False)
    # The hosts that get the token.
    token_hosts: tuple[str, ...] = ()
    # The bucket's region, and "path" or "virtual". Without them, boto3 chooses.
    region: str | None = None
    addressing: str | None = None


@dataclass(frozen=True)
class Body:
    """A remote file that is being read, with its size and checksum if the server gives them."""

    blocks: Iterable[bytes]
    size: int | None
    sha256: str | None


class TransientError(Exception):
    """A fault that may be gone at the next attempt, which must wait at least `pause` seconds."""

    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


def root_cause(error: BaseException, limits: Limits) -> str:
    """Describe a network error without the library's text, whose URL may hold a signature."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper

    if isinstance(error, TimeoutError):
        return f"no answer for {limits.stall_seconds:g} s"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "the connection was closed"
