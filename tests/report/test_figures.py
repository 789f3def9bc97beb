"""Links, plugins' files and the project's other packages get the figures of plain coverage.py."""

import json

import pytest

from throwaway import FAILED, PYPROJECT, UNAVAILABLE

pytestmark = pytest.mark.slow

CODE = "def used():\n    return 1\ndef unused():\n    return 2\n"
IGNORED = "__pycache__\n.nox\n.coverage\nstock.json\n"
# pytest loads cardrun's plugin from the environment of these tests.
OMIT = "--omit=tests/*,*/ci/cardrun/*"
DIFF_GATE = ("--base", "main", "--diff-fail-under", "100")
PLUGIN = """
import glob
import coverage

class Plugin(coverage.CoveragePlugin, coverage.FileTracer):
    def file_tracer(self, filename):
        return Tracer(filename) if filename.endswith(".rules") else None
    def file_reporter(self, filename):
        return Reporter(filename)
    def find_executable_files(self, folder):
        return glob.glob(f"{folder}/**/*.rules", recursive=True)

class Tracer(coverage.FileTracer):
    def __init__(self, filename):
        self.filename = filename
    def source_filename(self):
        return self.filename

class Reporter(coverage.FileReporter):
    def lines(self):
        return set(range(1, len(self.source().splitlines()) + 1))

def coverage_init(registry, options):
    registry.add_file_tracer(Plugin())
"""
RULES_ENGINE = """
from pathlib import Path
def run():
    path = Path(__file__).with_name("used.rules")
    exec(compile(path.read_text(), path, "exec"), {})
"""


def figures(text):
    files = json.loads(text)["files"]
    return {name: (file["executed_lines"], file["missing_lines"]) for name, file in files.items()}


def our_figures(project):
    return figures(project.read(".cardrun/report/coverage.json"))


def stock_figures(project, *options, path="src"):
    project.run("coverage", "run", *options, "-m", "pytest", "tests", PYTHONPATH=path)
    project.run("coverage", "json", "-o", "stock.json", PYTHONPATH=path)
    return figures(project.read("stock.json"))


def test_linked_files_count_under_their_real_paths(project):
    project.package(
        'unit = ["tests"]',
        {
            ".gitignore": IGNORED,
            "common/util.py": CODE,
            "shared/__init__.py": "",
            "shared/deep.py": CODE + "# This is another file.\n",
            "tests/test_a.py": """
                from pkg import util
                from pkg.sub import deep
                def test_a():
                    assert util.used() == deep.used()
            """,
            "pyproject.toml": '[project]\nname = "pkg"\nversion = "1"\n'
            '[tool.setuptools]\npackages = ["pkg", "pkg.sub"]\npackage-dir = { "" = "src" }\n',
        },
    )
    (project.root / "src/pkg/util.py").symlink_to("../../common/util.py")
    (project.root / "src/pkg/sub").symlink_to("../../shared")
    project.commit()
    project.write({"common/util.py": CODE.replace("2", "3")})

    project.nox("cpu_unit")
    project.report(*DIFF_GATE, code=FAILED)

    assert project.summary["diff"]["missing"] == {"common/util.py": [4]}
    assert our_figures(project) == stock_figures(project, OMIT)


def test_a_plugins_files_count_though_only_the_job_can_analyse_them(project):
    project.package(
        'unit = ["tests"]',
        {
            ".gitignore": IGNORED,
            ".coveragerc": "[run]\nplugins = rules_plugin\nsource = src/pkg\n",
            "rules_plugin.py": "import os\nif 'NO_PLUGIN' in os.environ: raise ImportError"
            + PLUGIN,
            "src/pkg/__init__.py": RULES_ENGINE,
            "src/pkg/used.rules": CODE,
            "src/pkg/unused.rules": CODE,
            "tests/test_a.py": "import pkg\ndef test_a():\n    pkg.run()\n",
        },
    ).commit()
    project.write({"src/pkg/used.rules": CODE.replace("2", "3")})

    project.nox("cpu_unit")
    project.report(*DIFF_GATE, code=FAILED, NO_PLUGIN=1)

    assert project.summary["diff"]["missing"] == {"src/pkg/used.rules": [4]}
    assert our_figures(project) == stock_figures(project, path="src:.")

    project.write({"src/pkg/used.rules": "\n\n" + CODE})
    ran = project.report("--url", ".cardrun/jobs/cpu_unit/bundle.tar.gz", code=UNAVAILABLE)
    assert "src/pkg/used.rules changed since" in ran.text


@pytest.mark.parametrize("requirement", ["./libs/base", "-e ./libs/base"])
def test_another_package_of_the_project_counts(project, requirement):
    project.package(
        'unit = ["tests"]\nrequirements = ["requirements.txt"]',
        {
            ".gitignore": IGNORED,
            "requirements.txt": requirement,
            "libs/base/pyproject.toml": PYPROJECT.replace("pkg", "toolbox"),
            "libs/base/src/toolbox/__init__.py": CODE,
            "libs/base/src/toolbox/idle.py": CODE,
            "tests/test_a.py": "import pkg, toolbox\ndef test_a():\n    toolbox.used()\n",
        },
    ).commit()
    path = "src:libs/base/src"

    project.nox("cpu_unit")
    project.report()
    assert our_figures(project) == stock_figures(project, OMIT, path=path)

    project.write({".coveragerc": "[run]\nsource = pkg, toolbox\n"})
    project.report("--url", ".cardrun/jobs/cpu_unit/bundle.tar.gz")
    assert our_figures(project) == stock_figures(project, path=path)
