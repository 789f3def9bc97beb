"""Generated builds read their inputs in many ways. After each edit, the wheel must be fresh."""

import base64
import csv
import hashlib
import os
import random
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field

import pytest
from uv import find_uv_bin

from cardrun.store.download import local_path
from throwaway import NOXFILE, NOXFILE_WITH_BLIND_WATCHER, NOXFILE_WITHOUT_WATCHER

pytestmark = pytest.mark.slow

PYPROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "pkg"
    version = "1.0"
"""
SETUP = """
import glob, os, runpy, subprocess
from pathlib import Path
from setuptools import setup
from setuptools.command.build_py import build_py

def run(*argv):
    return subprocess.check_output(argv, stderr=subprocess.STDOUT)

class Build(build_py):
    def run(self):
        super().run()
        staged = self.build_lib + "/pkg"
        Path(staged, "table.txt").write_text(repr([{}]))

setup(packages=["pkg"], cmdclass=dict(build_py=Build))
"""
TOOLS = ("cc", "cmake", "make")
MAKE = "os.environ['KEPT'] + '/out'"


@dataclass
class Way:
    """An expression of the build, and the file or the $variable that decides its value."""

    code: str
    input: str
    files: dict = field(default_factory=dict)


IN_PYTHON = [
    Way("open('data/' + 'computed'[::-1]).read()", "data/detupmoc"),
    Way("runpy.run_path('pkg/limits.py')['VALUE']", "pkg/limits.py"),
    Way("sorted(glob.glob('parts/*'))", "parts/{}"),
    Way("open(staged + '/staged.py').read()", "pkg/staged.py"),
    Way("open(os.environ['OUTSIDE'] + '/config').read()", "../outside/config"),
    Way("os.getenv('ruovalf'[::-1].upper())", "$FLAVOUR"),
    Way("os.environ.copy().get('ARCHS')", "$ARCHS"),
    Way("[item for item in os.environ.items() if item[0].startswith('USE_')]", "$USE_KERNELS"),
]
BY_PROGRAMS = [
    Way("run('sh', 'a.sh')", "docs/table.md", {"a.sh": "cat docs/tab*"}),
    Way("run('sh', 'b.sh')", "$precision", {"b.sh": ". ./c.sh", "c.sh": "echo $precision"}),
    Way("run('cat', staged + '/kernels.py')", "pkg/kernels.py"),
    Way("run('cc', '-E', '-P', 'a.c')", "tests/a.h", {"a.c": '#include "tests/a.h"'}),
    Way("run('cc', '-E', '-P', 'b.c')", "../sdk/b.h", {"b.c": "#include <b.h>"}),
    Way(
        "run('cmake', '-P', 'a.cmake')",
        "data/cmake.txt",
        {"a.cmake": "file(READ data/cmake.txt text)\nmessage(${text})"},
    ),
    Way("run('cmake', '-P', 'b.cmake')", "$TARGET", {"b.cmake": 'message("$ENV{TARGET}")'}),
    Way(
        f"run('make', '-s', {MAKE}) + open({MAKE}, 'rb').read()",
        "data/made.txt",
        {"Makefile": "$(KEPT)/out: data/made.txt\n\tcp $< $@\n"},
    ),
]
UNREAD = ["docs/guide.md", "tests/test_a.py", "$UNRELATED"]
SHIPPED = "pkg/model.py"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It builds the wheels to compare with, without cardrun."""
    folder = tmp_path_factory.mktemp("reference")
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--no-project", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, "setuptools"], check=True)
    return folder / "bin/python"


def files_of(wheel):
    """Each member's content and mode. RECORD must be right about all of them."""
    with zipfile.ZipFile(wheel) as archive:
        files = {
            member.filename: (archive.read(member), member.external_attr >> 16 & 0o100)
            for member in archive.infolist()
        }

    record, _ = files.pop("pkg-1.0.dist-info/RECORD")
    listed = {name: rest for name, *rest in csv.reader(record.decode().splitlines())}
    for name, (content, _) in files.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        assert listed[name] == [f"sha256={checksum}", str(len(content))]
    return files


def fresh_wheel(project, python, env, folder):
    shutil.copytree(project.root, folder, ignore=shutil.ignore_patterns(".cardrun"))
    (folder / "kept").mkdir()
    code = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    env = {**os.environ, **env, "KEPT": f"{folder}/kept"}
    done = subprocess.run([python, "-c", code], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return next(folder.glob("dist/*.whl"))


def replay(project, python, ways, seed, noxfile=NOXFILE):
    """Edit each input once. Return the edits that gave a stale wheel, and those without a build."""
    chance = random.Random(seed)
    around = project.root.parent
    env = {"OUTSIDE": f"{around}/outside", "CPATH": f"{around}/sdk"}
    inputs = [*[way.input for way in ways], *UNREAD, SHIPPED]

    def edit(name, value):
        if name.startswith("$"):
            env[name[1:]] = str(value)
        else:
            project.write({name.format(value): f"VALUE = {value}  # {name}\n"})

    setup = SETUP.format(", ".join(way.code for way in ways))
    files = {"pyproject.toml": PYPROJECT, "setup.py": setup, "noxfile.py": noxfile}
    project.package('caches = ["KEPT"]', files | {"pkg/__init__.py": ""})
    for way in ways:
        project.write(way.files)
    for name in inputs:
        if not name.startswith("$") or chance.random() < 0.5:
            edit(name, 0)
    project.commit()
    project.nox("cpu_build", **env)

    stale, unbuilt = set(), set()
    for step, name in enumerate(chance.sample(inputs, len(inputs)), start=1):
        edit(name, step)
        if chance.random() < 0.5:
            project.commit()
        ran = project.nox("cpu_build", **env)
        fresh = fresh_wheel(project, python, env, around / f"fresh-{step}")
        if files_of(local_path(ran.value("wheel_url"))) != files_of(fresh):
            stale.add(name)
        if "Building" not in ran.text:
            unbuilt.add(name)
    return stale, unbuilt


def test_a_build_in_python_is_repeated_only_for_what_it_has_read(project, python):
    assert replay(project, python, IN_PYTHON, seed=1) == (set(), {*UNREAD, SHIPPED})


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"It needs {TOOLS}.")
def test_a_build_with_other_programs_is_repeated_for_shipped_files_too(project, python):
    assert replay(project, python, BY_PROGRAMS, seed=2) == (set(), set(UNREAD))


def test_without_the_watcher_every_edit_of_a_file_builds(project, python):
    stale, unbuilt = replay(
        project, python, BY_PROGRAMS[:1], seed=3, noxfile=NOXFILE_WITHOUT_WATCHER
    )

    assert not stale and unbuilt <= {"$UNRELATED"}


def test_the_comparison_notices_a_blind_watcher(project, python):
    stale, _ = replay(project, python, BY_PROGRAMS[:1], seed=4, noxfile=NOXFILE_WITH_BLIND_WATCHER)

    assert "docs/table.md" in stale
