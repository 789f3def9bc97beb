"""`cardrun matrix`, on a host without cards."""

import json

import pytest

pytestmark = pytest.mark.slow

SETTINGS = """
    cases = ["tests"]
    backends.cuda.cards = [2]
    backends.rocm.cards = [8]
"""
SKIPPED_ON_ROCM = """
    import pytest
    @pytest.mark.skip_backend('rocm', reason='needs <Flash>')
    def test(): pass
"""
MISSPELT = """
    import pytest
    @pytest.mark.backends('cdua')
    def test(): pass
"""


@pytest.fixture(scope="module")
def marked(new_project):
    files = {"tests/test_a.py": SKIPPED_ON_ROCM, "tests/test_b.py": MISSPELT}
    return new_project().package(SETTINGS, files)


@pytest.fixture(scope="module")
def matrix(marked):
    return json.loads(marked.run("cardrun", "matrix", "--format=json").text)


def test_a_file_has_a_job_or_a_reason_on_each_backend(matrix):
    (on_cuda,) = matrix["files"]["tests/test_a.py"]["cuda"]
    (on_rocm,) = matrix["files"]["tests/test_a.py"]["rocm"]

    assert on_cuda["job"] == "cuda_2cards"
    assert on_rocm["reason"] == "needs <Flash>"


def test_a_test_with_a_misspelt_backend_runs_nowhere_and_gets_a_suggestion(matrix):
    assert matrix["nowhere"] == ["tests/test_b.py::test"]
    assert "Did you mean 'cuda'" in matrix["notes"][0]


def test_markdown_escapes_a_reason(marked):
    ran = marked.run("cardrun", "matrix", "--format=markdown")

    assert "- tests/test_a.py: needs &lt;Flash&gt;" in ran.text


def test_the_default_format_is_a_table(marked):
    assert "tests/test_a.py  cuda_2cards   skipped" in marked.run("cardrun", "matrix").text
