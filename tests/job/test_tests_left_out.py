"""A test that no job would run fails the run, unless `exclude` names it."""

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

PASSES = "def test(): pass"
FAILS = "def test(): assert False"
SETTINGS = """
    cases = ["tests/cases"]
    simulate = 8
    backends.cuda.cards = [1]
    backends.xpu.cards = [1, 2]
"""
EXCLUSIONS = """
    [exclude]
    "tests/cases/test_wide.py::test_on_four" = "no such host yet"
    "tests/cases/test_marked.py::test_misspelt" = "later"
    "third_party/kernels" = "optional"
    "tests/cases/shared" = "runs in its own repository"
    "model.bin" = "only for the docs"
"""
FILES = {
    "tests/cases/test_fine.py": PASSES,
    "tests/cases/test_wide.py": """
        import pytest
        @pytest.mark.cards(2)
        def test_on_two(): pass
        @pytest.mark.cards(4)
        def test_on_four(): pass
    """,
    "tests/cases/test_marked.py": """
        import pytest
        @pytest.mark.backends("cdua")
        def test_misspelt(): pass
        @pytest.mark.backends("ascend")
        def test_of_a_known_vendor(): pass
    """,
    "model.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n",
}


@pytest.fixture(scope="module")
def engine(new_project):
    project = new_project().package(SETTINGS, FILES)
    (project.root / "tests/cases/shared").symlink_to("../../../common")
    commit = project.commit()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{commit},third_party/kernels")
    (project.root / "third_party/kernels/__pycache__").mkdir(parents=True)

    project.nox("cuda_1card", code=FAILED)
    project.tests = {test["id"]: test for test in project.result("cuda_1card")["remarkable"]}
    return project


@pytest.mark.parametrize(
    ("test_id", "reason", "remedy"),
    [
        ("tests/cases/test_wide.py::test_on_four", "no_job_fits", "Add the count"),
        ("tests/cases/test_marked.py::test_misspelt", "no_job_fits", "Did you mean 'cuda'"),
        ("tests/cases/shared", "no_job_fits", "Set 'project'"),
        ("third_party/kernels", "not_fetched", "git submodule update"),
        ("model.bin", "not_fetched", "git lfs pull"),
    ],
)
def test_what_runs_nowhere_fails_with_its_remedy(engine, test_id, reason, remedy):
    test = engine.tests[test_id]

    assert (test["outcome"], test["reason"]) == ("failed", reason)
    assert remedy in test["message"]


@pytest.mark.parametrize(
    "test_id", ["test_wide.py::test_on_two", "test_marked.py::test_of_a_known_vendor"]
)
def test_another_backends_test_is_skipped(engine, test_id):
    assert engine.tests[f"tests/cases/{test_id}"]["outcome"] == "skipped"


def test_exclusions_make_the_job_pass(engine):
    ran = engine.write({"cardrun.toml": SETTINGS + EXCLUSIONS}).nox("cuda_1card")

    assert "matches no test" not in ran.text


def test_the_folder_of_a_backend_that_is_not_set_up_fails(project):
    files = {"tests/test_fine.py": PASSES, "tests/rocm_ci/test_a.py": PASSES}
    project.package('unit = ["tests"]\ncases = ["tests/{backend}_ci"]', files)

    assert "Set that backend up" in project.nox("cpu_unit", code=FAILED).text


@pytest.mark.parametrize(
    "setting",
    [
        'pytest-args = ["-c", "ci/pytest.ini"]',
        "env.PYTEST_ADDOPTS = \"-o 'python_files=test_*.py check_*.py'\"",
    ],
)
def test_pytests_options_decide_what_is_a_case(project, setting):
    files = {
        "ci/pytest.ini": "[pytest]\npython_files = test_*.py check_*.py",
        "tests/test_fine.py": PASSES,
        "tests/check_engine.py": FAILS,
    }

    project.package(f'cases = ["tests"]\n{setting}', files).nox("cpu_1card", code=FAILED)

    (test,) = project.result("cpu_1card")["remarkable"]
    assert test["id"] == "tests/check_engine.py::test"


def test_a_plugin_finds_its_tests_among_the_cases(project):
    files = {
        "pytest.ini": "[pytest]\naddopts = --doctest-glob=*.rst",
        "tests/test_fine.py": PASSES,
        "tests/guide.rst": ">>> 6 * 7\n43\n",
    }

    project.package('cases = ["tests"]', files).nox("cpu_1card", code=FAILED)

    (test,) = project.result("cpu_1card")["remarkable"]
    assert test["id"] == "tests/guide.rst::guide.rst"


def test_a_conftest_among_cases_without_cards_needs_no_card(project):
    test = "import pytest\n@pytest.mark.cards(0)\ndef test(): pass"
    files = {"tests/conftest.py": "", "tests/test_a.py": test}

    project.package('cases = ["tests"]\nbackends.cuda = {}', files).nox("cuda_1card")

    assert project.result("cuda_1card")["cards"] == []
