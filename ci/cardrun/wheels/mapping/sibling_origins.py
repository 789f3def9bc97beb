"""Where the files of the wheel's siblings came from.

A sibling is another package of the project, which a requirement has installed from its folder.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cardrun.base.files import is_within
from cardrun.envs.origins import read_origins, recorded_files
from cardrun.source.link_targets import real_path
from cardrun.wheels.mapping.wheel_map import WheelMap, hash_source_file


@dataclass(frozen=True)
class SiblingOrigins:
    # The siblings' folders in the project. An editable sibling runs from there.
    folders: list[str] = field(default_factory=list)
    # For each of their files in site-packages, the project's file that it is a copy of.
    files: dict[str, str] = field(default_factory=dict)


def match_siblings(
    site_packages: Path, project: Path, files: list[str], links: set[str]
) -> SiblingOrigins:
    siblings = SiblingOrigins()

    for origin in read_origins(site_packages):
        if not origin.is_folder or origin.path is None:
            continue

        folder = real_path(project, str(origin.path))
        if folder.split("/")[0] == "..":
            continue  # It is no part of the project.

        own_files = [file for file in files if is_within(file, folder)]
        names = [str(file) for file in recorded_files(origin.dist_info)]
        hash_name = partial(hash_source_file, site_packages)
        wheel_map = WheelMap(
            names, hash_name, project, own_files, links=links.intersection(own_files)
        )

        siblings.folders.append(folder)
        for name in names:
            file = wheel_map.file_for(name)
            if not file or not (project / file).is_file():
                continue

            # The lines of a module that its build has rewritten are not the source's.
            if not name.endswith(".py") or wheel_map.is_identical(name, file):
                siblings.files[name] = real_path(project, file)

    return siblings
