"""Turning a URL into a local file, with bounded retries and a cause for every failure."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cardrun.base.console import Console, ShowProgress
from cardrun.base.errors import Damaged, Unavailable
from cardrun.base.text import redact
from cardrun.store.checksums import is_damaged, reset_age
from cardrun.store.remote import ATTEMPTS, BYTES_PER_MIB, Access, Body, TransientError

# The pause between attempts starts at this many seconds, and doubles each time.
_FIRST_PAUSE = 0.25
# If a server asks for a longer pause than this, we give up at once.
_LONGEST_PAUSE = 120.0
_FILE_SCHEME = re.compile(r"file:(//(localhost)?)?", re.IGNORECASE)
_ANY_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")

_Opener = Callable[[str, Access], AbstractContextManager[Body]]


class _WrongChecksum(TransientError):
    """The download may be at fault, or the stored file."""


@dataclass(frozen=True)
class Downloader:
    """Fetches URLs with a run's keys and limits, and shows a progress bar."""

    access: Access
    console: Console

    def fetch(self, url: str, to: Path, title: str) -> Path:
        with self.console.progress(title) as show_progress:
            return fetch(url, to, self.access, show_progress)


def local_path(url: str) -> Path | None:
    """Return the path of a file URL or a plain path, and None for anything remote."""
    if scheme := _FILE_SCHEME.match(url):
        return Path(unquote(url[scheme.end() :]))
    if _ANY_SCHEME.match(url):
        return None
    return Path(os.path.expanduser(url))


def file_name(url: str) -> str:
    if path := local_path(url):
        return path.name
    return Path(unquote(urlsplit(url).path)).name


def fetch(
    url: str, to: Path, access: Access, progress: ShowProgress = lambda done, total: None
) -> Path:
    """Download to `to` and return it. A local file or folder is returned as it is, uncopied."""
    if path := local_path(url):
        _check_local_file(path, url)
        reset_age(path)
        return path.absolute()

    open_url = _opener_for(url)
    try:
        _download(open_url, url, to, access, progress)
    except Unavailable as cause:
        kind = Damaged if isinstance(cause.__cause__, _WrongChecksum) else Unavailable
        raise kind(f"{redact(url)} cannot be fetched: {cause}.") from cause
    return to


def _check_local_file(path: Path, url: str) -> None:
    if not path.exists():
        raise Unavailable(f"{url} does not exist.")
    if is_damaged(path):
        raise Damaged(f"{url} does not match its checksum. Remove it, and make it again.")


def _opener_for(url: str) -> _Opener:
    # requests and boto3 are slow to import, so each is loaded only for a URL that needs it.
    scheme = url.partition(":")[0].lower()
    if scheme in ("http", "https"):
        from cardrun.store import web

        return web.open_url

    if scheme == "s3":
        from cardrun.store import s3

        return s3.open_url

    raise Unavailable(
        f"{redact(url)} cannot be fetched: cardrun reads http, https, s3 and file URLs, "
        "and plain paths."
    )


def _download(
    open_url: _Opener, url: str, to: Path, access: Access, progress: ShowProgress
) -> None:
    """Try until it works or must fail. An error's message is only the cause, for `fetch`."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with open_url(url, access) as body:
                _save(body, to, access.limits.download_mib, progress)
            return
        except TransientError as cause:
            if attempt == ATTEMPTS or cause.pause > _LONGEST_PAUSE:
                tried = f" (tried {attempt} times)" if attempt > 1 else ""
                raise Unavailable(f"{cause}{tried}") from cause

            backoff = _FIRST_PAUSE * 2 ** (attempt - 1)
            time.sleep(max(cause.pause, backoff))


def _save(body: Body, to: Path, max_mib: int, progress: ShowProgress) -> None:
    if body.size:
        _check_size(body.size, max_mib)

    checksum = hashlib.sha256()
    with to.open("wb") as file:
        for block in body.blocks:
            file.write(block)
            if body.sha256:
                checksum.update(block)

            _check_size(file.tell(), max_mib)
            progress(file.tell(), body.size)

    if body.sha256 and body.sha256 != checksum.hexdigest():
        raise _WrongChecksum("it does not match its checksum")


def _check_size(size: int, max_mib: int) -> None:
    if size > max_mib * BYTES_PER_MIB:
        raise Unavailable(f"it is larger than limits.download-mib = {max_mib}")
