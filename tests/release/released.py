"""What the release left: its names, and its state as a project to go on with."""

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
NAMES = tomllib.loads((HERE / "names.toml").read_text())


def unpack_state(to):
    return unpack(HERE / "657f608.tar.xz", to)


class Released(Project):
    """The released archive's source, outside git, with the released store in `.cardrun`."""

    def __init__(self, folder):
        super().__init__(folder / "project")
        self.state = unpack_state(folder / "state")
        self.store = self.root / ".cardrun/store"
        keys = json.loads((self.state / "keys.json").read_text())
        self.urls = {name: self.store / key for name, key in keys.items()}
        source = unpack(self.state / "store" / keys["archive"], folder / "archive") / "source"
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
