"""With reuse, a project that is edited at random gets the results and the coverage of --fresh.

For a longer search: REUSE_ROUNDS=40 REUSE_SEED=7 pytest tests/integration/test_random_edits.py
"""

import os
import random
import zipfile

import pytest
from coverage import CoverageData

from throwaway import Project

ROUNDS = int(os.environ.get("REUSE_ROUNDS", 2))
SEED = int(os.environ.get("REUSE_SEED", 1))
JOBS = ("cpu_unit", "cpu_1card")
SETTINGS = """
unit = ["tests/unit"]
cases = ["tests/cases"]
dependencies = ["{dependency}"]
reuse-passes = true
no-retest = ["docs/**"]
[backends.cpu]
"""

# Each knob is a value in the project. 0 and 1 cover different lines, and 2 fails the knob's test.
# These decide every test.
COMMON_KNOBS = ("code", "constant", "data", "conftest", "helper", "dependency", "variable")
# These decide only the tests that look at them. For each: its test's file, and how it gets there.
TESTS = {
    "code": ("cases/test_common", "pkg.code()"),
    "constant": ("cases/test_common", "pkg.CONSTANT"),
    "data": ("cases/test_common", "int(Path('tests/data.txt').read_text())"),
    "conftest": ("cases/test_common", "request.getfixturevalue('knob')"),
    "helper": ("cases/test_common", "import_module('helper').VALUE"),
    "dependency": ("cases/test_common", "import_module('dep').VALUE"),
    "variable": ("cases/test_common", "int(os.environ['KNOB'])"),
    "own": ("cases/test_own", "VALUE"),
    "imported": ("cases/test_importer", "import_module('test_own').OTHER"),
    "child": ("cases/test_parent", "int(check_output([sys.executable, 'docs/conf.py'], env={}))"),
    "document": ("cases/test_docs", "int(Path('docs/knob.txt').read_text())"),
    "listing": ("cases/test_docs", "len(list(Path('tests/cases').glob('test_new*.py')))"),
    "run": ("cases/test_run", "int(os.environ['GITHUB_RUN_ATTEMPT'])"),
    "polluter": ("unit/test_victim", "getattr(pkg, 'pollution', 0)"),
    "victim": ("unit/test_victim", "VALUE + getattr(pkg, 'pollution', 0) // 2"),
}
LOCAL_KNOBS = [*(knob for knob in TESTS if knob not in COMMON_KNOBS), "unread"]
IMPORTS = """\
import os, sys, pkg
from importlib import import_module
from pathlib import Path
from subprocess import check_output
"""


def project_files(knobs):
    files = {
        "src/pkg/__init__.py": (
            f"CONSTANT = {knobs['constant']}\ndef code():\n    return {knobs['code']}\n"
        ),
        "tests/data.txt": str(knobs["data"]),
        "tests/conftest.py": f"import pytest\n@pytest.fixture\ndef knob(): return {knobs['conftest']}\n",
        "tests/cases/helper.py": f"VALUE = {knobs['helper']}\n",
        "tests/cases/test_own.py": f"VALUE = {knobs['own']}\nOTHER = {knobs['imported']}\n",
        "tests/unit/test_a.py": f"import pkg\ndef test(): pkg.pollution = {knobs['polluter']}\n",
        "tests/unit/test_victim.py": f"VALUE = {knobs['victim']}\n",
        "docs/conf.py": f"print({knobs['child']})\n",
        "docs/knob.txt": str(knobs["document"]),
        "docs/unread.txt": str(knobs["unread"]),
    }
    for number in range(knobs["listing"]):
        files[f"tests/cases/test_new{number}.py"] = "def test(): pass\n"

    for knob, (file, expression) in TESTS.items():
        files["src/pkg/__init__.py"] += (
            f"def follow_{knob}(value):\n    if value:\n        return value\n    return 0\n"
        )
        test = f"{IMPORTS}def test_{knob}(request): assert pkg.follow_{knob}({expression}) < 2\n"
        files[f"tests/{file}.py"] = files.get(f"tests/{file}.py", "") + test
    return files


def write_dependency(path, value):
    """Its version stays the same, so only its content tells."""
    members = {
        "dep.py": f"VALUE = {value}\n",
        "dep-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1\n",
        "dep-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members["dep-1.dist-info/RECORD"] = "".join(
        f"{name},,\n" for name in [*members, "dep-1.dist-info/RECORD"]
    )
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in members.items():
            wheel.writestr(zipfile.ZipInfo(name), text)


def write_project(project, knobs, dependency):
    for file in project.root.glob("tests/cases/test_new*.py"):
        file.unlink()
    project.package(SETTINGS.format(dependency=dependency), project_files(knobs))


def start(project, knobs, *options):
    variables = {"KNOB": knobs["variable"], "GITHUB_RUN_ATTEMPT": knobs["run"]}
    return project.start("nox", "-s", *JOBS, "--", *options, **variables)


def outcome(project, job):
    result = project.result(job)
    assert result["status"] != "error", result["cause"]
    tests = {test["id"]: test["outcome"] for test in result["passed"] + result["remarkable"]}

    data = CoverageData(project.root / f".cardrun/jobs/{job}/.coverage.cardrun")
    data.read()
    lines = {file: sorted(data.lines(file)) for file in data.measured_files()}
    return result["status"], tests, lines


@pytest.mark.slow
def test_reuse_gives_the_verdict_and_the_coverage_of_a_fresh_run(tmp_path):
    choices = random.Random(SEED)
    knobs = dict.fromkeys([*COMMON_KNOBS, *LOCAL_KNOBS], 0)
    dependency = tmp_path / "dep-1-py3-none-any.whl"
    # They have stores of their own, so that the fresh runs' failures cannot help the others.
    reusing, fresh = Project(tmp_path / "reusing"), Project(tmp_path / "fresh")
    reused_files = 0

    for number in range(ROUNDS + 1):
        edited = choices.sample(LOCAL_KNOBS, 3) if number else []
        if number % 3 == 2:
            edited = [choices.choice(COMMON_KNOBS)]
        for knob in edited:
            knobs[knob] = (knobs[knob] + choices.choice([1, 2])) % 3

        write_dependency(dependency, knobs["dependency"])
        write_project(reusing, knobs, dependency)
        write_project(fresh, knobs, dependency)
        # The first round only fills the store.
        runs = [start(reusing, knobs), *([start(fresh, knobs, "--fresh")] if number else [])]
        printed = [run.communicate()[0] for run in runs]

        for job in JOBS if number else ():
            assert outcome(reusing, job) == outcome(fresh, job), (number, edited, printed[0])
            reused_files += len(reusing.result(job)["reused"])

    assert reused_files > 0
