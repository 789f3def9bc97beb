"""Suites on which cardrun could differ from plain pytest, in either direction."""

import shutil
import subprocess
from pathlib import Path

import pytest

from throwaway import FAILED, UNAVAILABLE, USAGE

pytestmark = pytest.mark.slow

PLUGINS = 'dependencies = ["pytest-dependency", "pytest-cov", "syrupy"]\n'
UNIT = 'unit = ["tests"]\n'
CASES = 'cases = ["tests"]\nbackends.cpu.cards = [2]\n'
PASSES = "def test_ok(): pass"


@pytest.fixture(scope="module")
def shared_project(new_project):
    return new_project()


@pytest.fixture
def suite(shared_project):
    """Replaces the settings and the tests of one project, to save its environments."""

    def write(settings, files):
        shutil.rmtree(shared_project.root / "tests", ignore_errors=True)
        defaults = {"pytest.ini": "", "src/pkg/__init__.py": ""}
        return shared_project.package(PLUGINS + settings, defaults | files)

    return write


def counts(project, job="cpu_unit"):
    return {outcome: number for outcome, number in project.result(job)["tests"].items() if number}


def test_a_test_whose_id_changes_is_retried_once_and_has_one_result(suite):
    tests = """
        import uuid, pytest
        @pytest.mark.parametrize("request_id", [uuid.uuid4().hex])
        def test_a(request_id): assert 0
    """
    project = suite(UNIT + "retries = 1", {"tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    (test,) = project.result("cpu_unit")["remarkable"]
    assert len(test["attempts"]) == 2


def test_a_test_that_was_skipped_for_a_flaky_one_comes_back(suite, tmp_path):
    tests = f"""
        import pathlib, pytest
        @pytest.mark.dependency()
        def test_starts():
            flag = pathlib.Path("{tmp_path}/flag")
            is_second_try = flag.exists()
            flag.touch()
            assert is_second_try
        @pytest.mark.dependency(depends=["test_starts"])
        def test_answers(): assert 0
    """
    project = suite(UNIT + "retries = 1", {"tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"flaky": 1, "failed": 1}


def test_a_retry_does_not_hide_a_teardown_that_always_fails(suite):
    tests = """
        import pytest
        leaks = []
        @pytest.fixture(scope="session", autouse=True)
        def no_leak():
            yield
            assert not leaks
        def test_leaks(): leaks.append(1)
        def test_innocent(): pass
    """
    project = suite(UNIT + "retries = 1", {"tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"passed": 1, "failed": 1}


def test_a_retry_does_not_hide_a_hook_that_fails_every_whole_session(suite, tmp_path):
    conftest = """
        import os
        def pytest_sessionfinish(session):
            if "LEAK" in os.environ:
                session.exitstatus = 1
    """
    tests = f"""
        import os
        def test_flaky():
            is_second_try = os.path.exists("{tmp_path}/flag")
            open("{tmp_path}/flag", "w").close()
            assert is_second_try
        def test_leaks(): os.environ["LEAK"] = "1"
    """
    project = suite(UNIT + "retries = 1", {"tests/conftest.py": conftest, "tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"flaky": 1, "passed": 1, "failed": 1}


def test_two_tests_with_one_id_each_have_a_result(suite):
    conftest = "def pytest_itemcollected(item): item._nodeid = 'tests/test_a.py::same'"
    tests = "def test_a(): assert 0\ndef test_b(): pass"
    project = suite(UNIT, {"tests/conftest.py": conftest, "tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"passed": 1, "failed": 1}


SKIPPED_HERE = "import pytest\n@pytest.mark.backends('cuda')\ndef test_a(): pass\n"


@pytest.mark.parametrize(
    "hidden",
    [
        "from base import OpCase\nclass Gemm(OpCase):\n    def test_b(self): assert 0",
        "for name in ['test_b']:\n    globals()[name] = lambda: 1 / 0",
        "import unittest\nclass Smoke(unittest.TestCase):\n    def runTest(self): assert 0",
        "if 1:\n def test_b(): 1 / 0\nelse:\n @pytest.mark.backends('xpu')\n def test_b(): pass",
    ],
)
def test_a_file_whose_known_tests_are_skipped_still_runs_its_others(suite, hidden):
    base = "import unittest\nclass OpCase(unittest.TestCase): pass"
    project = suite(UNIT, {"tests/base.py": base, "tests/test_a.py": SKIPPED_HERE + hidden})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"skipped": 1, "failed": 1}


def test_a_marker_that_the_file_takes_back_skips_nothing(suite):
    tests = """
        import pytest
        pytestmark = pytest.mark.backends("cuda")
        if True:
            pytestmark = []
        def test_a(): assert 0
    """
    project = suite(UNIT, {"tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    assert counts(project) == {"failed": 1}


def test_a_file_that_is_only_searched_may_need_another_backends_library(suite):
    tests = SKIPPED_HERE + "import cuda_only\ncuda_only.init()"
    project = suite(UNIT, {"tests/test_ok.py": PASSES, "tests/test_a.py": tests})

    ran = project.nox("cpu_unit")

    assert "warning: tests/test_a.py cannot be imported (ModuleNotFoundError" in ran.text


LEFT_OUT = ["tests/edge_cases/test_e.py", "tests/build/test_b.py", "tests/test_empty.py"]
BACKEND_FOLDERS = UNIT + 'cases = ["tests/{backend}_cases"]\nbackends.cpu.cards = [1]\n'


def test_files_that_run_nowhere_are_named(suite):
    files = dict.fromkeys([*LEFT_OUT, "tests/test_ok.py", "tests/cuda_cases/test_c.py"], PASSES)
    settings = BACKEND_FOLDERS + "backends.cuda.cards = [1]"
    project = suite(settings, files | {"tests/test_empty.py": "def helper(): pass"})

    project.nox("cpu_unit", code=FAILED)

    result = project.result("cpu_unit")
    failed = [test["id"] for test in result["remarkable"] if test["reason"] == "no_job_fits"]
    assert failed == ["tests/edge_cases/test_e.py"]
    assert [file for file in files if file in " ".join(result["notes"] + failed)] == LEFT_OUT
    assert "tests/edge_cases/test_e.py" in project.run("cardrun", "matrix").text


def test_an_exclusion_says_why_a_file_runs_nowhere(suite):
    settings = BACKEND_FOLDERS + 'exclude = { "tests/build" = "run by hand" }'
    project = suite(settings, {"tests/test_ok.py": PASSES, "tests/build/test_b.py": PASSES})

    project.nox("cpu_unit")

    assert project.result("cpu_unit")["notes"] == []


def test_a_test_file_that_git_ignores_is_named(project):
    files = {".gitignore": "test_gen*", "tests/test_ok.py": PASSES, "tests/test_gen.py": PASSES}
    project.package(UNIT, files).commit()

    assert "No job runs tests/test_gen.py, which git ignores" in project.nox("cpu_unit").text


def test_a_wildcard_in_a_path_is_explained(suite):
    settings = 'cases = ["tests/*/test_*.py"]\nbackends.cpu.cards = [2]'
    project = suite(settings, {"tests/a/test_ok.py": PASSES})

    assert "take no wildcards" in project.nox("cpu_2cards", code=USAGE).text
    assert "take no wildcards" in project.run("cardrun", "matrix").text


def test_a_cards_marker_that_a_hook_adds_fails_a_test_with_too_few(suite):
    conftest = """
        import pytest
        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.cards(8))
    """
    project = suite(CASES, {"tests/conftest.py": conftest, "tests/test_ok.py": PASSES})

    assert "given 2 cards, and cards(8)" in project.nox("cpu_2cards", code=FAILED).text


def test_a_mistyped_id_beside_a_good_one_is_an_error(suite):
    project = suite(UNIT, {"tests/test_a.py": PASSES, "tests/test_b.py": PASSES})

    ran = project.nox("cpu_unit", "tests/test_a.py", "tests/test_b.py::test_typo", code=USAGE)

    assert "There is no test tests/test_b.py::test_typo" in ran.text
    assert counts(project) == {"passed": 1}


def test_a_test_that_is_only_set_up_has_not_passed(suite):
    project = suite(UNIT, {"tests/test_ok.py": PASSES})

    project.nox("cpu_unit", "--setup-plan")

    assert counts(project) == {"skipped": 1}


def test_a_run_with_other_paths_is_partial_and_replaces_nothing(suite):
    project = suite(UNIT, {"tests/test_ok.py": PASSES, "tests/test_a.py": "def test_a(): 1 / 0"})
    whole = Path(project.nox("cpu_unit", code=FAILED).value("coverage_url").removeprefix("file://"))
    before = whole.read_bytes()

    project.nox("cpu_unit", '--set=unit=["tests/test_ok.py"]')

    assert project.result("cpu_unit")["partial"] is True
    assert whole.read_bytes() == before


def test_an_unused_option_is_named(suite):
    ran = suite(UNIT, {"tests/test_ok.py": PASSES}).nox("cpu_unit", "--diff-fail-under=80")

    assert "warning: --diff-fail-under is not used by cpu_unit" in ran.text


def test_an_option_of_another_selected_session_is_not_named(suite):
    project = suite(UNIT, {"tests/test_ok.py": PASSES})

    ran = project.run("nox", "-s", "cpu_build", "cpu_unit", "--", "-k", "ok")

    assert "is not used" not in ran.text


def test_a_conftest_may_end_the_process_when_the_session_is_over(suite):
    conftest = "import os\ndef pytest_sessionfinish(exitstatus): os._exit(int(exitstatus))"
    project = suite(UNIT, {"tests/unit/conftest.py": conftest, "tests/unit/test_ok.py": PASSES})

    project.nox("cpu_unit")

    assert counts(project) == {"passed": 1}


def test_a_lazy_module_is_left_unloaded(suite):
    package = """
        import importlib.util, sys
        spec = importlib.util.find_spec("pkg.vendor")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    """
    files = {"src/pkg/__init__.py": package, "src/pkg/vendor.py": "import absent"}
    project = suite(UNIT, files | {"tests/test_ok.py": f"import pkg\n{PASSES}"})

    project.nox("cpu_unit")

    assert counts(project) == {"passed": 1}


def test_syrupy_does_not_take_another_processs_snapshots_for_unused(suite):
    tests = """
        import pytest
        @pytest.mark.cards(1)
        def test_narrow(snapshot): assert 1 == snapshot
        @pytest.mark.cards(2)
        def test_wide(snapshot): assert 2 == snapshot
    """
    snapshots = "# serializer version: 1\n# name: test_narrow\n  1\n# ---\n"
    snapshots += "# name: test_wide\n  2\n# ---\n"
    files = {}
    for name in ("test_a", "test_b"):
        files |= {f"tests/{name}.py": tests, f"tests/__snapshots__/{name}.ambr": snapshots}
    project = suite(CASES, files)

    project.nox("cpu_2cards")

    assert counts(project, "cpu_2cards") == {"passed": 4}


def test_each_process_has_its_own_part_of_basetemp(suite, tmp_path):
    tests = "def test_a(tmp_path): (tmp_path / 'kept').touch()"
    ini = f"[pytest]\naddopts = --basetemp={tmp_path}/base"
    project = suite(CASES, {"tests/test_a.py": tests, "tests/test_b.py": tests, "pytest.ini": ini})

    project.nox("cpu_2cards")

    assert len(list(tmp_path.glob("base/*/test_a0/kept"))) == 2


@pytest.mark.parametrize(("words", "most_printed"), [([], 10_000), (["-s"], 12_500_000)])
def test_a_huge_log_is_printed_and_bundled_in_part(suite, words, most_printed):
    tests = """
        import os
        def test_a(capfd):
            with capfd.disabled():
                os.write(1, os.urandom(30_000_000))
            assert 1 == 2
    """
    project = suite(UNIT, {"tests/test_a.py": tests})

    ran = project.nox("cpu_unit", *words, code=FAILED)

    assert len(ran.text) < most_printed
    assert ("The output is cut here" if words else "logs/001-unit-tests.log -----") in ran.text
    assert ">       assert 1 == 2" in ran.text
    assert (project.root / ".cardrun/jobs/cpu_unit/bundle.tar.gz").stat().st_size < 1_100_000


def test_an_unexpected_exception_keeps_the_results_and_is_not_excused(suite):
    noxfile = """
        import cardrun.job.run, cardrun.sessions
        cardrun.job.run.whole_run_warnings = lambda *_: 1 / 0
        cardrun.sessions.register()
    """
    files = {"tests/test_ok.py": PASSES, "noxfile.py": noxfile}
    project = suite(UNIT + "allow-failure = true", files)

    ran = project.nox("cpu_unit", code=UNAVAILABLE)

    assert "unexpected ZeroDivisionError" in ran.text
    assert counts(project) == {"passed": 1}
    assert "coverage_url=" in ran.text


def test_a_full_disk_is_an_error_that_keeps_the_results(project, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount += [
        f'mount -t tmpfs -o size=120m none {disk} && "$@"; cp -r {disk}/jobs {tmp_path}',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "mkdir", disk / "jobs"]).returncode:
        pytest.skip("needs a mount namespace")

    tests = f"""
        def test_ok(): pass
        def test_fills():
            with open("{disk}/fill", "wb", buffering=0) as file:
                try:
                    while True: file.write(bytes(65536))
                except OSError: file.truncate(file.tell() - 65536)
    """
    project.package(UNIT + "allow-failure = true", {"tests/test_a.py": tests})
    project.prefix = mount

    ran = project.run("nox", "-s", "cpu_unit", CARDRUN_STATE_DIR=disk)

    assert f"No space is left on the disk of {disk}" in ran.text
    assert "cpu_unit error: 2 passed" in ran.text
    assert '"passed": 2' in (tmp_path / "jobs/cpu_unit/result.json").read_text()


def test_a_file_of_skipped_tests_is_searched_and_keeps_its_reasons_if_it_cannot_be_imported(
    project,
):
    skipped = "@pytest.mark.skip_backend('cpu', reason='no kernel')\ndef test_known(): pass\n"
    files = {
        "tests/test_a.py": f"import pytest\n{skipped}pytest.fixture and exec('def test_made(): 0')",
        "tests/test_b.py": f"import pytest, vendors_library\n{skipped}",
    }
    project.package('cases = ["tests"]\nbackends.cpu.cards = [1]', files).nox("cpu_1card")

    result = project.result("cpu_1card")
    assert [test["id"] for test in result["passed"]] == ["tests/test_a.py::test_made"]
    assert [test["message"] for test in result["remarkable"]] == ["no kernel", "no kernel"]


@pytest.mark.parametrize("start", ["@", "pytestmark = "])
def test_a_conftest_may_need_the_backend_that_all_tests_of_its_folder_are_for(project, start):
    files = {
        "tests/test_a.py": "def test_a(): pass",
        "tests/rocm/conftest.py": "import vendors_library",
        "tests/rocm/test_b.py": f"import pytest\n{start}pytest.mark.backends('rocm')\ndef test_b(): 0",
    }
    project.package('cases = ["tests"]\nbackends.cpu.cards = [1]', files).nox("cpu_1card")

    assert project.result("cpu_1card")["tests"] == {
        "passed": 1,
        "failed": 0,
        "skipped": 1,
        "flaky": 0,
    }
