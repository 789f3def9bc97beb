"""The parts of the stamp of a job's passes: all that decides each of its tests."""

import csv
import os
import platform
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun import __version__
from cardrun.base.hashing import digest, sha256_of
from cardrun.envs.fingerprint import fingerprint
from cardrun.envs.origins import read_origins
from cardrun.envs.reuse import changed_since_install
from cardrun.envs.venv import Venv
from cardrun.hardware.cards import Card
from cardrun.model.jobs import Job
from cardrun.wheels.wheel import Wheel

# These say where and when a job runs, or what follows a failure.
_SETTINGS_WITHOUT_EFFECT = frozenset(
    {
        "after",
        "after_steps",
        "allow_failure",
        "before_steps",
        "build_timeout",
        "fail_fast",
        "gres",
        "job_keys",
        "job_minutes",
        "lease_timeout",
        "retries",
        "runs_on",
        "shards",
        "slurm_options",
    }
)
_VERSIONED_FOLDER = re.compile(r"^(?P<name>[^/-]+)-[^/]+(?P<kind>\.dist-info/|\.data/)")
# An installer writes these files of a package itself, and puts paths and times into them.
_INSTALLERS_FILE = re.compile(
    r"(\.\./)+bin/.*|(.*/)?__pycache__/.*"
    r"|[^/]+\.dist-info/(direct_url\.json|uv_\w+\.json|INSTALLER|REQUESTED|RECORD)"
)


@dataclass(frozen=True)
class Metadata:
    """The parts of a wheel's METADATA that change with a commit or with the README."""

    version: str
    description: str


def describe_settings(job: Job) -> dict[str, object]:
    settings = {
        name.replace("_", "-"): value
        for name, value in vars(job.settings).items()
        if name not in _SETTINGS_WITHOUT_EFFECT
    }
    return settings | {
        "markers": sorted(job.backend.marker_names),
        "paths": job.paths,
        "coverage.rcfile": job.rcfile,
        "metrics": {name: vars(metric) for name, metric in job.metrics.items()},
    }


def describe_system(job: Job, venv: Venv, cards: Sequence[Card]) -> dict[str, object]:
    """`cards` are all that the job might get."""
    models = set()
    if job.backend.vendor.has_cards:
        # Cards whose probe gives no name are known to be alike only on one host.
        models = {f"{card.name or socket.gethostname()} {card.total_mib}" for card in cards}

    return {
        "cardrun": __version__,
        "interpreter": venv.interpreter.version,
        "image": venv.interpreter.image,
        "platform": [platform.machine(), venv.interpreter.image or platform.libc_ver()],
        "card model": sorted(models),
        "card count": job.cards,
    }


def describe_wheels(
    wheels: Sequence[Wheel], site_packages: Path
) -> tuple[dict[str, object], dict[str, Metadata]]:
    """The installed files, which have any edits laid over them, and each wheel's metadata."""
    files: dict[str, object] = {}
    metadata = {}
    for wheel in wheels:
        for name, checksum in wheel.files.items():
            path = site_packages / name
            plain_name = _VERSIONED_FOLDER.sub(r"\g<name>\g<kind>", name)

            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                text = re.sub(r"(?m)^Version: .*\n", "", path.read_text(errors="replace"), count=1)
                # A build may list the requirements in the order of a set.
                files[plain_name] = sorted(text.partition("\n\n")[0].splitlines())
                metadata[wheel.name] = Metadata(wheel.version, digest(text))
            elif not re.fullmatch(r"[^/]+\.dist-info/RECORD", name):
                files[plain_name] = _describe_file(path) or checksum
    return files, metadata


def describe_packages(
    venv: Venv, wheels: Sequence[Wheel], copy: Path, python_path: str
) -> dict[str, object]:
    """All else that the tests can import, apart from the source."""
    own_names = {wheel.name for wheel in wheels}

    packages: dict[str, object] = {}
    for record in venv.site_packages.glob("*.dist-info/RECORD"):
        name = canonicalize_name(record.parent.name.partition("-")[0])
        if name not in own_names:
            packages[name] = _describe_package(record)

    if venv.inherited:
        for inherited_name, package in venv.inherited.packages.items():
            packages[f"{inherited_name} of the interpreter"] = [package.version, package.state]
        packages[".pth files of the interpreter"] = venv.inherited.pth_files

    folders = [origin.path for origin in read_origins(venv.site_packages) if origin.is_editable]
    folders += [copy / entry for entry in python_path.split(os.pathsep) if entry]
    for folder in folders:
        if folder and not folder.is_relative_to(copy):
            packages[str(folder)] = fingerprint(folder)

    if venv.settings.setup:
        changed = changed_since_install(venv)
        hashes = {name: _describe_file(venv.folder / name) for name in changed}
        packages["what 'setup' changed"] = hashes
    return packages


def _describe_package(record: Path) -> str:
    site_packages = record.parents[1]

    hashes = {}
    for name, *rest in filter(None, csv.reader(record.read_text(errors="replace").splitlines())):
        if not _INSTALLERS_FILE.fullmatch(name):
            # An installer takes a wheel that lists its files without hashes.
            hashes[name] = rest[0] if any(rest) else _describe_file(site_packages / name)
    return digest(hashes)


def _describe_file(path: Path) -> str | None:
    if not path.is_file():
        return None
    return sha256_of(path) + ("x" if os.access(path, os.X_OK) else "")
