"""Tests and their children import the wheel, from an environment that is kept."""

import subprocess
import sys

import pytest

from cardrun.store.download import local_path
from throwaway import PYPROJECT

pytestmark = pytest.mark.slow


UNIT = 'unit = ["tests"]\n'
CHECK = """
    import subprocess, sys
    import pkg.core
    from {helper} import where

    def test_here():
        assert "site-packages" in where(pkg.core)

    def test_child():
        code = "import pkg.core; pkg.core.in_child(); print(pkg.core.__file__)"
        assert b"site-packages" in subprocess.check_output([sys.executable, "-c", code])
"""
HELPER = "import os\ndef where(module): return os.path.realpath(module.__file__)"
CORE = "def in_child():\n    return 1\ndef never():\n    return 2\n"
EXCLUDING = PYPROJECT.replace("flit_core>=3.9,<5", "hatchling").replace(
    "flit_core.buildapi", "hatchling.build"
)
EXCLUDING += '[tool.hatch.build.targets.wheel]\nexclude = ["tests", "forgotten*"]\n'
INSIDE = {
    "pkg/tests/__init__.py": "",
    "pkg/tests/helper.py": HELPER,
    "pkg/tests/test_a.py": CHECK.format(helper=".helper"),
}
BESIDE = {"tests/helper.py": HELPER, "tests/test_a.py": CHECK.format(helper="helper")}
LAYOUTS = {
    "flat, with a root conftest.py": ("pkg", BESIDE | {"conftest.py": "import pkg"}),
    "flat, with tests/__init__.py": (
        "pkg",
        BESIDE | {"tests/__init__.py": "", "tests/test_a.py": CHECK.format(helper="tests.helper")},
    ),
    "src, put on the path": ("src/pkg", BESIDE | {"pytest.ini": "[pytest]\npythonpath = src"}),
    "tests inside and shipped": ("pkg", INSIDE),
    "tests inside and not shipped": ("pkg", INSIDE | {"pyproject.toml": EXCLUDING}),
    "tests inside, importlib mode": (
        "pkg",
        INSIDE | {"pytest.ini": "[pytest]\naddopts = --import-mode=importlib"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_wheel_is_what_runs(project, layout):
    package, files = LAYOUTS[layout]
    files = files | {f"{package}/__init__.py": "", f"{package}/core.py": CORE}
    project.package('unit = ["pkg"]' if "inside" in layout else UNIT, files)
    project.nox("cpu_unit", PYTHONPATH=(project.root / package).parent)
    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert project.lines("jobs/cpu_unit/.coverage.cardrun")[f"{package}/core.py"] == {1, 2, 3}


def test_what_the_wheel_or_the_environment_lacks_fails_with_a_hint(project):
    tests = {"tests/test_a.py": "import pkg.forgotten", "tests/test_b.py": "import absent_module"}
    project.package(
        UNIT,
        {
            "pyproject.toml": EXCLUDING,
            "pkg/__init__.py": "",
            "pkg/forgotten.py": "",
            "conftest.py": "",
            **tests,
        },
    )
    text = project.nox("cpu_unit", code=1).text
    assert "The wheel does not ship pkg.forgotten" in text
    assert "lacks absent_module. Add its package to the setting 'dependencies'" in text
    assert f"Log: {project.root}/.cardrun/jobs/cpu_unit/logs/001-unit-tests.log" in text
    assert "Rerun: nox -s cpu_unit\n" in text


def test_a_child_that_runs_the_checkout_fails_the_job(project):
    test = f"""
        import subprocess, sys
        def test(): subprocess.check_call([sys.executable, "{project.root}/src/pkg/core.py"])
    """
    project.package(UNIT, {"src/pkg/core.py": CORE, "tests/test_a.py": test})
    assert "The checkout was imported in place of the wheel" in project.nox("cpu_unit", code=1).text


def test_the_environment_is_kept_until_its_contents_change(project):
    test = """
        import pathlib, pkg, six, idna
        def test():
            assert pkg.VALUE == {}
            pathlib.Path(pkg.__file__).write_text("VALUE = 'tampered with'")
    """
    files = {
        "pyproject.toml": PYPROJECT + 'optional-dependencies.more = ["six"]',
        "src/pkg/__init__.py": "VALUE = 1",
        "tests/test_a.py": test.format(1),
        "ci.txt": "-r base.txt",
        "base.txt": "idna",
    }
    project.package(UNIT + 'extras = ["more"]\nrequirements = ["ci.txt"]', files)
    assert "Creating the environment" in project.nox("cpu_unit").text
    assert "Reusing the environment" in project.nox("cpu_unit").text
    project.write({"src/pkg/__init__.py": "VALUE = 2", "tests/test_a.py": test.format(2)})
    assert "Reusing the environment" in project.nox("cpu_unit").text
    assert "Creating the environment" in project.write({"base.txt": "idna>=3"}).nox("cpu_unit").text
    assert "Did you mean 'more'" in project.nox("cpu_unit", "--set=extras=['moer']", code=2).text


def test_a_preinstalled_framework_is_used_and_not_fetched(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    site = next(tmp_path.glob("image/lib/*/site-packages"))
    (site / "framework.py").touch()
    (info := site / "cardrun_test_framework-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: cardrun-test-framework\nVersion: 1.0\n"
    )
    files = {
        "pyproject.toml": PYPROJECT + 'dependencies = ["cardrun-test-framework"]',
        "tests/test_a.py": "def test(): import framework",
    }
    project.package(
        f"{UNIT}python = '{tmp_path}/image/bin/python'\njobs.cpu_unit.system-site-packages = true",
        files,
    )
    project.nox("cpu_unit")
    assert project.result("cpu_unit")["tests"]["passed"] == 1


def test_a_wheel_by_url_must_be_of_this_source(project, web):
    project.package(UNIT, {"src/pkg/core.py": CORE, "tests/test_a.py": "def test(): pass"})
    url = web(local_path(project.nox("cpu_build").value("wheel_url")).read_bytes(), name="get?id=1")
    assert "Build" not in project.nox("cpu_unit", "--wheel-url", url).text
    project.write({"src/pkg/core.py": "# moved\n" + CORE})
    assert (
        "built from other source: src/pkg/core.py"
        in project.nox("cpu_unit", "--wheel-url", url, code=3).text
    )


def test_the_source_never_makes_up_for_what_the_wheel_forgot(project):
    tests = """
        import pathlib, pytest, pkg
        def test_package():
            with pytest.raises(ImportError, match="in the wheel"):
                pkg.load()
        def test_data():
            assert not pathlib.Path(pkg.__file__).with_name("forgotten.txt").exists()
    """
    files = {
        "pyproject.toml": EXCLUDING,
        "pytest.ini": "[pytest]\naddopts = --import-mode=importlib --doctest-modules",
        "pkg/__init__.py": "def load():\n    import pkg_ops",
        "pkg/forgotten.txt": "",
        "pkg/tests/__init__.py": "",
        "pkg/tests/test_a.py": tests,
        "pkg_ops/__init__.py": "",
    }
    project.package('unit = ["pkg"]', files).nox("cpu_unit")
    assert project.result("cpu_unit")["tests"]["passed"] == 2

    project.write({"pyproject.toml": EXCLUDING + 'only-include = ["pytest.ini"]'})
    assert "ships no module" in project.nox("cpu_unit", code=1).text


def test_doctests_of_a_namespace_package_run_and_helpers_keep_their_names(project):
    files = {
        "pyproject.toml": EXCLUDING + 'only-include = ["ns", "utils.py"]',
        "pytest.ini": "[pytest]\naddopts = --doctest-modules\nconsider_namespace_packages = true",
        "ns/json/__init__.py": 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 1',
        "utils.py": "",
        "tests/conftest.py": "import sys, os; sys.path.insert(0, os.path.dirname(__file__))",
        "dev.txt": "-e .\nidna==3.7",
        "tests/utils.py": "HELPER = 1",
        "tests/test_a.py": "import idna, utils\ndef test(): assert utils.HELPER and idna.__version__ == '3.7'",
    }
    project.package('unit = ["ns", "tests"]\nrequirements = ["dev.txt"]', files).nox("cpu_unit")
    assert list(project.junit("cpu_unit")) == ["ns.json.f", "test"]
