"""The project's wheels that one job installs: the further ones, and then the main one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.config.job_settings import JobSettings
from cardrun.source.tree import SourceTree
from cardrun.wheels.mapping.siblings import replace_urls, sibling_urls, write_stand_in
from cardrun.wheels.overlay.edits import Overlay
from cardrun.wheels.wheel import Wheel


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

    @property
    def frameworks(self) -> dict[str, str]:
        """The versions that they were built with."""
        return {
            name: version for item in self.all for name, version in item.wheel.frameworks.items()
        }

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
