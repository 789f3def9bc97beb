"""Deciding whether a virtual environment can be reused.

Three things must be unchanged: what is asked of the installer, the local packages that it really
installed, and the environment's own files. A record in the environment holds all three.
"""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.envs.fingerprint import fingerprint, outside_links, snapshot
from cardrun.envs.inputs import Inputs, on_host, plain_url
from cardrun.envs.origins import Origin, read_origins
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.source.tree import SourceTree

_RECORD_FILE = "cardrun-record.json"


@dataclass(frozen=True)
class _Record:
    key: str
    # Why no later run can know whether the environment is up to date, if that is so.
    never_reusable: str | None
    # The fingerprints of the local packages, by path.
    packages: dict[str, str]
    # The paths among those that are installed as editable.
    editable: list[str]
    files: dict[str, int] = field(repr=False)


class Reuse:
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
        self._record: _Record | None = None

        self._inputs = venv.inputs(shell, arguments)
        self._key = digest(
            str(venv.folder),
            venv.identity(shell.env),
            [venv.inherited.scripts, venv.inherited.entry_points] if venv.inherited else None,
            wheel_names,
            self._inputs.texts,
            _fingerprints(self._inputs, shell.cwd),
        )

    def obstacle(self, replaceable: Collection[str] = ()) -> str | None:
        """Why the environment must be made anew, as a sentence. None if it can be reused.

        The sentence is empty if there is no environment yet. `replaceable` are files of
        site-packages that the caller restores itself.
        """
        record = self._read_record()
        if record is None:
            return ""
        if record.key != self._key:
            return "Its requirements, its interpreter or the installer's settings have changed."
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
        (self._venv.folder / _RECORD_FILE).write_text(json.dumps(vars(self._record)))

    def _new_record(self, files: dict[str, int]) -> _Record:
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

        return _Record(self._key, self._unknowable_input(origins), packages, editable, files)

    def _read_record(self) -> _Record | None:
        try:
            return _Record(**json.loads((self._venv.folder / _RECORD_FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None  # The install did not finish, or another version of cardrun made it.

    def _unknowable_input(self, origins: Sequence[Origin]) -> str | None:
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
        links = outside_links(tree.folder, tree.files)

        # An editable install may need what its build left in the copy, and each run has a new copy.
        leftovers = fingerprint(path, source) if is_editable else None
        return digest(tree.manifest.content_id, links, self._venv.settings.env, leftovers)

    def _changed_files(self, record: _Record, replaceable: Collection[str]) -> list[str]:
        try:
            files = snapshot(self._venv.folder)
        except OSError as error:
            return [str(error.filename)]
        if files == record.files:
            return []

        changed = []
        for name in sorted({name for name, _ in files.items() ^ record.files.items()}):
            short_name = name.split("/site-packages/", 1)[-1]
            if short_name == name or short_name not in replaceable:
                changed.append(short_name)
        return changed


def changed_since_install(venv: Venv) -> list[str]:
    """The names in an environment that were added, removed or written after the install."""
    recorded = json.loads((venv.folder / _RECORD_FILE).read_bytes())["files"]
    return sorted({name for name, _ in snapshot(venv.folder).items() ^ recorded.items()})


def prepare_build_environment(
    venv: Venv, shell: Shell, requirements: Sequence[str], *, fresh: bool
) -> None:
    """Reuse a build's environment or make it anew. The build's log says why it was not reused."""
    reuse = Reuse(venv, shell, requirements)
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


def _fingerprints(inputs: Inputs, source: Path) -> list[tuple[str, str]]:
    paths = sorted(inputs.packages | inputs.indexes)
    return [(str(path), fingerprint(path, source)) for path in paths]
