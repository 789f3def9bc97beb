"""Jobs whose environments hold the repository's other packages, or the system's."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

from throwaway import FAILED, PYPROJECT, UNAVAILABLE, Project

pytestmark = pytest.mark.slow

UNIT = 'unit = ["tests"]\n'
POETRY = """
    [build-system]
    requires = ["poetry-core"]
    build-backend = "poetry.core.masonry.api"
    [tool.poetry]
    name = "pkg"
    version = "1.0"
    dependencies.lib = { path = "libs/lib" }
"""
LIBRARY = {"pyproject.toml": PYPROJECT.replace('"pkg"', '"lib"'), "lib.py": "VALUE = 1"}


def test_a_path_dependency_of_the_wheel_comes_from_the_source_under_test(project):
    files = {
        "pyproject.toml": POETRY,
        "tests/test_a.py": "import lib\ndef test(): assert lib.VALUE == 1",
    }
    library = Project(project.root / "libs/lib").write(LIBRARY)
    project.package(UNIT, files).nox("cpu_unit")

    library.write({"lib.py": "VALUE = 2"})
    project.nox("cpu_unit", code=FAILED)
    assert project.result("cpu_unit")["tests"]["failed"] == 1

    # The first wheel is reused, though the last build was of other source.
    library.write(LIBRARY)
    assert "Reusing the wheel" in project.nox("cpu_unit").text


@pytest.mark.parametrize("place", ["project/lib", "outside"])
def test_an_edit_to_a_local_build_dependency_reaches_the_wheel(project, tmp_path, place):
    library = Project(tmp_path / place).write(LIBRARY)
    settings = f"""
        build-dependencies = ["{"./lib" if "project" in place else library.root}", "flit_core"]
        build = "python -c 'import lib; assert lib.VALUE == 1' && python -m flit_core.wheel"
    """
    project.package(UNIT + settings, {"tests/test_a.py": ""}).nox("cpu_build")

    library.write({"lib.py": "VALUE = 2"})

    assert "AssertionError" in project.nox("cpu_build", code=FAILED).text


def test_what_a_test_leaves_in_the_environment_is_gone_in_the_next_run(project):
    test = """
        import pathlib, pytest
        def test():
            pathlib.Path(pytest.__file__).with_name("left.txt").touch(exist_ok=False)
    """
    project.package(UNIT, {"tests/test_a.py": test}).nox("cpu_unit")

    assert "changed after the install: pytest/left.txt" in project.nox("cpu_unit").text


def test_allow_failure_does_not_excuse_an_unusable_cache(project):
    project.package(UNIT + "allow-failure = true", {"tests/test_a.py": "def test(): pass"})

    project.nox("cpu_unit", code=UNAVAILABLE, UV_CACHE_DIR=project.root / "noxfile.py/cache")

    assert project.result("cpu_unit")["status"] == "error"


def test_the_wheel_may_import_an_editable_sibling_and_share_its_namespace(project):
    def pyproject(name):
        return f'project = {{ name = "{name}", version = "1" }}'

    files = {
        "pyproject.toml": pyproject("engine"),
        "src/acme/pkg/__init__.py": "import toolbox",
        "libs/base/pyproject.toml": pyproject("base"),
        "libs/base/src/acme/base/__init__.py": "",
        "libs/base/src/toolbox/__init__.py": "",
        "dev.txt": "-e .\n-e ./libs/base",
        "tests/test_a.py": "def test(): import acme.base, acme.pkg",
    }
    project.package(UNIT + 'requirements = ["dev.txt"]', files).nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["passed"] == 1


def test_coverage_may_use_the_systems_greenlet(project, tmp_path):
    # This makes a Python that is no virtual environment, as in a vendor's image.
    standard_library = Path(sysconfig.get_path("stdlib"))
    library = tmp_path / "python/lib" / standard_library.name
    library.mkdir(parents=True)
    for entry in standard_library.iterdir():
        if entry.name != "site-packages":
            (library / entry.name).symlink_to(entry)
    (tmp_path / "python/bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), tmp_path / "python/bin/python3")
    install = [find_uv_bin(), "pip", "install", "--python", python, "greenlet", "pytest"]
    subprocess.run([*install, "--target", library / "site-packages"], check=True)

    settings = f'jobs.cpu_unit = {{ python = "{python}", system-site-packages = true }}'
    files = {
        ".coveragerc": "[run]\nconcurrency = thread,greenlet",
        "tests/test_a.py": "def test(): import greenlet",
    }
    project.package(UNIT + settings, files).nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["passed"] == 1
