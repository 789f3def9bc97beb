"""The files outside the source that a build or a test has looked at, and their values.

Each has a name such as "content of ~/models/config.json", under which a later run looks again.
"""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.hashing import digest
from cardrun.base.litter import TOOL_NAMES
from cardrun.envs.fingerprint import UNKNOWN, fingerprint
from cardrun.envs.watching.hook import Look
from cardrun.process.container import Container, on_host
from cardrun.process.run import Shell
from cardrun.process.temporary import temporary_prefix
from cardrun.state.folder import StateFolder

CONTENT = "content"
_STATUS = "presence"
_LISTING = "listing"
_ASPECT_OF_LOOK = {
    "read": CONTENT,
    "stat": _STATUS,
    "size": _STATUS,
    "list": _LISTING,
    "search": _LISTING,
}
# Beside the kernel's files: the host's name and network, and the installers' caches.
_NEVER_COUNTED = re.compile(
    r"/(proc|sys|dev)/.* | /etc/((mtab|hosts|hostname|resolv\.conf)/)? | .*/\.cache/(pip|uv)/.*",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Outside:
    container: Container | None
    # The commands' HOME.
    home: str
    # The starts of the paths that never count: cardrun's own folders, and the temporary ones.
    own: Sequence[str]
    # Each runner has its own checkout, which a command may find through a variable.
    checkout: str
    _values: dict[str, str] = field(default_factory=dict)

    def values_after(self, looks: Iterable[Look], started_ns: int) -> dict[str, str]:
        """What a command has depended on. What it wrote before it looked does not count."""
        names: dict[str, str] = {}
        written = set()
        for look in looks:
            if look.kind == "write":
                written.add(look.path)
            elif look.kind in _ASPECT_OF_LOOK and look.path not in written:
                names[self.name(_ASPECT_OF_LOOK[look.kind], look.path)] = look.path

        values = {}
        for name, path in names.items():
            # A program asks whether a file exists before it makes it.
            if not self.counts(path) or (name.startswith(_STATUS) and path in written):
                continue
            has_changed = self._has_changed(name, started_ns)
            self._values.pop(name, None)
            values[name] = UNKNOWN if has_changed else self.value(name)
        return values

    def counts(self, path: str) -> bool:
        """An image's own files are covered by its id. A folder above ours is no input."""
        on_this_host = on_host(Path(path), self.container)
        folder = f"{on_this_host}/".replace("//", "/")
        if on_this_host is None or path == self.home or _NEVER_COUNTED.fullmatch(folder):
            return False
        return not any(folder.startswith(own) or own.startswith(folder) for own in self.own)

    def name(self, aspect: str, path: str) -> str:
        for word, folder in self._places.items():
            if path.startswith(f"{folder}/"):
                return f"{aspect} of {word}{path.removeprefix(folder)}"
        return f"{aspect} of {path}"

    def on_host(self, name: str) -> Path | None:
        word, slash, rest = name.partition(" of ")[2].partition("/")
        return on_host(Path(self._places.get(word, word) + slash + rest), self.container)

    @property
    def _places(self) -> dict[str, str]:
        return {"<checkout>": self.checkout, "~": self.home}

    def value(self, name: str) -> str:
        if name not in self._values:
            self._values[name] = digest(self._look_up(name))
        return self._values[name]

    def _look_up(self, name: str) -> object:
        path = self.on_host(name)
        try:
            if path is None or name.startswith(_STATUS):
                return path and _status(path)
            if name.startswith(CONTENT) and path.is_file():
                return fingerprint(path)
            # A listing gives the sizes too, without a further note.
            entries = sorted(set(os.listdir(path)) - TOOL_NAMES)
            return {entry: _status(path / entry) for entry in entries}
        except (OSError, ValueError):
            return None

    def _has_changed(self, name: str, since_ns: int) -> bool:
        """If so, nobody knows what the command has seen."""
        try:
            status = os.stat(self.on_host(name) or "")
        except (OSError, ValueError):
            return False
        is_only_present = name.startswith(_STATUS) and stat.S_ISDIR(status.st_mode)
        return status.st_ctime_ns >= since_ns and not is_only_present


def outside_of(shell: Shell, state: StateFolder, checkout: Path, *own_folders: Path) -> Outside:
    folders = [state.root, state.kept_root, state.tool_caches, *own_folders]
    own = [*[f"{folder}/" for folder in folders], temporary_prefix(shell)]
    home = os.path.normpath(shell.env.get("HOME") or os.devnull)
    return Outside(shell.container, home, own, str(checkout))


def _status(path: Path) -> object:
    if not os.path.exists(path):
        return None
    link = os.readlink(path) if path.is_symlink() else None
    return [link, "folder" if path.is_dir() else [path.stat().st_size, os.access(path, os.X_OK)]]
