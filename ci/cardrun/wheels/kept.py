"""A job's own copy of a wheel, which stays for its next run.

Downloading a big wheel again, or only checking its checksum, would take longer than a test.
"""

from dataclasses import replace
from pathlib import Path

from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.hashing import digest, sha256_of
from cardrun.base.text import redact
from cardrun.store.download import Downloader, local_path
from cardrun.wheels.wheel import Wheel, read_wheel

_VERSION_FILE = "version"


def fetch_wheel(url: str, folder: Path, downloader: Downloader, wheel_id: str | None) -> Wheel:
    """Put the wheel into `folder`. `wheel_id` tells the versions of a remote wheel apart."""
    file = local_path(url)
    version = _version_of(file) if file else wheel_id
    version_file = folder / _VERSION_FILE

    if version and version_file.is_file():
        for kept in folder.glob("*.whl"):
            key, _, sha256 = version_file.read_text().partition(" ")
            if sha256 and key == digest(url, version, _version_of(kept)):
                return replace(read_wheel(kept, redact(url)), url=redact(url), sha256=sha256)

    make_empty(folder)
    file = downloader.fetch(url, folder / "download", "wheel")
    wheel = read_wheel(file, redact(url))

    # Installers need its proper name, and a container sees only our own folders.
    path = folder / wheel.file_name
    link_or_copy(file, path)
    sha256 = sha256_of(path)
    version_file.write_text(f"{digest(url, version, _version_of(path))} {sha256}")
    return replace(wheel, path=path, url=redact(url), sha256=sha256)


def _version_of(file: Path) -> str | None:
    """The change time is of no use here, since each new hard link sets it."""
    if not file.is_file():
        return None

    status = file.stat()
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
