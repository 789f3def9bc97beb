"""Further wheels, from their build to the report."""

import shutil
from types import SimpleNamespace

import pytest

from throwaway import FAILED, PYPROJECT

pytestmark = pytest.mark.slow

# An index has a package of the further wheel's name and version.
KERNELS_PROJECT = PYPROJECT.replace('"pkg"', '"six"').replace("1.0", "1.16.0")
TEST = """
import pkg, six
def test():
    assert "site-packages" in six.__file__
    assert six.size() == pkg.SIZE
"""
FILES = {
    "python/pyproject.toml": PYPROJECT.replace('<5"', '<5", "six"')
    + 'dependencies = ["six>=1.16,<2"]',
    "python/pkg/__init__.py": "SIZE = 1\n",
    "kernels/pyproject.toml": KERNELS_PROJECT,
    "kernels/six/__init__.py": "def size():\n    return 1\n",
    "kernels/six/unused.py": "A = 1\n",
    "requirements.txt": "six==1.16.0\n-e ./kernels\n",
    "tests/conftest.py": "import sys; sys.path.insert(0, 'kernels')",
    "tests/test_a.py": TEST,
}
SETTINGS = """
build-dir = "python"
unit = ["tests"]
requirements = ["requirements.txt"]
wheels.kernels.build-dir = "kernels"
"""
MOCK_SETTINGS = """
build = "touch dist/pkg-1-py3-none-any.whl"
[wheels.k]
build-dir = "k"
build = "cat ../csrc/a.c && git describe --always --dirty >> $CALLS && touch dist/k-1-py3-none-any.whl"
"""


@pytest.fixture(scope="module")
def runs(new_project):
    project = new_project().package(SETTINGS, FILES)
    project.commit()
    project.nox("cpu_build")
    build_log = project.read(".cardrun/jobs/cpu_build/logs/build.log")
    downloaded = new_project().root / "in"
    shutil.copytree(project.root / ".cardrun/jobs/cpu_build/wheel", downloaded / "wheel")
    shutil.rmtree(project.root / ".cardrun/store")

    project.nox("cpu_unit", "--wheel-url", downloaded)
    project.report()
    lines = project.lines()
    summary = project.summary

    project.write({"kernels/six/__init__.py": "def size():\n    return 2\n"})
    edited = project.nox("cpu_unit", code=FAILED)
    project.write({"kernels/pyproject.toml": KERNELS_PROJECT.replace("1.16.0", "2.0")})
    project.write({"python/pkg/__init__.py": "SIZE = 2\n"})
    excluded = project.nox("cpu_unit", code=FAILED)

    return SimpleNamespace(
        build_log=build_log, lines=lines, summary=summary, edited=edited, excluded=excluded
    )


def test_the_main_wheels_build_gets_it_and_not_the_indexs(runs):
    assert "six==1.16.0 (from file:" in runs.build_log


def test_its_lines_are_recorded_under_the_projects_paths(runs):
    (lines,) = [lines for file, lines in runs.lines.items() if file.endswith("six/__init__.py")]

    assert lines == {1, 2}


def test_a_file_that_no_test_imported_counts(runs):
    assert "kernels/six/unused.py" in str(runs.summary)


def test_an_edit_is_tested_in_the_same_environment(runs):
    assert "Reusing the environment" in runs.edited.text
    assert "assert 2 == 1" in runs.edited.text


def test_a_version_that_the_main_wheel_excludes_fails_the_install(runs):
    assert "Installing into" in runs.excluded.text


@pytest.fixture(scope="module")
def builds(new_project):
    """What `git describe` told the further wheel's build after each change, if that ran."""
    project = new_project().package(MOCK_SETTINGS, {"k/a.c": "", "csrc/a.c": ""})
    project.commit()
    log = project.root.parent / "further-calls"

    def build(*args, **env):
        log.write_text("")
        project.nox("cpu_build", *args, CALLS=log, **env)
        return log.read_text().split()

    refused = project.nox("cpu_build", CALLS=log, code=FAILED)
    project.commit({"cardrun.toml": MOCK_SETTINGS + 'inputs = ["csrc"]'})
    archive = project.nox("archive").value("archive_url")
    calls = {"the start": build("--archive-url", archive)}

    project.commit({"src/pkg/new.py": ""})
    calls["a commit elsewhere"] = build()
    calls["--fresh"] = build("--fresh")
    project.commit({"csrc/a.c": "new"})
    calls["an edit to an input"] = build()
    return SimpleNamespace(refused=refused, calls=calls)


def test_a_build_that_reads_outside_its_folder_fails_with_the_remedy(builds):
    assert "list them in wheels.k.inputs" in builds.refused.text.rpartition("Log:")[2]


def test_a_commit_elsewhere_does_not_rebuild_it(builds):
    assert builds.calls["a commit elsewhere"] == []


@pytest.mark.parametrize("change", ["the start", "--fresh", "an edit to an input"])
def test_it_is_built_once_and_git_sees_no_edit_after(builds, change):
    (description,) = builds.calls[change]

    assert "dirty" not in description
