"""What the releases left: their names, and their state as projects to go on with."""

import json
import shutil
import sys
from pathlib import Path

from release.demo import unpack
from throwaway import Project

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
NAMES_BY_RELEASE = [
    tomllib.loads((HERE / file).read_text()) for file in ("names.toml", "names-9f0e12e.toml")
]


def _merged(earlier, later):
    if isinstance(earlier, list):
        return earlier + later
    if isinstance(earlier, dict):
        both = {key: _merged(earlier[key], later[key]) for key in earlier.keys() & later.keys()}
        return earlier | later | both
    return later


NAMES = _merged(*NAMES_BY_RELEASE)


def unpack_state(to, release="657f608"):
    return unpack(HERE / f"{release}.tar.xz", to)


class Released(Project):
    """The released archive's source, outside git, with the released store in `.cardrun`."""

    def __init__(self, folder, release="657f608", archive="archive"):
        super().__init__(folder / "project")
        self.state = unpack_state(folder / "state", release)
        self.store = self.root / ".cardrun/store"
        keys = json.loads((self.state / "keys.json").read_text())
        self.urls = {name: self.store / key for name, key in keys.items()}
        source = unpack(self.state / "store" / keys[archive], folder / "archive") / "source"
        shutil.copytree(source, self.root, dirs_exist_ok=True)

    def restore(self):
        """Undo what a test stored. The jobs' environments stay, since they take time to make."""
        for name in ("store", "last"):
            shutil.rmtree(self.root / ".cardrun" / name, ignore_errors=True)
            shutil.copytree(self.state / name, self.root / ".cardrun" / name)
        return self

    def job(self, name, *args, **env):
        """Run a test job against the released wheel."""
        return self.nox(name, "--wheel-url", self.urls["wheel"], *args, **env)

    def document(self, name):
        return json.loads((self.state / name).read_text())
