"""Settings with which a project keeps its own tools, coverage settings and framework version."""

import pytest

from throwaway import USAGE

pytestmark = pytest.mark.slow


def test_prepend_path_serves_setup_and_tests(project):
    test = "import os\ndef test(): assert os.system('tool') == 0 and os.path.exists('set-up')"
    settings = 'unit = ["tests"]\nprepend-path = ["deps/{backend}"]\nsetup = ["tool > set-up"]'
    project.package(settings, {"tests/test_a.py": test, "deps/cpu/tool": "#!/bin/sh\n"})
    (project.root / "deps/cpu/tool").chmod(0o755)

    assert "1 passed" in project.nox("cpu_unit").text


@pytest.mark.parametrize("setting", ["coverage.rcfile", "env.COVERAGE_RCFILE"])
def test_a_settings_file_of_coverage_rules_the_jobs_and_the_report(project, setting):
    files = {
        "ci/own.rc": "[run]\nbranch = true\n[report]\nomit = */other.py\n",
        "src/pkg/__init__.py": "A = 1\n",
        "src/pkg/other.py": "A = 1\n",
        "tests/test_a.py": "import pkg\ndef test(): pass",
    }
    project.package(f'unit = ["tests"]\n{setting} = "ci/own.rc"', files).run("nox", "-t", "cpu")

    report = project.json("report/coverage.json")
    assert report["meta"]["branch_coverage"] and list(report["files"]) == ["src/pkg/__init__.py"]


def test_a_settings_file_that_is_missing_is_refused_before_the_build(project):
    project.package('unit = ["tests"]\ncoverage.rcfile = "own.rc"', {"tests/test_a.py": ""})

    printed = project.nox("cpu_unit", code=USAGE).text

    assert "own.rc, which the source lacks" in printed and "Building" not in printed


def test_an_input_chooses_a_version_and_has_its_default_at_a_desk(project):
    test = "import idna, os\ndef test(): assert idna.__version__ == os.environ['IDNA']"
    settings = 'unit = ["tests"]\ndependencies = ["idna==${IDNA}"]\nworkflow.inputs.IDNA = "3.10"'
    project.package(settings, {"tests/test_a.py": test}).nox("cpu_unit")

    assert "packages (idna)" in project.nox("cpu_unit", IDNA="3.9").text
