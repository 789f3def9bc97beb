"""Where an environment's packages came from, as the installers record it in direct_url.json."""

import json
from dataclasses import dataclass
from importlib.metadata import Distribution, PackagePath
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun.envs.requirements import local_path


@dataclass(frozen=True)
class PackageOrigin:
    """A package that was installed from a path or a URL, and not from an index."""

    name: str
    dist_info: Path
    url: str
    # The local file or folder, if it is one and not a repository to clone.
    path: Path | None
    is_folder: bool
    is_editable: bool
    # Whether it came from a repository, and was asked for by its commit.
    names_commit: bool


def installed_names(site_packages: Path) -> set[str]:
    return {_package_name(folder) for folder in site_packages.glob("*.dist-info")}


def read_origins(site_packages: Path) -> list[PackageOrigin]:
    return [_read_origin(file) for file in sorted(site_packages.glob("*-info/direct_url.json"))]


def _read_origin(file: Path) -> PackageOrigin:
    record = json.loads(file.read_bytes())
    repository = record.get("vcs_info")

    if repository:
        path = None
        revision = repository.get("requested_revision")
        names_commit = bool(revision) and repository["commit_id"].startswith(revision)
    else:
        path = local_path(record["url"], file.parent)
        names_commit = False

    return PackageOrigin(
        name=_package_name(file.parent),
        dist_info=file.parent,
        url=record["url"],
        path=path,
        is_folder="dir_info" in record,
        is_editable=record.get("dir_info", {}).get("editable", False),
        names_commit=names_commit,
    )


def _package_name(dist_info: Path) -> str:
    return canonicalize_name(dist_info.name.partition("-")[0])


def recorded_files(dist_info: Path) -> list[PackagePath]:
    """A package's files in site-packages. Its RECORD also has scripts and data outside that."""
    files = Distribution.at(dist_info).files or []
    return [file for file in files if file.parts[0] not in ("..", "/")]
