"""A job that gets SIGINT or SIGTERM in the middle of a test."""

import json
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from throwaway import eventually, is_alive

pytestmark = pytest.mark.slow

TESTS = """
    import os, pathlib, time, pkg
    def test_first(): pkg.work()
    def test_second():
        pathlib.Path("{folder}", f"pid-{{os.getpid()}}").touch()
        time.sleep(600)
"""


@pytest.fixture(scope="module", params=[signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def cancelled(request, new_project):
    project = new_project()
    folder = project.root.parent
    files = {
        "src/pkg/__init__.py": "def work():\n    return 1",
        "tests/test_a.py": TESTS.format(folder=folder),
    }
    project.package('unit = ["tests"]\nsimulate = 8\n[backends.cuda]', files)

    nox = project.start("nox", "-t", "cuda", CARDRUN_LOCK_DIR=folder / "locks")
    (pid_file,) = eventually(lambda: list(folder.glob("pid-*")))
    cards = project.run("cardrun", "cards", "--json", CARDRUN_LOCK_DIR=folder / "locks").text

    # Impatient users and wrappers send more than one signal.
    for _ in range(500):
        nox.send_signal(request.param)
        if project.result("cuda_unit")["tests"]["passed"]:
            break
        time.sleep(0.01)
    text = nox.communicate()[0]

    return SimpleNamespace(
        project=project,
        signum=request.param,
        nox=nox,
        text=text,
        test_survived=is_alive(pid_file.name.removeprefix("pid-")),
        cards_meanwhile=json.loads(cards)["backends"]["cuda"]["cards"],
    )


def test_cardrun_cards_shows_the_running_job(cancelled):
    holder = cancelled.cards_meanwhile[0]["holder"]

    assert holder["job"] == "cuda_unit"
    assert holder["pid"] == cancelled.nox.pid


def test_nox_ends_by_the_signal_and_starts_no_later_session(cancelled):
    assert cancelled.nox.returncode in (128 + cancelled.signum, -cancelled.signum)
    assert "coverage_report" not in cancelled.text


def test_the_running_test_is_ended(cancelled):
    assert not cancelled.test_survived


def test_the_result_is_an_error_that_keeps_the_finished_tests(cancelled):
    result = cancelled.project.result("cuda_unit")

    assert result["status"] == "error"
    assert result["tests"]["passed"] == 1


def test_the_interrupted_test_counts_as_not_run(cancelled):
    outcome = cancelled.project.junit("cuda_unit")["test_second"]

    assert outcome == ("skipped", "not run: the job was cancelled")


def test_the_coverage_so_far_is_kept(cancelled):
    lines = cancelled.project.lines("jobs/cuda_unit/.coverage.cardrun")

    assert lines["src/pkg/__init__.py"] == {1, 2}


def test_sessions_under_nox_parallel_end_with_nox(project, tmp_path):
    settings = f"""
        commands.wait = 'echo $$ $TMPDIR > {tmp_path}/$CARDRUN_BACKEND.pid; exec sleep 600'
        simulate = 1
        [backends.cuda]
        [backends.xpu]
    """
    notes = [tmp_path / "cuda.pid", tmp_path / "xpu.pid"]
    nox = project.package(settings).start("nox", "--parallel=2", "-s", "cuda_unit", "xpu_unit")
    eventually(lambda: all(note.exists() and note.read_text() for note in notes))

    nox.terminate()
    nox.communicate()

    def is_cleaned_up(note):
        pid, temporary_folder = note.read_text().split()
        return not is_alive(pid) and not Path(temporary_folder).exists()

    assert eventually(lambda: all(is_cleaned_up(note) for note in notes), 30)
    assert eventually((project.root / ".cardrun/jobs/xpu_unit/bundle.tar.gz").exists, 30)
