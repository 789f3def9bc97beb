"""The run passes only if each expected job's last whole attempt has passed.

tests/integration/test_random_attempts.py searches longer sequences.
"""

import tarfile

import pytest
from coverage import Coverage

from attempts import Attempts
from cardrun.store.download import local_path
from throwaway import FAILED, UNAVAILABLE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def attempts(new_project):
    return Attempts(new_project())


@pytest.mark.parametrize(
    ("kinds", "state", "run"),
    [
        (["failed", "partial"], "failed", "failed"),
        (["passed", "partial and failed"], "passed", "passed"),
        (["partial"], "partial", "error"),
        (["passed", "killed"], "error", "error"),
    ],
)
def test_what_a_sequence_of_attempts_proves(attempts, kinds, state, run):
    attempts.start_run()
    attempts.make("cpu_1card", "passed")
    for kind in kinds:
        attempts.make("cpu_unit", kind)

    summary = attempts.report()

    assert state in summary["job_counts"]
    assert summary["run"] == run


@pytest.fixture(scope="module")
def engine(new_project):
    """Its cpu jobs have run, and each has covered one function."""
    settings = """
        unit = ["tests/unit"]
        cases = ["tests/cases"]
        simulate = 1
        backends.cpu.bench = ["tests/bench"]
        backends.xpu = {}
    """
    files = {
        "src/pkg/__init__.py": "def first():\n    return 1\ndef second():\n    return 2\n",
        "tests/unit/test_a.py": "import pkg\ndef test(): pkg.first()",
        "tests/cases/test_b.py": "import pkg\ndef test(): pkg.second()",
        "tests/bench/test_c.py": "def test(benchmark): pass",
    }
    project = new_project().package(settings, files)
    project.urls = [project.nox(job).value("coverage_url") for job in ("cpu_unit", "cpu_1card")]
    return project


def absent_jobs(project):
    return [item["name"] for item in project.summary["inputs"] if item["status"] == "absent"]


def test_a_url_without_its_peer_is_incomplete(engine):
    engine.report("--url", engine.urls[0], "--formats=none")

    assert (engine.summary["run"], absent_jobs(engine)) == ("error", ["cpu_1card"])


def test_a_named_backend_misses_a_benchmark_job_that_left_nothing(engine):
    engine.report("--backend=cpu", "--formats=none")

    assert (engine.summary["run"], absent_jobs(engine)) == ("error", ["cpu_bench"])


def test_a_tag_expects_only_its_own_jobs(engine):
    engine.nox("cpu_unit", CARDRUN_RUN="other")

    engine.run("nox", "-t", "xpu", CARDRUN_RUN="other")

    assert absent_jobs(engine) == []


def test_bundles_that_are_unpacked_into_one_folder_all_count(engine, tmp_path):
    for url in engine.urls:
        with tarfile.open(local_path(url)) as bundle:
            bundle.extractall(tmp_path, filter="data")

    coverage = Coverage(data_file=tmp_path / ".coverage", config_file=False)
    coverage.set_option("run:relative_files", True)
    coverage.combine([str(tmp_path)])

    data = coverage.get_data()
    assert sorted(data.lines("src/pkg/__init__.py")) == [1, 2, 3, 4]
    data.close()


def test_a_job_without_cards_has_no_card_hours(engine):
    engine.report("--url", engine.urls[0], "--url", engine.urls[1], "--formats=none")

    assert engine.summary["jobs"]["cpu_unit"]["card_hours"] == 0


def test_pytest_covs_gate_is_the_reports(project):
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=pkg --cov-branch --cov-fail-under=90",
        "src/pkg/__init__.py": "if True is not len('') :\n    A = 1\n",
        "tests/test_a.py": "def test(): import pkg",
    }
    project.package('unit = ["tests"]\ndependencies = ["pytest-cov"]', files).nox("cpu_unit")

    ran = project.report("--formats=none", code=FAILED)

    assert "75% is below" in ran.text.replace("75.0", "75")


def test_a_report_that_lacks_a_plugin_with_a_gate_cannot_judge(project):
    files = {
        ".coveragerc": "[run]\nplugins = covdefaults",
        "src/pkg/__init__.py": "def unused():\n    return 1\n",
        "tests/test_a.py": "def test(): import pkg",
    }
    project.package('unit = ["tests"]\ndependencies = ["covdefaults"]', files).nox("cpu_unit")

    ran = project.report("--formats=none", code=UNAVAILABLE)

    assert "covdefaults is not applied: install it beside cardrun" in ran.text
