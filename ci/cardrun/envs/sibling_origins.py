"""Where the files of the wheel's siblings came from.

A sibling is another package of the project, which a requirement has installed from its folder.
"""

import csv
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cardrun.base.files import is_within
from cardrun.envs.matching import OriginMatcher, place_in_project
from cardrun.source.link_targets import real_path


@dataclass(frozen=True)
class SiblingOrigins:
    # The siblings' folders in the project. An editable sibling runs from there.
    folders: list[str] = field(default_factory=list)
    # For each of their files in site-packages, the project's file that it is a copy of.
    files: dict[str, str] = field(default_factory=dict)


def match_siblings(site_packages: Path, project: Path, files: list[str]) -> SiblingOrigins:
    siblings = SiblingOrigins()

    for direct_url in sorted(site_packages.glob("*.dist-info/direct_url.json")):
        folder = _source_folder(direct_url, project)
        if folder is None:
            continue

        own_files = [file for file in files if is_within(file, folder)]
        names = _installed_names(direct_url.with_name("RECORD"))
        modules = [name for name in names if name.endswith(".py")]

        matcher = OriginMatcher(site_packages, project, own_files)
        packages = matcher.find_packages(modules)
        origins = matcher.find_origins(modules, packages)

        siblings.folders.append(folder)
        for name in names:
            file = origins.get(name) or place_in_project(name, packages)
            if not file or not (project / file).is_file():
                continue

            # The lines of a module that its build has rewritten are not the source's.
            if not name.endswith(".py") or matcher.is_identical(name, file):
                siblings.files[name] = real_path(project, file)

    return siblings


def _source_folder(direct_url: Path, project: Path) -> str | None:
    """The project's folder from which a package was installed, as PEP 610 records it."""
    try:
        record = json.loads(direct_url.read_bytes())
        url = urlsplit(record["url"])
        is_folder = "dir_info" in record
        path = os.path.join(unquote(url.path), record.get("subdirectory", ""))
    except (ValueError, TypeError, KeyError):
        return None

    if url.scheme != "file" or not is_folder:
        return None

    folder = real_path(project, path)
    return None if folder.split("/")[0] == ".." else folder


def _installed_names(record: Path) -> list[str]:
    if not record.is_file():
        return []

    lines = record.read_text(encoding="utf-8", errors="replace").splitlines()
    names = [row[0] for row in csv.reader(lines) if row]
    # Scripts and data outside site-packages are listed too.
    return [name for name in names if not name.startswith(("../", "/"))]
