"""Tests and their children import the wheel, and never the checkout."""

from types import SimpleNamespace

import pytest

from cardrun.store.download import local_path
from throwaway import FAILED, PYPROJECT, UNAVAILABLE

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
    settings = 'unit = ["pkg"]' if "inside" in layout else UNIT
    project.package(settings, files)

    project.nox("cpu_unit", PYTHONPATH=(project.root / package).parent)

    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert project.lines("jobs/cpu_unit/.coverage.cardrun")[f"{package}/core.py"] == {1, 2, 3}


@pytest.fixture(scope="module")
def failed_imports(new_project):
    files = {
        "pyproject.toml": EXCLUDING,
        "conftest.py": "",
        "pkg/__init__.py": "",
        "pkg/forgotten.py": "",
        "tests/test_a.py": "import pkg.forgotten",
        "tests/test_b.py": "import absent_module",
    }
    project = new_project().package(UNIT, files)
    return SimpleNamespace(root=project.root, text=project.nox("cpu_unit", code=FAILED).text)


def test_a_module_that_the_wheel_lacks_gets_a_hint(failed_imports):
    assert "The wheel does not ship pkg.forgotten" in failed_imports.text


def test_a_module_that_the_environment_lacks_gets_a_hint(failed_imports):
    assert (
        "lacks absent_module. Add its package to the setting 'dependencies'" in failed_imports.text
    )


def test_a_failure_names_its_log_and_the_command_that_reruns_it(failed_imports):
    log = failed_imports.root / ".cardrun/jobs/cpu_unit/logs/001-unit-tests.log"

    assert f"Log: {log}" in failed_imports.text
    assert "Rerun: nox -s cpu_unit\n" in failed_imports.text


def test_a_child_that_runs_the_checkout_fails_the_job(project):
    test = f"""
        import subprocess, sys
        def test(): subprocess.check_call([sys.executable, "{project.root}/src/pkg/core.py"])
    """
    project.package(UNIT, {"src/pkg/core.py": CORE, "tests/test_a.py": test})

    ran = project.nox("cpu_unit", code=FAILED)

    assert "The checkout was imported in place of the wheel" in ran.text


@pytest.fixture
def wheel_url(project, web):
    """The project's wheel, at a URL that does not show its name."""
    project.package(UNIT, {"src/pkg/core.py": CORE, "tests/test_a.py": "def test(): pass"})
    wheel = local_path(project.nox("cpu_build").value("wheel_url"))
    return web(wheel.read_bytes(), name="get?id=1")


def test_a_wheel_by_url_needs_no_build(project, wheel_url):
    assert "Build" not in project.nox("cpu_unit", "--wheel-url", wheel_url).text


def test_a_wheel_by_url_must_be_of_this_source(project, wheel_url):
    project.write({"src/pkg/core.py": "# moved\n" + CORE})

    ran = project.nox("cpu_unit", "--wheel-url", wheel_url, code=UNAVAILABLE)

    assert "built from other source: src/pkg/core.py" in ran.text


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


def test_a_wheel_without_a_module_fails_the_job(project):
    files = {
        "pyproject.toml": EXCLUDING + 'only-include = ["pytest.ini"]',
        "pytest.ini": "[pytest]",
        "pkg/__init__.py": "",
        "pkg/tests/test_a.py": "def test(): pass",
    }
    project.package('unit = ["pkg"]', files)

    assert "ships no module" in project.nox("cpu_unit", code=FAILED).text


@pytest.fixture(scope="module")
def namespace_junit(new_project):
    """The outcomes in a project whose wheel ships a namespace package, and a module `utils`."""
    tests = """
        import idna, utils
        def test_helper():
            assert utils.HELPER
        def test_pin():
            assert idna.__version__ == "3.7"
    """
    files = {
        "pyproject.toml": EXCLUDING + 'only-include = ["ns", "utils.py"]',
        "pytest.ini": "[pytest]\naddopts = --doctest-modules\nconsider_namespace_packages = true",
        "dev.txt": "-e .\nidna==3.7",
        "ns/json/__init__.py": 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 1',
        "utils.py": "",
        "tests/conftest.py": "import sys, os; sys.path.insert(0, os.path.dirname(__file__))",
        "tests/utils.py": "HELPER = 1",
        "tests/test_a.py": tests,
    }
    project = new_project().package('unit = ["ns", "tests"]\nrequirements = ["dev.txt"]', files)
    project.nox("cpu_unit")
    return project.junit("cpu_unit")


def test_doctests_of_a_namespace_package_run(namespace_junit):
    assert list(namespace_junit) == ["ns.json.f", "test_helper", "test_pin"]


def test_a_test_helper_may_have_the_name_of_a_shipped_module(namespace_junit):
    assert namespace_junit["test_helper"] is None


def test_a_requirements_file_that_names_the_project_keeps_its_pins(namespace_junit):
    assert namespace_junit["test_pin"] is None
