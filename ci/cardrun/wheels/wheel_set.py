"""The project's wheels that one job installs: the further ones, and then the main one."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cardrun.base.files import atomic_write
from cardrun.base.hashing import digest
from cardrun.base.tree import change_times
from cardrun.config.job_settings import JobSettings
from cardrun.envs.file_times import FileTimes
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.source.tree import SourceTree
from cardrun.wheels.mapping.siblings import replace_urls, sibling_urls, write_stand_in
from cardrun.wheels.overlay.edits import Overlay, patch_installed
from cardrun.wheels.wheel import Wheel, installed_name


@dataclass(frozen=True)
class ProjectWheel:
    wheel: Wheel
    # The settings and the files from which it was built.
    settings: JobSettings
    source: SourceTree
    # The edits to lay over it once it is installed.
    overlay: Overlay | None = None

    @property
    def folder(self) -> Path:
        """Its `build-dir` in the job's copy of the source."""
        return Path(os.path.normpath(self.source.folder / self.settings.build_dir))

    def sibling_urls(self) -> dict[str, str]:
        return sibling_urls(self.wheel, self.source.folder, self.settings.build_dir)


@dataclass(frozen=True)
class WheelSet:
    further: Sequence[ProjectWheel]
    main: ProjectWheel

    @property
    def all(self) -> list[ProjectWheel]:
        return [*self.further, self.main]

    def requirements(self) -> list[str]:
        """All that decides which other packages the wheels bring."""
        requirements = []
        for item in self.all:
            urls = item.sibling_urls()
            # The content of another of the wheels is no part of that.
            for url, in_source in urls.items():
                if any(in_source == other.folder.as_uri() for other in self.further):
                    urls[url] = "wheel"
            requirements += [replace_urls(text, urls) for text in item.wheel.requirements]
        return requirements

    def unmet(self, requirements: Sequence[str]) -> list[str]:
        """The requirements that name one of the wheels, and exclude its version."""
        versions = {item.wheel.name: item.wheel.version for item in self.all}

        unmet = []
        for text in requirements:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue

            version = versions.get(canonicalize_name(requirement.name))
            if version and not requirement.specifier.contains(version, prereleases=True):
                unmet.append(text)
        return unmet

    def paths_for_resolving(self, folder: Path) -> list[Path]:
        """Write into `folder` a stand-in for each wheel, which has only its requirements."""
        further_urls = {}
        for item in self.further:
            further_urls[item.folder.as_uri()] = (folder / item.wheel.file_name).as_uri()

        paths = []
        for item in self.all:
            # A path that leads to a further wheel's folder means that wheel.
            urls = {url: further_urls.get(to, to) for url, to in item.sibling_urls().items()}
            paths.append(write_stand_in(item.wheel, urls, folder))
        return paths


def install_if_changed(item: ProjectWheel, venv: Venv, shell: Shell, file_times: FileTimes) -> bool:
    """Install a wheel and lay its edits over it. Return whether any file has changed.

    A wheel that is the last run's, and that no test has touched, is not installed again.
    """
    wheel = item.wheel
    state_file = venv.folder / f"cardrun-wheel-{wheel.name}"
    # The state is followed by the members that edits have replaced.
    state, *patched = state_file.read_text().split("\0") if state_file.is_file() else [""]

    is_installed = state == _installed_state(wheel, venv)
    if not is_installed:
        venv.install_locally(shell, "--reinstall", "--no-deps", "--no-cache", wheel.path)
        patched = []

    patched, was_edited = patch_installed(wheel.path, item.overlay, patched, venv.site_packages)
    was_dated = file_times.cache and file_times.date_installed(
        _checksums(wheel, patched, venv), venv.site_packages
    )
    if is_installed and not was_edited and not was_dated:
        return False

    with atomic_write(state_file) as draft:
        draft.write_text("\0".join([_installed_state(wheel, venv), *patched]))
    return True


def _checksums(wheel: Wheel, patched: Sequence[str], venv: Venv) -> dict[str, int]:
    edited = [installed_name(member) for member in patched]
    return wheel.files | {
        name: zlib.crc32((venv.site_packages / name).read_bytes()) for name in edited
    }


def _installed_state(wheel: Wheel, venv: Venv) -> str:
    return digest(wheel.files, change_times(venv.site_packages, wheel.files))
