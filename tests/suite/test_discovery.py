import pytest

from cardrun.base.errors import UsageError
from cardrun.suite.discover.discovery import is_test_code, read_pytest_settings


@pytest.mark.parametrize(
    "files",
    [
        {"pytest.ini": "[pytest]\npython_files = check_*.py"},
        {"pyproject.toml": "[tool.pytest.ini_options]\npython_files = 'check_*.py'"},
        {"pyproject.toml": "[tool.pytest]\npython_files = ['check_*.py']"},
        {
            "pyproject.toml": "",
            "tox.ini": "[tox]",
            "setup.cfg": "[tool:pytest]\npython_files = check_*.py",
        },
        {"pytest.ini": "", "t/pytest.toml": "[pytest]\npython_files = ['check_*.py']"},
    ],
)
def test_the_projects_settings_decide_what_is_a_test_file(project, files):
    settings = read_pytest_settings(project.write(files).root, ["t"])
    names = ["t/check_a.py", "t/test_a.py", "t/build/check_a.py", "other/check_a.py"]
    assert [name for name in names if settings.collects("t", name)] == ["t/check_a.py"]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("pkg/tests/helper.py", b"", True),
        ("testing/helper.py", b"", True),
        ("pkg/conftest.py", b"", True),
        ("pkg/test_ops.py", b"def test_add(): ...", True),
        ("pkg/test_utils.py", b"def make(): ...", False),
        ("pkg/testing/helper.py", b"", False),
    ],
)
def test_test_code_is_told_from_the_product(file, content, expected):
    assert is_test_code(file, lambda _: content) == expected


def test_an_unclosed_quote_in_pytests_settings_is_named(project):
    project.write({"pytest.ini": "[pytest]\nnorecursedirs = don't\n"})

    with pytest.raises(UsageError, match=r"norecursedirs in pytest\.ini"):
        read_pytest_settings(project.root, [])
