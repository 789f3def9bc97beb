"""Real projects from your package index, each made a git repository with one trivial test."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

from timing import NOXFILE, timed, write

TEST_FILE = "trivial/test_trivial.py"
COMMIT = "git add -A; git -c user.name=b -c user.email=b@b.invalid commit -qmb"


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    package: str
    # A module that the test imports, and that the benchmark edits.
    module: str


SMALL = Project("more-itertools", "10.7.0", "more_itertools", "more_itertools/recipes.py")
DJANGO = Project("django", "5.2", "django", "django/utils/text.py")
SYMPY = Project("sympy", "1.14.0", "sympy", "sympy/utilities/misc.py")


def fetch(project: Project, folder: Path) -> Path:
    """Return the project's root. The peers' environment, with an editable install, is beside it."""
    name = project.name
    timed(f"pip download -q --no-deps --no-binary {name} {name}=={project.version}", folder)
    (sdist,) = folder.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder / "sdist", filter="data")
    (unpacked,) = (folder / "sdist").iterdir()
    root = unpacked.rename(folder / "project")

    package = project.package
    files = {
        "noxfile.py": NOXFILE,
        "cardrun.toml": 'unit = ["trivial"]\ninstall = "."\n',
        ".gitignore": "__pycache__\n*.egg-info\n.coverage\n",
        TEST_FILE: f"import {package}\n\ndef test_it():\n    assert {package}.__version__\n",
    }
    write(root, files)
    (root / "conftest.py").unlink(missing_ok=True)
    timed(f"rm -rf *.egg-info; git init -qb main; {COMMIT}", root)
    timed("uv venv -q ../venv; uv pip install -q --python ../venv pytest coverage -e .", root)
    return root
