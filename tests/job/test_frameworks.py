"""Cases must use their cards. The cards and the framework here are mocks."""

import json

import pytest

from throwaway import UNAVAILABLE, mock_program

pytestmark = pytest.mark.slow

SETTINGS = """
    cases = ["tests"]
    env.PYTHONPATH = "frameworks"
    backends.xpu = {cards = [1], probe = "probe"}
"""
PADDLE = """
    import os, types
    device = types.SimpleNamespace(get_available_device=lambda: [os.environ["DEVICE"]])
"""
# It takes memory of its card if it is told to, and waits until the probe has shown that.
TEST = """
    import os, pathlib, time
    def test():
        if folder := os.environ.get("TAKES_MEMORY"):
            pathlib.Path(folder, "taken").touch()
            while not pathlib.Path(folder, "seen").exists():
                time.sleep(0.05)
            time.sleep(0.5)
"""


@pytest.fixture(scope="module")
def engine(new_project):
    return new_project().package(
        SETTINGS, {"frameworks/paddle.py": PADDLE, "tests/test_a.py": TEST}
    )


@pytest.fixture
def path(tmp_path):
    def cards(used_mib):
        return json.dumps([{"index": 0, "used_mib": used_mib, "total_mib": 90000}])

    script = f"""
        cd {tmp_path}
        if [ -e taken ]; then touch seen; echo '{cards(5000)}'; else echo '{cards(0)}'; fi
    """
    return mock_program(tmp_path, "probe", script)


def test_a_cpu_build_of_the_framework_is_an_error(engine, path):
    ran = engine.nox("xpu_1card", PATH=path, DEVICE="cpu", code=UNAVAILABLE)

    assert "paddle can see no xpu card" in ran.text


def test_a_framework_that_sees_the_cards_passes(engine, path):
    engine.nox("xpu_1card", PATH=path, DEVICE="xpu:0")

    assert engine.result("xpu_1card")["status"] == "passed"


def test_cases_that_use_their_cards_need_no_framework_for_it(engine, path, tmp_path):
    engine.nox("xpu_1card", PATH=path, DEVICE="cpu", TAKES_MEMORY=tmp_path)

    assert not list(engine.root.glob(".cardrun/jobs/xpu_1card/logs/*frameworks*"))
