"""A job's virtual environment: when it is kept, and what it may take from the interpreter."""

import subprocess
import sys
import zipfile

import pytest

from throwaway import PYPROJECT, USAGE, Project

pytestmark = pytest.mark.slow

SETTINGS = """
    unit = ["tests"]
    extras = ["more"]
    requirements = ["ci.txt"]
"""
# It damages the installed package, so each run needs the wheel installed afresh.
TEST = """
    import pathlib, pkg, six, idna
    def test():
        assert pkg.VALUE == {value}
        pathlib.Path(pkg.__file__).write_text("VALUE = 'tampered with'")
"""
REQUIREMENTS = {
    "pyproject.toml": PYPROJECT + 'optional-dependencies.more = ["six"]',
    "ci.txt": "-r base.txt",
    "base.txt": "idna",
}


def source(value):
    return {"src/pkg/__init__.py": f"VALUE = {value}", "tests/test_a.py": TEST.format(value=value)}


@pytest.fixture(scope="module")
def printed_after(new_project):
    """For each change in turn, what the next job printed."""
    project = new_project().package(SETTINGS, REQUIREMENTS | source(1))
    changes = {
        "the start": {},
        "no change": {},
        "a change of the source": source(2),
        "a requirement that gives the same version": {"base.txt": "idna>=3"},
        "a change in an included requirements file": {"base.txt": "idna==3.10"},
    }
    return {name: project.write(files).nox("cpu_unit").text for name, files in changes.items()}


def test_the_environment_changes_only_in_what_differs(printed_after):
    printed = printed_after["a change in an included requirements file"]

    assert "Updating the environment" in printed and "packages (idna)" in printed


@pytest.mark.parametrize(
    "change", ["no change", "a change of the source", "a requirement that gives the same version"]
)
def test_the_environment_is_reused_after(printed_after, change):
    assert "Reusing the environment" in printed_after[change]


def test_a_misspelt_extra_gets_a_suggestion(project):
    project.package(SETTINGS, REQUIREMENTS | source(1))

    ran = project.nox("cpu_unit", "--set=extras=['moer']", code=USAGE)

    assert "Did you mean 'more'" in ran.text


def test_a_preinstalled_framework_is_used_and_not_fetched(project, tmp_path):
    image = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", image], check=True)
    metadata = "Metadata-Version: 2.1\nName: cardrun-test-framework\nVersion: 1.0\n"
    installed = {"framework.py": "", "cardrun_test_framework-1.0.dist-info/METADATA": metadata}
    Project(next(image.glob("lib/*/site-packages"))).write(installed)

    settings = f"""
        unit = ["tests"]
        python = "{image}/bin/python"
        jobs.cpu_unit.system-site-packages = true
    """
    files = {
        "pyproject.toml": PYPROJECT + 'dependencies = ["cardrun-test-framework"]',
        "tests/test_a.py": "def test(): import framework",
    }
    project.package(settings, files).nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["passed"] == 1


def test_the_build_and_the_tests_follow_a_new_release_of_a_framework_together(project, tmp_path):
    def release(version):
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
        with zipfile.ZipFile(tmp_path / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"torch-{version}.dist-info/METADATA", metadata)
            wheel.writestr(f"torch-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(f"torch-{version}.dist-info/RECORD", "")
        project.nox("cpu_unit", UV_FIND_LINKS=tmp_path)
        result = project.result("cpu_unit")
        return [result["build_frameworks"]["torch"], result["frameworks"]["torch"]]

    settings = 'unit = ["tests"]\nbuild-dependencies = ["torch>900"]\ndependencies = ["torch<903"]'
    project.package(settings, {"tests/test_a.py": "def test(): pass"})

    assert release(901) == ["901", "901"]
    assert release(902) == ["902", "902"]
    assert release(903) == ["902", "902"]
