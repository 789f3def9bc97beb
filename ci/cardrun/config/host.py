"""What cardrun's own environment variables say. `services.detect` reads the CI service's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# All users and runners of a host must meet here, so it is not under TMPDIR, which may differ.
DEFAULT_LOCK_DIR = Path("/tmp/cardrun-locks")
# Generated workflows set these two. services/scripts.py says why.
STAGE_VARIABLE = "CARDRUN_STAGE_RESULTS"
OUTPUT_FILE_VARIABLE = "CARDRUN_OUTPUT_FILE"
# The two ways to start a session.
NOX_COMMAND = ("nox", "-s")
RUN_COMMAND = ("cardrun", "run")

_COVERAGE_URL_VARIABLE = re.compile(r"COVERAGE_.+_URL")


@dataclass(frozen=True)
class Host:
    environ: Mapping[str, str]
    debug: bool
    state_dir: Path | None
    lock_dir: Path
    home: Path | None
    # Holds what must outlive the checkout. It is None if the user has no home.
    cache_dir: Path | None
    cache_dir_is_chosen: bool
    # Gets the exit code of a session, which nox would replace with its own.
    exit_file: Path | None
    stages_results: bool
    archive_url: str | None
    wheel_url: str | None
    # The report's inputs, by the names of their variables.
    coverage_urls: Mapping[str, str]
    # The token for downloads, and the hosts that may get it.
    token: str | None
    token_hosts: tuple[str, ...]
    # Whether boto3 will find an S3 endpoint in its own variables.
    has_aws_endpoint: bool


def read_host(environ: Mapping[str, str]) -> Host:
    token_hosts = first_set(environ, "CARDRUN_HTTP_TOKEN_HOSTS") or ""

    coverage_urls = {}
    for name in sorted(environ):
        if _COVERAGE_URL_VARIABLE.fullmatch(name):
            coverage_urls[name] = environ[name].strip()

    return Host(
        environ=dict(environ),
        debug=first_set(environ, "CARDRUN_DEBUG") not in (None, "0", "false"),
        state_dir=first_path(environ, "CARDRUN_STATE_DIR"),
        lock_dir=first_path(environ, "CARDRUN_LOCK_DIR") or DEFAULT_LOCK_DIR,
        home=first_path(environ, "HOME"),
        cache_dir=_cache_dir(environ),
        cache_dir_is_chosen=bool(first_set(environ, "CARDRUN_CACHE_DIR")),
        exit_file=first_path(environ, "CARDRUN_EXIT_FILE"),
        stages_results=bool(first_set(environ, STAGE_VARIABLE)),
        archive_url=first_set(environ, "CARDRUN_ARCHIVE_URL"),
        wheel_url=first_set(environ, "CARDRUN_WHEEL_URL"),
        coverage_urls=coverage_urls,
        token=first_set(environ, "CARDRUN_HTTP_TOKEN"),
        token_hosts=tuple(token_hosts.lower().replace(",", " ").split()),
        has_aws_endpoint=bool(first_set(environ, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
    )


def _cache_dir(environ: Mapping[str, str]) -> Path | None:
    if chosen := first_path(environ, "CARDRUN_CACHE_DIR"):
        return chosen
    if user_cache := first_path(environ, "XDG_CACHE_HOME"):
        return user_cache / "cardrun"
    if home := first_path(environ, "HOME"):
        return home / ".cache/cardrun"
    return None


def first_set(environ: Mapping[str, str], *names: str | None) -> str | None:
    """The value of the first of these variables that is not blank. None stands for no variable."""
    for name in names:
        value = environ.get(name, "").strip() if name else ""
        if value:
            return value
    return None


def first_path(environ: Mapping[str, str], *names: str | None) -> Path | None:
    value = first_set(environ, *names)
    return Path(value).absolute() if value else None
