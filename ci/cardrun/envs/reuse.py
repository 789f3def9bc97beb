"""Bringing a virtual environment up to date with the list that uv resolves.

Only the packages that differ are replaced. An environment whose interpreter or own files have
changed is made anew. A record in the environment holds what it had after the last install.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import Distribution, PackagePath
from pathlib import Path
from typing import ClassVar

from packaging.utils import canonicalize_name

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import digest
from cardrun.base.text import first_few, redact
from cardrun.base.tree import change_times, changed_names
from cardrun.envs.fingerprint import UNKNOWN, fingerprint, snapshot
from cardrun.envs.origins import installed_names, read_origins
from cardrun.envs.requirements import local_path
from cardrun.envs.resolving import ListedPackage, PackageList, Resolver
from cardrun.envs.vendor.frameworks import is_shared
from cardrun.envs.venv import Venv
from cardrun.model.codec import dumps, loads
from cardrun.model.stamp import Stamp, StampRecord
from cardrun.process.container import on_host
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree

_RECORD_FILE = "cardrun-record.json"
# A URL says what it leads to if it has a hash. uv adds the commit to that of a repository.
_FIXED_URL = re.compile(r"git\+.*|.*[#&]sha\d+=.*")


@dataclass(frozen=True)
class _EnvironmentRecord:
    FORMAT: ClassVar[int] = 2

    base: StampRecord
    packages: dict[str, str]
    # The fingerprint of each editable package's folder, with what its build has left there.
    editable: dict[str, str]
    files: dict[str, int] = field(repr=False)


@dataclass(frozen=True)
class Upkeep:
    """What an environment needs."""

    # Why, as a sentence.
    reason: str
    # The packages to replace, add or remove. None if it must be made anew.
    changed: Collection[str] | None = None

    def message(self, venv: Venv) -> str:
        verb = "Creating" if self.changed is None else "Updating"
        return f"{verb} the environment {venv.folder}. {self.reason}"


@dataclass(frozen=True)
class Environment:
    """One environment, and what a run wants in it."""

    resolver: Resolver
    listed: PackageList
    # The source, which holds the project's other packages.
    tree: SourceTree
    # The wheels under test. Their stand-ins are installed, and the rest is left to the caller.
    wheel_names: Collection[str] = ()

    @property
    def venv(self) -> Venv:
        return self.resolver.venv

    @cached_property
    def packages(self) -> dict[str, str]:
        """For each package, a value that changes if its files would."""
        packages = self.listed.packages
        names = sorted(packages.keys() - set(self.wheel_names))
        return {name: self._identify(name, packages[name]) for name in names}

    @property
    def frameworks(self) -> dict[str, str]:
        """The version of each package that the build and the tests should agree on."""
        inherited = self.venv.inherited.packages if self.venv.inherited else {}
        versions = {name: str(package.version) for name, package in inherited.items()}
        versions |= {name: item.version or "" for name, item in self.listed.packages.items()}
        names = [name for name in sorted(versions) if is_shared(name, self.venv.settings)]
        return {name: versions[name] for name in names if versions[name]}

    @cached_property
    def touched_files(self) -> list[str]:
        """What has changed between the last install and this run."""
        return [_short_name(name.removesuffix("/")) for name in changed_since_install(self.venv)]

    def upkeep(self, *, fresh: bool, replaceable: Collection[str] = ()) -> Upkeep | None:
        """None if all is in place. `replaceable` are files that the caller restores itself."""
        record = _read_record(self.venv)
        if fresh or record is None:
            return Upkeep("--fresh reuses nothing." if fresh else "There was none.")
        if record.base.key != self._base.key:
            return Upkeep(f"Changed since it was made: {self._base.changes_since(record.base)}.")

        if damaged := [name for name in self.touched_files if name not in replaceable]:
            return Upkeep(f"Its files were changed after the install: {first_few(damaged, 3)}.")

        differing = self.packages.items() ^ record.packages.items()
        differing |= self._editable().items() ^ record.editable.items()
        changed = sorted({name for name, _ in differing})
        if not changed:
            return None

        # uv would keep a package that it has installed, though the inherited one serves again.
        gone = record.packages.keys() - self.packages.keys()
        is_inherited = self.venv.inherited and gone & self.venv.inherited.packages.keys()
        reason = f"Changed since its last install: packages ({first_few(changed)})."
        return Upkeep(reason, None if is_inherited else changed)

    def apply(self, upkeep: Upkeep, resolver: Resolver) -> None:
        """`resolver` may be in another copy of the source. Call `save` afterwards."""
        venv = self.venv
        (venv.folder / _RECORD_FILE).unlink(missing_ok=True)
        if upkeep.changed is not None:
            others = installed_names(venv.site_packages) - {*upkeep.changed, *self.wheel_names}
            files = [str(file) for name in others for file in _files_of(venv, name)]
            before = change_times(venv.site_packages, files)
            self._install(resolver, [*upkeep.changed, *self.wheel_names])
            # Two packages may have the same files, as those of OpenCV do.
            if change_times(venv.site_packages, files) == before:
                return

        venv.create(resolver.shell)
        # uv's cache notices neither an edit to a local package nor a wheel that was replaced.
        packages = self.listed.packages.items()
        local = [name for name, item in packages if item.url or _is_local(item.index)]
        self._install(resolver, local)

    def save(self) -> None:
        """Record the environment as clean. Call this after each install, before anything runs."""
        files = snapshot(self.venv.folder)
        record = _EnvironmentRecord(self._base.record, self.packages, self._editable(), files)
        (self.venv.folder / _RECORD_FILE).write_text(dumps(record))

    def _install(self, resolver: Resolver, names: Collection[str]) -> None:
        shell, file = resolver.write([*self.listed.constraints, *self.listed.pins])
        options = [
            f"--{verb}-package={name}" for name in names for verb in ("reinstall", "upgrade")
        ]
        options += resolver.requirements.options
        lines = resolver.requirements.all_lines
        self.venv.install(shell, "--exact", "-r", file, *options, lines=lines)

    @cached_property
    def _base(self) -> Stamp:
        inherited = self.venv.inherited
        scripts = inherited.scripts | inherited.entry_points if inherited else {}
        return Stamp(
            {
                "the system": self.venv.identity | {"the environment's path": self.venv.folder},
                "the interpreter's scripts": scripts,
                "the project's wheels": dict.fromkeys(self.wheel_names),
            }
        )

    def _identify(self, name: str, package: ListedPackage) -> str:
        shell, source = self.resolver.shell, self.tree.folder
        location = package.url or package.index or ""
        if not _is_local(location):
            is_fixed = not package.url or _FIXED_URL.fullmatch(package.url)
            return digest(package.version, redact(location)) if is_fixed else UNKNOWN

        path = local_path(location, shell.cwd)
        assert path is not None
        path = on_host(path, shell.container) or path
        if not package.url:
            return digest(package.version, [self._content(file) for file in _offers(path, name)])
        if not path.is_dir():
            return self._content(path)
        if not path.is_relative_to(source):
            return digest(path, fingerprint(path), self.listed.paths)

        # The build of a package in the source may read any other file of the source.
        links = outside_link_targets(source, self.tree.links)
        place = [path.relative_to(source), self.listed.paths]
        return digest(place, self.tree.manifest.content_id, links, self.venv.settings.env)

    def _content(self, path: Path) -> str:
        """The times of the source's files say nothing."""
        return self.tree.fingerprints.get(os.path.relpath(path, self.tree.folder)) or fingerprint(
            path
        )

    def _editable(self) -> dict[str, str]:
        """Each run has a new copy of the source, which lacks what such a build has left."""
        origins = read_origins(self.venv.site_packages)
        return {
            item.name: fingerprint(item.path) for item in origins if item.path and item.is_editable
        }


def changed_since_install(venv: Venv) -> list[str]:
    """The names in an environment that were added, removed or written after the install."""
    record = _read_record(venv)
    return sorted(changed_names(record.files if record else {}, snapshot(venv.folder)))


def _is_local(location: str | None) -> bool:
    return bool(location and local_path(location, Path("/")))


def _offers(index: Path, name: str) -> list[Path]:
    """A package's files in a local index or a folder of wheels, or beside a page of links."""
    folder = index.parent if index.is_file() else index
    paths = sorted(folder.glob("*"))
    return [path for path in paths if f"{canonicalize_name(path.name)}-".startswith(f"{name}-")]


def _files_of(venv: Venv, name: str) -> list[PackagePath]:
    found = Distribution.discover(name=name, path=[str(venv.site_packages)])
    return [file for distribution in found for file in distribution.files or ()]


def _short_name(name: str) -> str:
    return name.split("/site-packages/", 1)[-1]


def _read_record(venv: Venv) -> _EnvironmentRecord | None:
    try:
        return loads(_EnvironmentRecord, (venv.folder / _RECORD_FILE).read_bytes(), _RECORD_FILE)
    except (OSError, Unavailable):
        return None  # The install did not finish, or another version of cardrun made it.
