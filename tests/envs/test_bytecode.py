import sys
from pathlib import Path

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

CASES = 'cases = ["tests"]\nsimulate = 1\n{}\n[backends.cuda]\ncards = [1]\n'
# Python tells an audit hook of each module that it compiles.
COMPILES_NOTHING = """
    import sys
    def test():
        compiled = []
        sys.addaudithook(lambda event, args: event == "compile" and compiled.append(args[1]))
        import {0}
        assert not [name for name in compiled if "{0}" in str(name)]
"""


def test_a_new_environment_is_compiled_before_the_cards_are_held(project):
    project.package(CASES.format(""), {"tests/test_a.py": COMPILES_NOTHING.format("pkg")})
    project.nox("cuda_1card", "--fresh")

    project.write({"src/pkg/__init__.py": "edited = 1\n"}).nox("cuda_1card")

    assert project.result("cuda_1card")["tests"]["passed"] == 1


def test_an_inherited_module_is_compiled_once_and_again_after_an_edit(project, tmp_path):
    project.run("python", "-m", "venv", "--without-pip", tmp_path / "vendor")
    (packages,) = Path(tmp_path).glob(f"vendor/lib/python3.{sys.version_info[1]}/site-packages")
    (packages / "vendored.py").write_text("value = 1\n")
    settings = f'python = "{tmp_path}/vendor/bin/python"\nsystem-site-packages = true'
    check = "import vendored\ndef test(): assert vendored.value == {}\n"
    project.package(CASES.format(settings), {"tests/test_a.py": check.format(1)}).nox("cuda_1card")

    project.write({"tests/test_a.py": COMPILES_NOTHING.format("vendored")}).nox("cuda_1card")
    (packages / "vendored.py").write_text("value = 22\n")
    project.write({"tests/test_a.py": check.format(22)}).nox("cuda_1card")

    assert not (packages / "__pycache__").exists()


def test_a_warning_of_the_compiler_is_not_hidden(project):
    files = {
        "src/pkg/lazy.py": 'P = "\\d+"\n',
        "tests/test_a.py": "def test(): import pkg.lazy\n",
    }
    project.package(CASES.format('pytest-args = ["-Werror"]'), files)

    assert "invalid escape" in project.nox("cuda_1card", code=FAILED).text
