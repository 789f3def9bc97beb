"""Deciding whether a virtual environment can be reused.

Three things must be unchanged: what is asked of the installer, the local packages that it really
installed, and the environment's own files. A record in the environment holds all three.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.base.tree import changed_names
from cardrun.envs.fingerprint import fingerprint, snapshot
from cardrun.envs.inputs import on_host, plain_url
from cardrun.envs.origins import PackageOrigin, read_origins
from cardrun.envs.venv import Venv
from cardrun.model.codec import dumps, loads
from cardrun.model.stamp import Stamp, StampRecord
from cardrun.process.run import Shell
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree

_RECORD_FILE = "cardrun-record.json"


@dataclass(frozen=True)
class _EnvironmentRecord:
    FORMAT: ClassVar[int] = 1

    stamp: StampRecord
    # Why no later run can know whether the environment is up to date, if that is so.
    never_reusable: str | None
    # The fingerprints of the local packages, by path.
    packages: dict[str, str]
    # The paths among those that are installed as editable.
    editable: list[str]
    files: dict[str, int] = field(repr=False)


class EnvironmentReuse:
    """One environment, and what a run wants in it."""

    def __init__(
        self,
        venv: Venv,
        shell: Shell,
        arguments: Sequence[str],
        *,
        tree: SourceTree | None = None,
        wheel_names: Sequence[str] = (),
    ) -> None:
        """`arguments` are the installer's. The wheels under test are left to the caller."""
        self._venv = venv
        self._shell = shell
        self._tree = tree
        self._wheel_names = wheel_names
        self._record: _EnvironmentRecord | None = None

        self._inputs = venv.inputs(shell, arguments)

        inherited = venv.inherited
        paths = self._inputs.packages | self._inputs.indexes
        self._stamp = Stamp(
            {
                "the system": venv.identity(shell.env) | {"the environment's path": venv.folder},
                "the interpreter's scripts": {
                    "scripts": inherited and inherited.scripts,
                    "entry points": inherited and inherited.entry_points,
                },
                "the project's wheels": dict.fromkeys(wheel_names),
                "requirements and their settings": self._inputs.by_name(),
                "local packages": {str(path): fingerprint(path, shell.cwd) for path in paths},
            }
        )

    def obstacle(self, replaceable: Collection[str] = ()) -> str | None:
        """Why the environment must be made anew, as a sentence. None if it can be reused.

        The sentence is empty if there is no environment yet. `replaceable` are files of
        site-packages that the caller restores itself.
        """
        record = _read_record(self._venv)
        if record is None:
            return ""
        if record.stamp.key != self._stamp.key:
            return f"Changed since it was made: {self._stamp.changes_since(record.stamp)}."
        if record.never_reusable:
            return record.never_reusable

        for path, earlier in record.packages.items():
            if self._package_state(Path(path), is_editable=path in record.editable) != earlier:
                return f"The local package {path} may have changed."

        changed = self._changed_files(record, replaceable)
        if changed:
            return f"Its files were changed after the install: {first_few(changed, 3)}."

        self._record = record
        return None

    def save(self) -> None:
        """Record the environment as clean. Call this after each install, before anything runs."""
        files = snapshot(self._venv.folder)
        if self._record:
            self._record = replace(self._record, files=files)
        else:
            self._record = self._new_record(files)
        (self._venv.folder / _RECORD_FILE).write_text(dumps(self._record))

    def _new_record(self, files: dict[str, int]) -> _EnvironmentRecord:
        origins = read_origins(self._venv.site_packages)
        origins = [origin for origin in origins if origin.name not in self._wheel_names]

        packages = {}
        editable = []
        for origin in origins:
            if origin.path:
                state = self._package_state(origin.path, is_editable=origin.is_editable)
                packages[str(origin.path)] = state
                if origin.is_editable:
                    editable.append(str(origin.path))

        return _EnvironmentRecord(
            self._stamp.record, self._unknowable_input(origins), packages, editable, files
        )

    def _unknowable_input(self, origins: Sequence[PackageOrigin]) -> str | None:
        if self._inputs.remote_files:
            return f"The file {min(self._inputs.remote_files)} may have changed."

        for origin in origins:
            url = plain_url(origin.url)
            if not origin.path and not origin.names_commit and url not in self._inputs.pinned_urls:
                return f"{url} may have changed. Pin it with a commit, or with #sha256=."
        return None

    def _package_state(self, path: Path, *, is_editable: bool) -> str:
        source = self._shell.cwd
        path = on_host(path, self._shell)
        if not os.path.isdir(path) or not path.is_relative_to(source):
            return fingerprint(path, source)

        # The build of a package in the source may read any other file of the source.
        tree = self._tree
        if tree is None:
            return os.urandom(8).hex()  # This never matches.
        links = outside_link_targets(tree.folder, tree.files)

        # An editable install may need what its build left in the copy, and each run has a new copy.
        leftovers = fingerprint(path, source) if is_editable else None
        return digest(tree.manifest.content_id, links, self._venv.settings.env, leftovers)

    def _changed_files(self, record: _EnvironmentRecord, replaceable: Collection[str]) -> list[str]:
        changed = []
        for name in sorted(changed_names(record.files, snapshot(self._venv.folder))):
            name = name.removesuffix("/")
            short_name = name.split("/site-packages/", 1)[-1]
            if short_name == name or short_name not in replaceable:
                changed.append(short_name)
        return changed


def changed_since_install(venv: Venv) -> list[str]:
    """The names in an environment that were added, removed or written after the install."""
    record = _read_record(venv)
    return sorted(changed_names(record.files if record else {}, snapshot(venv.folder)))


def prepare_build_environment(
    venv: Venv, shell: Shell, requirements: Sequence[str], *, fresh: bool
) -> None:
    """Reuse a build's environment or make it anew. The build's log says why it was not reused."""
    reuse = EnvironmentReuse(venv, shell, requirements)
    obstacle = "" if fresh else reuse.obstacle()
    if obstacle is None:
        return

    shell.log.parent.mkdir(parents=True, exist_ok=True)
    with shell.log.open("a", errors="replace") as log:
        print(f"Creating the environment {venv.folder}. {obstacle}".rstrip(), file=log)

    venv.create(shell)
    if requirements:
        venv.install(shell, *requirements)
    reuse.save()


def _read_record(venv: Venv) -> _EnvironmentRecord | None:
    try:
        return loads(_EnvironmentRecord, (venv.folder / _RECORD_FILE).read_bytes(), _RECORD_FILE)
    except (OSError, Unavailable):
        return None  # The install did not finish, or another version of cardrun made it.
