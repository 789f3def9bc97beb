"""A terminal gets a live view of the cards, and progress bars. A log gets neither."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

pytestmark = pytest.mark.slow

LIVE_PARTS = [
    "cards of cpu_2cards, 0 waiting",
    "s  tests/test_a.py::test_slow",
    "idle",
    "merging",
    "━",
]


def on_terminal(project, *argv):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    env.pop("NO_COLOR", None)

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


@pytest.fixture
def with_a_slow_case(project):
    files = {
        "src/pkg/__init__.py": "A = 1",
        "tests/test_a.py": "import time, pkg\ndef test_slow(): time.sleep(0.6)",
    }
    return project.package("cases = ['tests']\ncase-cards = 1\nbackends.cpu.cards = [2]", files)


def test_a_terminal_shows_the_cards_and_progress_bars(with_a_slow_case):
    shown = on_terminal(with_a_slow_case, "nox", "-t", "cpu")

    assert [part for part in LIVE_PARTS if part not in shown] == []


def test_a_log_has_no_live_view(with_a_slow_case):
    logged = with_a_slow_case.run("nox", "-t", "cpu").text

    assert [part for part in LIVE_PARTS if part in logged] == []
