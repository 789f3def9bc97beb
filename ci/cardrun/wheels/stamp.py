"""The stamp of a wheel: today's value of all that its build has looked at, except the source."""

import os
import platform
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cardrun.base.tree import walk
from cardrun.envs.fingerprint import fingerprint
from cardrun.envs.runtime import Runtime
from cardrun.envs.watching.outside import Outside
from cardrun.envs.watching.variables import OF_THE_SESSION, is_named
from cardrun.hardware.vendor import CARD_VARIABLES
from cardrun.model.builds import Reads
from cardrun.model.stamp import Stamp
from cardrun.process.container import on_host
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree

# Python and version tools read these variables without any file naming them, and compilers those.
_READ_BY_TOOLS = re.compile(
    r""" PYTHON(PATH|OPTIMIZE|HASHSEED) | SOURCE_DATE_EPOCH | PBR_VERSION | \w+_VERSIONING_BYPASS
        | (SETUPTOOLS_SCM|VCS_VERSIONING|HATCH_BUILD|PDM_BUILD)_\w+
    """,
    re.VERBOSE,
)
_READ_BY_COMPILERS = re.compile(
    r""" CC | CXX | CPP | FC | AR | AS | LD | LDSHARED | RUSTC | CUDA(HOST)?CXX | CUDAARCHS | HIPCXX
        | \w*FLAGS | CPATH | \w*INCLUDE_PATH | (LD_)?LIBRARY_PATH | LD_(RUN_PATH|PRELOAD)
        | COMPILER_PATH | GCC_EXEC_PREFIX | \w+_ARCH(_LIST)? | (CUDA|ROCM|HIP|XPU)_(HOME|PATH)
        | (CMAKE|SKBUILD|MESON|MATURIN|NVCC|HIPCC|PKG_CONFIG|CARGO_(BUILD|PROFILE))_\w+
        | RUSTUP_TOOLCHAIN | HIP_PLATFORM
    """,
    re.VERBOSE,
)
# What PATH, HOME and the cards' variables lead to counts, and not their values. The others set
# only how fast or how loud a build is.
_NEVER_COUNTED = re.compile(
    rf""" {OF_THE_SESSION} | PATH | HOME | USER | LOGNAME | SHELL | TE?MP | VIRTUAL_ENV
        | {CARD_VARIABLES} | CARDRUN_\w+ | (?i:\w+_proxy) | (NO|FORCE)_COLOR
        | MAKEFLAGS | MAX_JOBS | NVCC_THREADS | CMAKE_BUILD_PARALLEL_LEVEL
        | S?CCACHE_\w+ | \w+_CACHE_(DIR|HOME)
    """,
    re.VERBOSE,
)
OUTSIDE_FILES = "files outside the source"
_PACKAGE_LISTS = (
    *("/var/lib/dpkg/status", "/lib/apk/db/installed"),
    *("/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages", "/usr/lib/sysimage/rpm/rpmdb.sqlite"),
)


@dataclass(frozen=True)
class Stamper:
    """It remembers what it has looked up, since several stored builds ask for the same."""

    runtime: Runtime
    tree: SourceTree
    outside: Outside
    # Gives the build's packages, with these further requirements.
    packages: Callable[[Sequence[str]], Mapping[str, str]]
    card_models: Callable[[], list[str]]
    # The URL of each further wheel. Their list is stored beside the main wheel.
    further: Mapping[str, str] = field(default_factory=dict)

    def stamp(self, reads: Reads) -> Stamp:
        values: dict[str, Mapping[str, object]] = {
            **self.fixed.values,
            "variables": self.variables(reads.words, has_programs=bool(reads.programs)),
            "the build's packages": self.packages(reads.requirements),
            OUTSIDE_FILES: {name: self.outside.value(name) for name in reads.outside},
        }
        if reads.programs or "PATH" in reads.words:
            values["the host's programs"] = self._programs
        if reads.programs:
            values["outside folders"] = {name: self._folder(name, reads) for name in reads.folders}
            values["cards"] = dict.fromkeys(() if self.runtime.container else self.card_models())
        return Stamp(values)

    @cached_property
    def fixed(self) -> Stamp:
        """What counts for every build."""
        settings = self.runtime.venv.settings
        history = self.tree.manifest.history
        return Stamp(
            {
                "settings": {
                    "build": settings.build,
                    "build-dir": settings.build_dir,
                    "artifacts": settings.artifacts,
                },
                "the setting env": dict(settings.env),
                "the system": {
                    **self.runtime.venv.identity,
                    "platform": [platform.machine(), settings.image or platform.libc_ver()],
                    "whether git is used": history and history.prefix,
                },
                "what links lead to": outside_link_targets(self.tree.folder, self.tree.links),
                "files above the project": history.outer_rules if history else {},
                "further wheels": self.further,
            }
        )

    def variables(self, words: Collection[str], *, has_programs: bool) -> dict[str, str]:
        settings = self.runtime.venv.settings
        known_words = set(words)

        variables = {}
        for name, value in {**self.runtime.inherited, **settings.env}.items():
            by_compilers = has_programs and _READ_BY_COMPILERS.fullmatch(name)
            is_read = is_named(name, known_words) or _READ_BY_TOOLS.fullmatch(name) or by_compilers
            if is_read and not _NEVER_COUNTED.fullmatch(name) and name not in settings.caches:
                variables[name] = value
        return variables

    def git(self, reads: Reads) -> Stamp:
        manifest = self.tree.manifest
        history = manifest.history
        if history is None or not reads.git:
            return Stamp({})

        state: dict[str, object] = {
            "the commit": manifest.commit,
            "tags": history.tags,
            "refs and settings": replace(history, tags={}, dirty=[], staged=[]),
            "submodules": manifest.submodules,
        }
        edited = {}
        if reads.git_index:
            state["staged changes"] = history.staged
            edited = dict.fromkeys(history.dirty, True)
        return Stamp({"git": state, "the edited files that git has told it of": edited})

    @property
    def search_path(self) -> str:
        environ = {**self.runtime.inherited, **self.runtime.venv.settings.env}
        return environ.get("PATH", os.defpath)

    def _folder(self, name: str, reads: Reads) -> str | None:
        path = self.outside.on_host(name)
        return fingerprint(path, without=reads.folders[name]) if path else None

    @cached_property
    def _programs(self) -> dict[str, object]:
        """Those on PATH, and the lists of packages that they may have come with."""
        container = self.runtime.container
        programs: dict[str, object] = {}
        if not container:
            lists = filter(os.path.exists, _PACKAGE_LISTS)
            programs["the package list"] = [fingerprint(Path(file)) for file in lists]

        entries = filter(os.path.isabs, self.search_path.split(os.pathsep))
        for folder in filter(None, [on_host(Path(entry), container) for entry in entries]):
            # A runner installs cardrun anew for each job, so the times there say nothing.
            if sys.prefix != sys.base_prefix and folder == Path(sys.prefix, "bin"):
                installed = folder.parent.glob("lib/*/site-packages/*.dist-info")
                programs["the packages beside cardrun"] = sorted(path.name for path in installed)
            elif os.access(folder, os.R_OK):
                for name, status in walk(folder, skip_folder=lambda _: True, follow_links=True):
                    # A wrapper such as ccache starts the next program of its name.
                    if not name.endswith("/"):
                        programs[name] = [programs.get(name), status.st_size, status.st_mtime_ns]
        return programs
