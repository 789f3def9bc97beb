"""With each common build backend, cardrun's wheel is the one that `pip wheel` gives."""

import zipfile

import pytest

from cardrun.store.download import local_path
from throwaway import Project

DYNAMIC = '[project]\nname = "pkg"\ndynamic = ["version"]\n'
FIXED = '[project]\nname = "pkg"\nversion = "1.0"\ndescription = ""\n'
CMAKE_LISTS = "cmake_minimum_required(VERSION 3.15)\nproject(pkg NONE)\n"
MESON_BUILD = """
    project('pkg', version: run_command('sh', 'version.sh', check: true).stdout().strip())
    install_subdir('pkg', install_dir: import('python').find_installation().get_install_dir())
"""
VERSION_SCRIPT = "git describe --tags | sed 's/^v//; s/-/.post/; s/-/+/'\n"

# Each has its requirements, its backend, the rest of pyproject.toml, and further files.
BACKENDS = {
    "setuptools-scm": (
        ["setuptools", "setuptools-scm"],
        "setuptools.build_meta",
        DYNAMIC + '[tool.setuptools_scm]\n[tool.setuptools.packages.find]\ninclude = ["pkg*"]',
        {},
    ),
    "hatchling": (
        ["hatchling", "uv-dynamic-versioning"],
        "hatchling.build",
        DYNAMIC + '[tool.hatch.version]\nsource = "uv-dynamic-versioning"',
        {},
    ),
    "poetry-core": (
        ["poetry-core", "poetry-dynamic-versioning"],
        "poetry_dynamic_versioning.backend",
        DYNAMIC + '[tool.poetry]\nversion = "0"\n[tool.poetry-dynamic-versioning]\nenable = true',
        {},
    ),
    "pdm-backend": (
        ["pdm-backend"],
        "pdm.backend",
        DYNAMIC + '[tool.pdm.version]\nsource = "scm"',
        {},
    ),
    "flit": (["flit_core"], "flit_core.buildapi", FIXED, {}),
    "scikit-build-core": (
        ["scikit-build-core", "setuptools-scm"],
        "scikit_build_core.build",
        DYNAMIC
        + "[tool.setuptools_scm]\n[tool.scikit-build]\n"
        + 'metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"',
        {"CMakeLists.txt": CMAKE_LISTS},
    ),
    "meson-python": (
        ["meson-python"],
        "mesonpy",
        DYNAMIC,
        {"meson.build": MESON_BUILD, "version.sh": VERSION_SCRIPT},
    ),
}


def describe(wheel):
    """A wheel's file name, which has its project's name and version, and its files."""
    with zipfile.ZipFile(wheel) as archive:
        return wheel.name, sorted(archive.namelist())


def make_checkout(project, backend):
    """It has commits after a tag, a submodule with data, and a tracked file that git ignores."""
    requires, module, tables, files = BACKENDS[backend]
    pyproject = f'[build-system]\nrequires = {requires}\nbuild-backend = "{module}"\n{tables}\n'
    project.package("", {"pyproject.toml": pyproject, "pkg/__init__.py": "", **files})
    project.commit({"pkg/table.json": "{}", "pkg/data/rows.py": ""})
    project.git("tag", "v1.0.0")

    kernels = Project(project.root.parent / "kernels")
    kernels.commit({"gemm.cuh": "// compiled at run time\n"})
    project.git("submodule", "add", str(kernels.root), "pkg/kernels")
    project.commit({".gitignore": "data/\n.cardrun/\n.nox\nbuild/\n*.egg-info\n__pycache__\n"})
    project.commit({"pkg/__init__.py": "VALUE = 2\n"})


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_wheel_is_pips_at_a_desk_and_from_an_archive(project, new_project, tmp_path, backend):
    make_checkout(project, backend)

    at_desk = project.nox("cpu_build").value("wheel_url")
    url = project.nox("archive").value("archive_url")
    elsewhere = new_project().package("")
    from_archive = elsewhere.nox("cpu_build", "--archive-url", url).value("wheel_url")
    project.run("python", "-m", "pip", "wheel", "--no-deps", "-w", tmp_path / "wheels", ".")

    (by_pip,) = (tmp_path / "wheels").iterdir()
    assert describe(local_path(at_desk)) == describe(by_pip)
    assert describe(local_path(from_archive)) == describe(by_pip)


@pytest.mark.parametrize("backend", ["setuptools-scm", "pdm-backend"])
def test_commits_and_tags_are_enough_for_tools_that_only_describe(project, new_project, backend):
    make_checkout(project, backend)
    project.commit({"cardrun.toml": "limits.history-mib = 0"})

    at_desk = project.nox("cpu_build").value("wheel_url")
    url = project.nox("archive").value("archive_url")
    elsewhere = new_project().package("")
    from_archive = elsewhere.nox("cpu_build", "--archive-url", url).value("wheel_url")

    assert describe(local_path(from_archive)) == describe(local_path(at_desk))
