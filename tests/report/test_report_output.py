"""The report's folder never holds a stale report, and never costs an input."""

from threading import Event

import psutil
import pytest

from coverage_inputs import MEASURED, packed
from throwaway import USAGE, data_file, eventually, is_alive

pytestmark = pytest.mark.slow


def report_files(repo):
    return [path.name for path in repo.root.glob(".cardrun/report/[!.]*")]


def kill_a_report_in_its_download(repo, web, later_answer=b""):
    """Return the URL that it asked for, and the ids of its worker processes."""
    asked = Event()

    def never_answer(handler):
        asked.set()
        handler.rfile.read(1)

    url = web(never_answer, later_answer)
    process = repo.start("cardrun", "coverage-report", "--url", url)
    eventually(asked.is_set)
    workers = [child.pid for child in psutil.Process(process.pid).children()]
    process.kill()
    process.communicate()
    return url, workers


def test_a_killed_run_leaves_no_earlier_report(repo, data, web):
    repo.report("--url", data(1))

    kill_a_report_in_its_download(repo, web)

    assert report_files(repo) == []


def test_a_killed_run_leaves_no_worker_and_the_next_run_works(repo, data, web):
    url, workers = kill_a_report_in_its_download(repo, web, later_answer=packed(data(1, 2)))

    assert workers
    eventually(lambda: not any(is_alive(pid) for pid in workers), 20)

    repo.report("--url", url)
    assert repo.summary["total"]["percent"] == 50


def test_a_run_with_wrong_settings_leaves_no_earlier_report(repo, data):
    repo.report("--url", data(1))

    repo.write({"cardrun.toml": "bogus = 1"}).report("--url", data(1), code=USAGE)

    assert report_files(repo) == []


def test_the_output_never_overwrites_an_input(repo, data):
    folder = data(1, 2, 3, 4)
    out = folder / "first"
    repo.report("--url", folder, "--out", out)

    ran = repo.report("--url", out / ".coverage", "--out", out, code=USAGE)

    assert "overwrite its input" in ran.text


def test_a_folder_with_other_data_is_refused_as_the_output(repo, data):
    folder = data(1, 2, 3, 4)

    ran = repo.report("--url", folder.parent, "--out", folder, code=USAGE)

    assert "no earlier report" in ran.text


def test_an_earlier_report_inside_an_input_folder_is_no_input(repo, data):
    folder = data(1, 2, 3, 4)
    repo.report("--url", folder, "--out", folder / "first")
    data_file(folder / ".coverage", {MEASURED: [1]})

    repo.report("--url", folder)

    assert repo.summary["total"]["percent"] == 25


def test_the_default_report_stays_when_another_state_folder_is_used(repo, data, tmp_path):
    repo.report("--url", data(1))

    repo.report("--url", data(1, 2), CARDRUN_STATE_DIR=tmp_path / "state")

    assert repo.summary["total"]["percent"] == 25


def test_wrong_settings_leave_no_earlier_report_in_a_chosen_state_folder(repo, data, tmp_path):
    state = tmp_path / "state"
    repo.report("--url", data(1), CARDRUN_STATE_DIR=state)

    repo.write({"cardrun.toml": "bogus = 1"}).report(code=USAGE, CARDRUN_STATE_DIR=state)

    assert not (state / "report/summary.json").exists()


def test_a_file_of_the_users_is_named_and_survives(repo, data):
    repo.write({"out/summary.md": "mine"})

    ran = repo.report("--url", data(1), "--out", "out", code=USAGE)

    assert "summary.md is no earlier report" in ran.text
    assert [path.name for path in (repo.root / "out").iterdir()] == ["summary.md"]
    assert repo.read("out/summary.md") == "mine"
