"""Turning a URL into a local file, with bounded retries and a cause for every failure."""

import hashlib
import importlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import redact
from cardrun.store.checksums import is_damaged
from cardrun.store.remote import ATTEMPTS, Access, Body, Transient

FIRST_PAUSE = 0.25
LONGEST_PAUSE = 120.0
Progress = Callable[[int, int | None], None]
# Modules with a context manager `opened(url, access)`. Their libraries are slow to import.
_READERS = {"http": "web", "https": "web", "s3": "s3"}


@dataclass(frozen=True)
class Downloader:
    """Fetches URLs with a run's keys and limits, and shows a progress bar."""

    access: Access
    console: Console

    def fetch(self, url: str, to: Path, title: str) -> Path:
        with self.console.progress(title) as show_progress:
            return fetch(url, to, self.access, show_progress)


def local_path(url: str) -> Path | None:
    """The path of a file URL or a plain path; None for anything remote."""
    if url.lower().startswith("file:"):
        return Path(unquote(re.sub(r"^file:(//(localhost)?)?", "", url, flags=re.I)))
    return None if re.match(r"[A-Za-z][\w+.-]*://", url) else Path(os.path.expanduser(url))


def file_name(url: str) -> str:
    path = local_path(url)
    return (path or Path(unquote(urlsplit(url).path))).name


def fetch(url: str, to: Path, access: Access, progress: Progress = lambda *_: None) -> Path:
    """Download to `to` and return it. A local file or folder is returned as it is, uncopied."""
    if path := local_path(url):
        if not path.exists():
            raise Unavailable(f"{url} does not exist.")
        if is_damaged(path):
            raise Unavailable(f"{url} does not match its checksum. Remove it, and make it again.")
        return path.absolute()
    if not (module := _READERS.get(url.partition(":")[0].lower())):
        raise Unavailable(
            f"{redact(url)} cannot be fetched: cardrun reads {', '.join(_READERS)} and file URLs, "
            "and plain paths."
        )
    reader, attempt = importlib.import_module(f"cardrun.store.{module}"), 1
    while True:
        try:
            with reader.opened(url, access) as body:
                _save(body, to, access.limits.download_mib, progress)
        except Transient as cause:
            if attempt == ATTEMPTS or cause.pause > LONGEST_PAUSE:
                tried = f" (tried {attempt} times)" if attempt > 1 else ""
                raise Unavailable(f"{redact(url)} cannot be fetched: {cause}{tried}.") from None
            time.sleep(max(cause.pause, FIRST_PAUSE * 2 ** (attempt - 1)))
            attempt += 1
        except Unavailable as cause:
            raise Unavailable(f"{redact(url)} cannot be fetched: {cause}.") from None
        else:
            return to


def _save(body: Body, to: Path, most_mib: int, progress: Progress) -> None:
    too_large = Unavailable(f"it is larger than limits.download-mib = {most_mib}")
    if body.size and body.size > most_mib << 20:
        raise too_large
    whole = hashlib.sha256()
    with to.open("wb") as file:
        for block in body.blocks:
            file.write(block)
            if body.sha256:
                whole.update(block)
            if file.tell() > most_mib << 20:
                raise too_large
            progress(file.tell(), body.size)
    if body.sha256 and body.sha256 != whole.hexdigest():
        raise Transient("it does not match its checksum")
