import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

pytestmark = pytest.mark.slow


def on_terminal(project, *argv):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-m", *argv], cwd=project.root, env=env, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # EIO is how a terminal ends.
            while block := os.read(ours, 1 << 16):
                shown += block
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_a_terminal_gets_a_view_of_the_cards_and_bars_and_a_log_gets_neither(project):
    test = "import time, pkg\ndef test_slow(): time.sleep(0.6)"
    files = {"tests/test_a.py": test, "src/pkg/__init__.py": "A = 1"}
    project.package("cases = ['tests']\ncase-cards = 1\nbackends.cpu.cards = [2]", files)
    shown = on_terminal(project, "nox", "-t", "cpu")
    signs = (
        "cards of cpu_2cards, 0 waiting",
        "s  tests/test_a.py::test_slow",
        "idle",
        "merging",
        "━",
    )
    assert [each for each in signs if each not in shown] == []
    logged = project.run("nox", "-t", "cpu").text
    assert [each for each in signs if each in logged] == []
