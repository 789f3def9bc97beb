"""The project as the report sees it: its files, their import paths, its coverage.py settings."""

import importlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from coverage import Coverage, CoverageException

from cardrun.base.errors import UsageError
from cardrun.model.manifests import Manifest
from cardrun.source.files import content_id
from cardrun.source.link_targets import link_targets

PYTHON_SUFFIXES = (".py", ".pyw")
_BUILD_FILES = ("pyproject.toml", "setup.py")
# The usual names of folders from which a project's own code is not imported.
AUXILIARY_FOLDERS = frozenset(
    {
        "benchmarks",
        "build",
        "ci",
        "dist",
        "doc",
        "docs",
        "examples",
        "scripts",
        "test",
        "tests",
        "third_party",
        "tools",
    }
)


@dataclass(frozen=True)
class CoverageConfig:
    """What the project's coverage.py settings say."""

    source: list[str] = field(default_factory=list)
    source_packages: list[str] = field(default_factory=list)
    # A file must match a pattern in each of these lists.
    includes: list[list[str]] = field(default_factory=list)
    omit: list[str] = field(default_factory=list)
    # The entries of [paths].
    paths: list[list[str]] = field(default_factory=list)
    # The plugins that are installed beside cardrun, and those that are not.
    plugins: list[str] = field(default_factory=list)
    missing_plugins: list[str] = field(default_factory=list)
    fail_under: float | None = None
    ignores_errors: bool = False
    # None lets coverage.py look for its settings.
    file: str | None = None


@dataclass(frozen=True)
class Project:
    # Where the source is. That is the checkout, unless the report is on an archive.
    folder: Path
    checkout: Path
    files: Sequence[str]
    build_dir: str
    config: CoverageConfig
    # None unless the report is on an archive.
    manifest: Manifest | None = None

    @cached_property
    def content_id(self) -> str:
        if self.manifest:
            return self.manifest.content_id
        return content_id(self.folder, self.files)

    @cached_property
    def file_set(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _link_files(self) -> set[str]:
        return {file for file in self.files if os.path.islink(f"{self.folder}/{file}")}

    @cached_property
    def links(self) -> dict[str, str]:
        """The real file for each path that leads to one through a link."""
        return link_targets(self.folder, self.files, self._link_files)

    @cached_property
    def all_paths(self) -> frozenset[str]:
        """Its files, and the paths by which links lead to them."""
        return self.file_set.union(self.links)

    def real_file(self, path: str) -> str:
        return self.links.get(path, path)

    @cached_property
    def modules(self) -> list[str]:
        """Its Python files. Links are left out, since each would count its target twice."""
        modules = []
        for file in self.files:
            is_python = file.endswith(PYTHON_SUFFIXES) and file.isprintable()
            if is_python and file not in self._link_files:
                modules.append(file)
        return modules

    @cached_property
    def import_roots(self) -> dict[str, list[str]]:
        """The folders from which each path could be imported: "pkg/a.py" from ["src/"]."""
        build = "" if self.build_dir == "." else f"{self.build_dir}/"
        usual_roots = {"", "src/", "lib/", "python/", build, f"{build}src/"}
        for file in self.files:
            *folders, name = file.split("/")
            # The project may hold further packages, each in a folder with its own build.
            if name in _BUILD_FILES and AUXILIARY_FOLDERS.isdisjoint(folders):
                folder = file.removesuffix(name)
                usual_roots |= {folder, f"{folder}src/"}

        roots = defaultdict(list)
        for file in sorted(self.all_paths):
            root = ""
            for part in file.split("/"):
                import_path = file.removeprefix(root)
                # A file name with no folder says too little to be looked for everywhere.
                if "/" in import_path or root in usual_roots:
                    roots[import_path].append(root)

                root += f"{part}/"
                if f"{root}__init__.py" in self.all_paths:
                    break  # A package, or a folder in one, is no import root.

        return dict(roots)

    def read(self, file: str) -> bytes:
        return (self.folder / file).read_bytes()


def read_coverage_config(folder: Path, file: str | None = None) -> CoverageConfig:
    with _working_in(folder):
        try:
            coverage: Any = Coverage(data_file=None, config_file=file or True)
            listed_plugins = coverage.get_option("run:plugins")
            plugins = [plugin for plugin in listed_plugins if _is_installed(plugin)]
            coverage.set_option("run:plugins", plugins)
            coverage.get_exclude_list()  # This loads the plugins, which may change settings.
        except UnicodeDecodeError as error:
            raise UsageError(
                f"coverage.py's settings file in {folder} is not UTF-8. Save it as UTF-8."
            ) from error
        except (CoverageException, ValueError) as error:
            raise UsageError(f"The coverage.py settings in {folder} are wrong: {error}") from error

    def option(name: str) -> list[str]:
        return list(coverage.get_option(name) or ())

    source = option("run:source") + option("run:source_dirs")
    source_packages = option("run:source_pkgs")

    includes = []
    # coverage.py ignores run.include where it has a source.
    if option("run:include") and not source and not source_packages:
        includes.append(option("run:include"))
    if option("report:include"):
        includes.append(option("report:include"))

    return CoverageConfig(
        source=source,
        source_packages=source_packages,
        includes=includes,
        omit=option("run:omit") + option("report:omit"),
        paths=list(coverage.get_option("paths").values()),
        plugins=plugins,
        missing_plugins=[plugin for plugin in listed_plugins if plugin not in plugins],
        fail_under=coverage.get_option("report:fail_under") or None,
        ignores_errors=coverage.get_option("report:ignore_errors"),
        file=file,
    )


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """coverage.py reads its settings from the working directory."""
    previous = os.getcwd()
    os.chdir(folder)
    sys.path.append(str(folder))  # A plugin may be a file of the project.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.path.remove(str(folder))
        os.chdir(previous)


def _is_installed(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True
