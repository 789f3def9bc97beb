"""After random edits, an overlaid wheel has the files that a real, fresh build gives."""

import base64
import csv
import hashlib
import random
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from cardrun.base.toml import read_toml
from cardrun.config.job_settings import JobSettings
from cardrun.model.manifests import Edits
from cardrun.source.files import Listing, all_files
from cardrun.source.tree import describe_tree
from cardrun.wheels.overlay.base_build import EditableSource
from cardrun.wheels.overlay.edits import Overlay, patch_installed, write_overlaid_wheel

pytestmark = pytest.mark.slow

STEPS = 16
PROJECT = '[project]\nname = "pkg"\nversion = "1.0"\ndescription = "x"\nreadme = "README.md"\n'
SETUP = """
import sys
from pathlib import Path
from setuptools import find_packages, setup

sys.path.insert(0, "src")
from pkg import limits

Path("src/pkg/table.py").write_text(repr([limits.VALUE, Path("docs/table.md").read_text()]))
stamped = Path("src/pkg/stamped.py")
stamped.write_text(stamped.read_text() + "BUILT = True\\n")
setup(packages=find_packages("src"), package_dir={"": "src"}, scripts=["src/pkg/tool.py"],
      package_data={"pkg": ["*.json"]})
"""
BACKENDS = {
    "setuptools.build_meta": {"setup.py": SETUP},
    "flit_core.buildapi": {},
    "hatchling.build": {
        "pyproject.toml": PROJECT
        + '[tool.hatch.build.targets.wheel.force-include]\n"docs" = "pkg/docs"\n'
    },
}
FILES = {
    "README.md": "# pkg\n\nIt is naïve.\n",
    "LICENSE": "Free.\n",
    "docs/guide.md": "A guide.\n",
    "docs/table.md": "1 2 3\n",
    "src/pkg/__init__.py": "",
    "src/pkg/a.py": "VALUE = 0\n",
    "src/pkg/data.json": "{}\n",
    "src/pkg/limits.py": "VALUE = 10\n",
    "src/pkg/stamped.py": "VALUE = 20\n",
    "src/pkg/sub/__init__.py": "",
    "src/pkg/sub/a.py": "VALUE = 0\n",
    "src/pkg/sub/b.py": "VALUE = 30\n",
    "src/pkg/tool.py": "#!/usr/bin/python\n",
    "tests/__init__.py": "",
    "tests/test_a.py": "VALUE = 0\n",
}
OPTIONAL = ["src/pkg/c.py", "src/pkg/notes.md", "tests/test_b.py", "docs/new.md", "NOTICE"]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backends")
    uv("venv", "--no-project", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "setuptools", "flit_core", "hatchling")
    return folder / "bin/python"


def build(python, backend, source, folder):
    shutil.copytree(source, folder)
    code = f"import os, {backend} as backend; os.mkdir('dist'); backend.build_wheel('dist')"
    done = subprocess.run([python, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return next(folder.glob("dist/*.whl"))


def source_of(project):
    files = all_files(project.root)
    tree = describe_tree(project.root, Listing(files, {}), None, None)
    pyproject = read_toml(project.root / "pyproject.toml")
    return EditableSource(tree, JobSettings(), pyproject, set(files))


def edit(project, chance):
    kind = chance.choices(["append", "revert", "toggle", "chmod"], [12, 3, 3, 1])[0]
    name = chance.choice(OPTIONAL if kind == "toggle" else list(FILES))
    path = project.root / name

    if kind == "append":
        project.write({name: project.read(name) + f"VALUE = {chance.randrange(3)}\n"})
    elif kind == "revert":
        project.write({name: FILES[name]})
    elif kind == "chmod":
        path.chmod(path.stat().st_mode ^ 0o111)
    elif path.exists():
        path.unlink()
    else:
        path.write_text("VALUE = 0\n")


def files_of(wheel):
    """Each member's content and mode. RECORD must be right about all of them."""
    with zipfile.ZipFile(wheel) as archive:
        files = {
            member.filename: (archive.read(member), member.external_attr >> 16)
            for member in archive.infolist()
        }

    record, _ = files.pop("pkg-1.0.dist-info/RECORD")
    listed = {name: rest for name, *rest in csv.reader(record.decode().splitlines())}
    for name, (content, _) in files.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        assert listed[name] == [f"sha256={checksum}", str(len(content))]
    return files


def write_project(project, backend):
    files = {"pyproject.toml": PROJECT} | FILES | BACKENDS[backend]
    files["pyproject.toml"] += f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n'
    project.write(files)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_overlaid_wheel_equals_a_fresh_build(project, tmp_path, python, backend):
    chance = random.Random(backend)
    write_project(project, backend)
    bases = []
    overlaid = 0

    for step in range(STEPS):
        source = source_of(project)
        fresh = build(python, backend, project.root, tmp_path / str(step))

        fitting = [(wheel, source.edits_since(base)) for wheel, base in bases]
        fitting = [(wheel, edits) for wheel, edits in fitting if isinstance(edits, Edits)]
        for wheel, edits in fitting:
            overlay = Overlay(edits, project.root, "id", "id", None)
            write_overlaid_wheel(wheel, overlay, tmp_path / "overlaid.whl")
            assert files_of(tmp_path / "overlaid.whl") == files_of(fresh), (step, edits)
            overlaid += bool(edits.files)

        if not fitting:
            bases.append((fresh, source.record(fresh, None, str(step))))
        edit(project, chance)

    assert overlaid >= 4
    assert len(bases) > 1


def test_a_patched_installation_equals_a_new_one(project, tmp_path, python):
    write_project(project, "flit_core.buildapi")
    wheel = build(python, "flit_core.buildapi", project.root, tmp_path / "build")
    base = source_of(project).record(wheel, None, "prefix")

    def install(file, folder):
        uv("pip", "install", "--python", python, "--no-cache", "--target", folder, file)
        return folder

    def installed(folder):
        """The installer's own two files tell where the wheel was, and when it was written."""
        own = ("direct_url.json", "uv_cache.json")
        files = {name: (folder / name).read_text() for name in all_files(folder)}
        record = "pkg-1.0.dist-info/RECORD"
        files[record] = [row for row in files[record].split() if not any(x in row for x in own)]
        return {name: text for name, text in files.items() if not name.endswith(own)}

    site = install(wheel, tmp_path / "site")
    before = installed(site)
    cached = site / "pkg/__pycache__/a.cpython-311.pyc"
    cached.parent.mkdir()
    cached.touch()

    project.write({"src/pkg/a.py": "VALUE = 1\n"})
    overlay = Overlay(source_of(project).edits_since(base), project.root, "id", "id", "c" * 40)
    write_overlaid_wheel(wheel, overlay, tmp_path / wheel.name)
    patched, _ = patch_installed(wheel, overlay, [], site)

    assert installed(site) == installed(install(tmp_path / wheel.name, tmp_path / "new"))
    assert not cached.exists()

    assert patch_installed(wheel, None, patched, site) == ([], True)
    assert installed(site) == before
