"""Quarantined tests run and are shown, and excuse no other failure."""

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

SETTINGS = """
    unit = ["tests"]
    fail-fast = true
    commands.broken = "exit 3"
    [quarantine]
    "tests/test_a.py::test_bad*" = "unstable"
    "tests/test_import.py" = "needs a driver"
    "tests/test_a.py::test_gone" = "renamed"
    broken = "old"
"""
TESTS = """
    import os, unittest, pytest

    @pytest.fixture
    def leaky():
        yield
        raise OSError("leak")

    def test_bad_assert(): assert 6 * 7 == 43
    def test_bad_teardown(leaky): pass
    def test_bad_crash(): os._exit(9)
    def test_bad_but_passes(): pass
    @pytest.mark.xfail(strict=True)
    def test_bad_strict(): pass
    def test_bad_subtest(subtests):
        with subtests.test():
            assert "sub" == "test"
    def test_good(): pass
"""


@pytest.fixture(scope="module")
def excused(new_project):
    files = {"tests/test_a.py": TESTS, "tests/test_import.py": "import no_driver\ndef test(): pass"}
    project = new_project().package(SETTINGS, files)
    project.text = project.nox("cpu_unit").text
    result = project.result("cpu_unit")
    project.tests = {
        test["id"].rpartition("::")[2]: test for test in result["passed"] + result["remarkable"]
    }
    return project


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test_bad_assert", "== 43"),
        ("test_bad_teardown", "leak"),
        ("test_bad_crash", "code 9"),
        ("test_bad_strict", "XPASS"),
        ("test_bad_subtest", "'sub' == 'test'"),
        ("tests/test_import.py", "no_driver"),
        ("broken", "code 3"),
    ],
)
def test_a_failure_of_any_kind_is_excused_and_keeps_its_cause(excused, name, text):
    test = excused.tests[name]

    assert (test["outcome"], test["reason"]) == ("skipped", "quarantined")
    assert test["attempts"][0]["outcome"] == "failed"
    assert text in test["message"]


def test_later_tests_run_although_the_job_stops_at_its_first_failure(excused):
    assert excused.tests["test_good"]["outcome"] == "passed"
    assert excused.tests["test_good"]["quarantine"] == ""


def test_a_quarantined_test_that_passes_says_so(excused):
    test = excused.tests["test_bad_but_passes"]
    assert (test["outcome"], test["quarantine"]) == ("passed", "unstable")


def test_the_log_shows_the_failures(excused):
    assert "tests/test_a.py::test_bad_assert failed in quarantine (unstable)" in excused.text
    assert "7 of the skipped ran, and failed in quarantine" in excused.text


def test_junit_has_no_failure(excused):
    assert excused.junit("cpu_unit")["test_bad_assert"][0] == "skipped"


def test_a_key_that_matches_nothing_is_named(excused):
    assert "'tests/test_a.py::test_gone' in 'quarantine' matches no test" in excused.text
    assert "'broken' in" not in excused.text


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_sessionfinish(session): session.exitstatus = 1",
        """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def memory_check():
            yield
            raise MemoryError
        """,
        """
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def process_group():
            yield
            os._exit(9)
        """,
        """
        def pytest_runtest_call(item):
            if item.name == "test_first":
                item.session.addfinalizer(lambda: 1 / 0)
        """,
    ],
    ids=["a hook", "a shared fixture's teardown", "a crash in it", "the session's finalizer"],
)
def test_it_does_not_hide_a_failure_of_the_whole_session(project, conftest):
    settings = 'unit = ["tests"]\nquarantine."tests/test_a.py::test_last" = "unstable"'
    tests = "def test_first(): pass\ndef test_last(): assert 0"
    project.package(settings, {"tests/test_a.py": tests, "tests/conftest.py": conftest})

    project.nox("cpu_unit", code=FAILED)

    assert project.result("cpu_unit")["reason"] == "tests_failed"


@pytest.mark.parametrize(("when", "code"), [("setup", 0), ("teardown", FAILED)])
def test_a_shared_fixtures_next_parameter_excuses_only_its_own_setup(project, when, code):
    tests = f"""
        import pytest

        @pytest.fixture(scope="module", params=["teardown", "setup"])
        def engine(request):
            assert not request.param == "setup" == "{when}"
            yield
            assert not request.param == "teardown" == "{when}"

        def test_bad(engine): pass
    """
    settings = 'unit = ["tests"]\nquarantine."tests/test_a.py::test_bad" = "unstable"'

    project.package(settings, {"tests/test_a.py": tests}).nox("cpu_unit", code=code)

    (test,) = project.result("cpu_unit")["remarkable"]
    assert test["id"].endswith("test_bad[setup]")


def test_the_crash_of_a_worker_of_xdist_is_excused(project):
    settings = """
        unit = ["tests"]
        dependencies = ["pytest-xdist"]
        pytest-args = ["-n", "1"]
        quarantine."tests/test_a.py::test_bad" = "unstable"
    """
    tests = "import os\ndef test_bad(): os._exit(9)\ndef test_good(): pass"

    project.package(settings, {"tests/test_a.py": tests}).nox("cpu_unit")

    (test,) = project.result("cpu_unit")["remarkable"]
    assert (test["reason"], "crashed" in test["message"]) == ("quarantined", True)


def test_an_excused_crash_does_not_take_away_the_teardown_that_judges_another_test(project):
    tests = """
        import os, pytest
        @pytest.fixture(scope="session")
        def held():
            blocks = []
            yield blocks
            assert not blocks

        def test_leaks(held): held.append(1)
        def test_bad(): os._exit(9)
    """
    settings = 'unit = ["tests"]\nquarantine."tests/test_a.py::test_bad" = "unstable"'

    project.package(settings, {"tests/test_a.py": tests}).nox("cpu_unit", code=FAILED)

    assert "assert not [1]" in project.junit("cpu_unit")["test_leaks"][1]
