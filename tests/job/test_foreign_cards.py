"""A job's processes stay off the simulated cards that they do not hold."""

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

SETTINGS = """
    cases = ["tests"]
    case-cards = 2
    simulate = 4
    backends.cuda.cards = [2]
"""
SUPPORT = """
    import ctypes, os, subprocess, sys
    NAME = "CUDA_VISIBLE_DEVICES"
    SHOW = f"import os; print(os.environ['{NAME}'])"

    def shown(*command, **options):
        return subprocess.check_output(command, text=True, **options).strip()

    def seen_by_a_runtime():
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        return getenv(NAME.encode()).decode()
"""
ALLOWED = """
    from support import *

    def test_a_part_of_its_own_cards():
        assert shown(sys.executable, "-c", SHOW, env=os.environ | {NAME: "1"}) == "1"

    def test_a_card_that_the_host_lacks():
        assert shown(sys.executable, "-c", SHOW, env=os.environ | {NAME: "9"}) == "9"

    def test_a_missing_variable_is_put_back():
        assert shown("/bin/sh", "-c", f"echo ${NAME}", env={}) == "0,1"
        assert shown("env", "-i", sys.executable, "-c", SHOW) == "0,1"

    def test_a_mock_of_the_variable_does_not_reach_the_runtime(monkeypatch):
        monkeypatch.setenv(NAME, "3")
        assert (os.environ[NAME], seen_by_a_runtime()) == ("3", "0,1")
        assert shown("/bin/sh", "-c", f"echo ${NAME}") == "0,1"
        monkeypatch.delenv(NAME)
        assert seen_by_a_runtime() == "0,1"
"""
REFUSED = {
    "popen": "subprocess.call(['true'], env=os.environ | {NAME: '1,2'})",
    "inherited": "os.environ[NAME] = '2'; subprocess.call([sys.executable, '-c', ''])",
    "shell": "os.system(f'cd .; A=1 {NAME}=3 true')",
    "script": "os.system(f'CARD=3; {NAME}=$CARD python -c pass')",
    "env": "subprocess.call(['env', f'{NAME}=3', 'true'])",
    "caught": "with __import__('contextlib').suppress(Exception): shown('true', env={NAME: 'all'})",
}


@pytest.fixture(scope="module")
def job(new_project):
    files = {"tests/support.py": SUPPORT, "tests/test_allowed.py": ALLOWED}
    for name, statement in REFUSED.items():
        files[f"tests/test_{name}.py"] = f"from support import *\ndef test():\n    {statement}"
    project = new_project().package(SETTINGS, files)
    project.nox("cuda_2cards", code=FAILED)
    return project.result("cuda_2cards")


def test_what_keeps_to_the_held_cards_passes(job):
    assert len([test for test in job["passed"] if "test_allowed" in test["id"]]) == 4


@pytest.mark.parametrize("name", REFUSED)
def test_a_start_on_another_card_fails_even_if_the_test_ignores_that(job, name):
    (failure,) = [test for test in job["remarkable"] if f"test_{name}.py" in test["id"]]

    assert failure["outcome"] == "failed"
    assert "holds only 2 cards (0,1). That is refused" in failure["message"]
