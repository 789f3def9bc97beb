"""A shipped file is a link to the installed one, and must behave like a file all the same."""

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

DATA = "src/pkg/data.txt"


def test_a_write_is_undone_before_a_retry_and_is_offered_as_an_update(project):
    tests = f"""
        import pathlib, time
        DATA = pathlib.Path("{DATA}")
        def test_reads(): assert DATA.read_text() == "new"
        def test_writes(): time.sleep(0.1); DATA.write_text("new")
    """
    files = {"src/pkg/__init__.py": "", DATA: "old", "tests/test_a.py": tests}
    project.package('unit = ["tests"]\nretries = 1', files)

    project.nox("cpu_unit", code=FAILED)
    project.run("cardrun", "apply-updates", "cpu_unit")

    assert project.read(DATA) == "new"
    assert not (project.root / DATA).is_symlink()


def test_a_change_of_mode_alone_is_installed(project):
    test = (
        "import os, pkg\ndef test(): assert os.stat(pkg.__path__[0] + '/data.txt').st_mode & 0o100"
    )
    files = {"src/pkg/__init__.py": "", DATA: "", "tests/test_a.py": test}
    project.package('unit = ["tests"]', files)
    (project.root / DATA).chmod(0o755)
    project.nox("cpu_unit")

    (project.root / DATA).chmod(0o644)

    project.nox("cpu_unit", code=FAILED)
