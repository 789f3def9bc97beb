"""Making the wheel's path dependencies come from the job's own copy of the source.

A backend such as poetry-core writes `sibling @ file:///...` into the wheel, with the folder in
which it was built. That folder may be gone, be on another machine, or hold another commit.
"""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from cardrun.envs.requirements import local_path
from cardrun.wheels.wheel import Wheel

_FILE_URL = re.compile(r"file://[^\s;#]+")
_METADATA_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
# cardrun builds in a folder "source", whose parent is named by a hash or after the build job.
_BUILD_FOLDER = re.compile(r"/([0-9a-f]{24}|[^/]+_build)/source(/|$)")


def sibling_urls(wheel: Wheel, source: Path, build_dir: str) -> dict[str, str]:
    """For each URL of the wheel's requirements that leads into its build, the URL in `source`."""
    urls = {}
    for url in _FILE_URL.findall("\n".join(wheel.requirements)):
        path = local_path(url, source)
        # A path that the project spells out in full is meant as it stands.
        if path is None or _is_spelt_out(path, source / build_dir):
            continue

        for folder in reversed(path.parents):
            in_source = source / path.relative_to(folder)
            if _BUILD_FOLDER.search(str(folder)) and _is_package(in_source):
                urls[url] = in_source.as_uri()
                break
    return urls


def replace_urls(text: str, urls: Mapping[str, str]) -> str:
    return _FILE_URL.sub(lambda url: urls.get(url[0], url[0]), text)


def write_stand_in(wheel: Wheel, urls: Mapping[str, str], folder: Path) -> Path:
    """Write a wheel that has no code, and the same requirements except for these URLs."""
    path = folder / wheel.file_name
    with zipfile.ZipFile(wheel.path) as original, zipfile.ZipFile(path, "w") as stand_in:
        for name in original.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/(METADATA|WHEEL)", name):
                stand_in.writestr(name, replace_urls(original.read(name).decode(), urls))
                dist_info = name.partition("/")[0]

        record = [f"{dist_info}/{name},,\n" for name in ("METADATA", "WHEEL", "RECORD")]
        stand_in.writestr(f"{dist_info}/RECORD", "".join(record))
    return path


def _is_spelt_out(path: Path, project: Path) -> bool:
    for name in _METADATA_FILES:
        file = project / name
        if file.is_file() and str(path) in file.read_text(errors="replace"):
            return True
    return False


def _is_package(path: Path) -> bool:
    return path.is_file() or any((path / name).is_file() for name in _METADATA_FILES)
