"""Jobs that share cards, do without them, give them back, and avoid a bad one."""

import json
import os
import signal
import textwrap

import pytest

from cardrun.hardware.leasing.leases import Ledger
from throwaway import FAILED, NOXFILE, UNAVAILABLE, eventually, mock_program

pytestmark = pytest.mark.slow

CASES = 'cases = ["tests"]\ncase-cards = 1\n'
# The tests of a job meet through files in a folder outside the project.
MEETING = """
    import json, os, pathlib, time, pytest
    MEET = pathlib.Path(os.environ["MEET"])
    def wait_until(condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)
    def wait_for(name):
        wait_until((MEET / name).exists)
    def is_first(name):
        first = not (MEET / name).exists()
        (MEET / name).touch()
        return first
    def keep_variables(name):
        (MEET / f"{name}.json").write_text(json.dumps(dict(os.environ)))
"""


def case(text):
    return textwrap.dedent(MEETING) + textwrap.dedent(text)


def variables(project, name):
    return json.loads(project.read(f"../{name}.json"))


def outcomes(result):
    tests = [*result["passed"], *result["remarkable"]]
    return {test["id"].partition("::")[2]: test["outcome"] for test in tests}


@pytest.fixture(scope="module")
def shared(new_project):
    """All marked cases fit on the job's one simulated card, so they start together."""
    files = {
        "tests/test_victim.py": """
            @pytest.mark.memory(20)
            def test_victim():
                keep_variables("victim")
                wait_for("neighbour")
                assert not is_first("victim")
        """,
        "tests/test_neighbour.py": """
            @pytest.mark.memory(10)
            def test_neighbour():
                is_first("neighbour")
                wait_for("victim")
        """,
        "tests/test_own_file.py": """
            @pytest.mark.memory(10)
            def test_needs_its_own_file():
                was_there = os.path.exists("warm")
                open("warm", "w").close()
                assert was_there
        """,
        "tests/test_hidden.py": """
            @pytest.mark.memory(1)
            class TestA:
                @pytest.mark.memory(30 * 2)
                def test_larger_at_run_time(self): pass
        """,
        "tests/test_others.py": """
            def test_unmarked(): keep_variables("unmarked")
            @pytest.mark.cards(0)
            def test_cardless(cards):
                keep_variables("cardless")
                assert cards == []
        """,
    }
    settings = CASES + 'simulate = 1\ntest-env.FIRST = "{first_card}"\nbackends.cuda.cards = [1]'
    project = new_project().package(settings, {name: case(text) for name, text in files.items()})
    project.nox("cuda_1card", MEET=project.root.parent, CARDRUN_MEMORY_MIB=7, code=FAILED)
    return project


def test_a_pass_alone_makes_a_test_flaky_and_sees_no_file_of_the_shared_run(shared):
    assert outcomes(shared.result("cuda_1card")) == {
        "test_victim": "flaky",
        "test_neighbour": "passed",
        "test_needs_its_own_file": "failed",
        "TestA::test_larger_at_run_time": "failed",
        "test_unmarked": "passed",
        "test_cardless": "passed",
    }


def test_the_run_alone_overlaps_no_other_on_the_card(shared):
    spans = [span for span in shared.result("cuda_1card")["spans"] if span["cards"]]
    first, alone = [span for span in spans if span["name"] == "tests/test_victim.py"]

    assert (first["shared"], first["counts"], first["passed"]) == (True, False, False)
    others = [span for span in spans if span is not alone]
    assert all(span["end"] <= alone["start"] or span["start"] >= alone["end"] for span in others)


def test_a_marked_case_is_told_its_memory(shared):
    seen = variables(shared, "victim")

    assert (seen["CARDRUN_MEMORY_MIB"], seen["CARDRUN_MEMORY_FRACTION"]) == ("20480", "0.25")
    assert "CARDRUN_MEMORY_MIB" not in variables(shared, "unmarked")


def test_a_case_without_cards_sees_none(shared):
    seen = variables(shared, "cardless")

    assert (seen["CUDA_VISIBLE_DEVICES"], seen["CARDRUN_CARDS"], seen["FIRST"]) == ("-1", "", "-1")


def test_the_report_names_what_passed_only_alone(shared):
    shared.report(code=None)

    page = shared.read(".cardrun/report/index.html")
    assert "test_victim failed while sharing card 0, and passed alone" in page


def test_the_history_counts_a_failure_on_a_shared_card(shared):
    history = json.loads(shared.run("cardrun", "history", "--json").text)

    troubled = {test["id"] for test in history["tests"] if test["failed"] or test["flaky"]}
    assert {test_id.partition("::")[0] for test_id in troubled} == {
        "tests/test_victim.py",
        "tests/test_own_file.py",
        "tests/test_hidden.py",
    }


def test_the_matrix_shows_shares_and_tests_without_a_card(shared):
    table = shared.run("cardrun", "matrix").text

    assert "cuda_1card (20 GiB)" in table
    assert "cuda_1card (no card), cuda_1card" in table


def test_a_unit_job_without_cards_runs_on_a_host_whose_probe_fails(project, tmp_path):
    path = mock_program(tmp_path / "bin", "nvidia-smi", "exit 9")
    test = "import os\ndef test(): assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'"
    settings = 'unit = ["tests"]\nunit-cards = 0\nreset = true\n[backends.cuda]'

    project.package(settings, {"tests/test_a.py": test}).nox("cuda_unit", PATH=path)

    result = project.result("cuda_unit")
    assert (result["tests"]["passed"], result["cards"], result["card_seconds"]) == (1, [], 0)


def test_a_retry_takes_back_a_card_and_a_note_names_the_first(project, tmp_path):
    """The test on card 1 fails only once the job has given card 0 back."""
    test = case("""
        def held():
            files = pathlib.Path(os.environ["LOCKS"]).glob("*.ticket")
            try:
                return [card for file in files for card in json.loads(file.read_text())["cards"]]
            except (OSError, ValueError):
                return None
        def test_a(cards):
            if cards == [1]:
                wait_until(lambda: held() == ["simulated-nvidia-1"])
                pytest.fail("ECC error")
    """)
    settings = CASES + "retries = 1\nsimulate = 2\nbackends.cuda.cards = [2]"
    project.package(settings, {"tests/test_a.py": test, "tests/test_b.py": test})
    locks = tmp_path / "locks"

    project.nox("cuda_2cards", MEET=tmp_path, LOCKS=locks, CARDRUN_LOCK_DIR=locks)

    result = project.result("cuda_2cards")
    (flaky,) = result["remarkable"]
    assert [attempt["cards"] for attempt in flaky["attempts"]] == [[1], [0]]
    assert "and passed on other cards. Check the hardware" in " ".join(result["notes"])


def test_a_lone_cases_peak_is_recorded_and_a_marker_suggested(project, tmp_path):
    """The test ends once a probe has begun after the one that saw its memory."""
    probe = f"""
        if [ -e {tmp_path}/seen ]; then touch {tmp_path}/recorded; fi
        if [ -e {tmp_path}/busy ]; then touch {tmp_path}/seen; used=8292; else used=100; fi
        echo "0, GPU-0, A, $used, 81920"
    """
    path = mock_program(tmp_path / "bin", "nvidia-smi", probe)
    test = case('def test_a(): is_first("busy"); wait_for("recorded")')
    project.package(CASES + "[backends.cuda]", {"tests/test_a.py": test})

    ran = project.nox("cuda_1card", MEET=tmp_path, PATH=path)

    result = project.result("cuda_1card")
    assert result["spans"][0]["peak_mib"] == [8292]
    assert result["suggested_memory"] == {"tests/test_a.py": 10}
    assert "tests/test_a.py: pytest.mark.memory(10)" in ran.text
    assert "memory(10) on tests/test_a.py" in project.report(code=None).text


def test_a_job_that_stops_keeps_a_failure_on_a_shared_card(project, tmp_path):
    """The case without a card fails the job while the failed one waits for the card to drain."""
    files = {
        "tests/test_victim.py": "@pytest.mark.memory(1)\ndef test_victim(): assert 0",
        "tests/test_long.py": '@pytest.mark.memory(1)\ndef test_long(): wait_for("never")',
        "tests/test_red.py": '@pytest.mark.cards(0)\ndef test_red(): wait_for("go"); assert 0',
    }
    settings = CASES + "fail-fast = true\nsimulate = 1\n[backends.cuda]"
    project.package(settings, {name: case(text) for name, text in files.items()})

    with project.start("nox", "-s", "cuda_1card", MEET=tmp_path) as job:
        assert any("so it runs alone" in line for line in job.stdout)
        (tmp_path / "go").touch()
        job.communicate()

    assert outcomes(project.result("cuda_1card")) == {
        "test_victim": "failed",
        "test_long": "skipped",
        "test_red": "failed",
    }


def test_cases_under_xdist_share_no_card(project):
    """Two workers of each file would take 120 GiB."""
    test = "import pytest\n@pytest.mark.memory(30)\ndef test(): pass"
    files = {
        "tests/test_a.py": test,
        "tests/test_b.py": test,
        "pytest.ini": "[pytest]\naddopts=-n2",
    }
    settings = CASES + 'simulate = 1\ndependencies = ["pytest-xdist"]\n[backends.cuda]'

    project.package(settings, files).nox("cuda_1card")

    result = project.result("cuda_1card")
    assert [span["shared"] for span in result["spans"]] == [False, False]
    assert "did not share cards, since pytest-xdist" in " ".join(result["notes"])


def test_only_the_card_of_a_stuck_process_stays_leased_and_only_until_that_ends(project, tmp_path):
    """No real process survives SIGKILL on demand, so this keeper sends no signal to one."""
    keeper = f"""
        import pathlib
        from cardrun.process import keeper
        def send_signal(pids, signum, send=keeper.send_signal):
            stuck = [int(file.stem) for file in pathlib.Path("{tmp_path}").glob("*.stuck")]
            send([pid for pid in pids if pid not in stuck], signum)
        keeper.send_signal = send_signal
        keeper.main()
    """
    leaves_a_process = """
        import subprocess
        def test(cards):
            wait_for("other")
            (MEET / f"{subprocess.Popen(['sleep', '600']).pid}.stuck").write_text(str(cards[0]))
    """
    use_keeper = f"run._KEEPER_ARGUMENTS = ['{project.root}/mock_keeper.py']"
    files = {
        "mock_keeper.py": keeper,
        "noxfile.py": f"{NOXFILE}from cardrun.process import run\n{use_keeper}",
        "tests/test_stuck.py": case(leaves_a_process),
        "tests/test_other.py": case('def test(): is_first("other"); wait_for("never")'),
    }
    project.package(CASES + "simulate = 3\nbackends.cuda.cards = [3]", files)
    ledger = Ledger(tmp_path / "locks")

    def leased():
        with ledger.locked() as tickets:
            return [card for ticket in tickets for card in ticket.cards]

    try:
        ran = project.nox(
            "cuda_3cards", MEET=tmp_path, CARDRUN_LOCK_DIR=ledger.folder, code=UNAVAILABLE
        )
        (stuck,) = tmp_path.glob("*.stuck")
        assert "Even SIGKILL did not end" in ran.text
        assert leased() == [f"simulated-nvidia-{stuck.read_text()}"]
    finally:
        for file in tmp_path.glob("*.stuck"):
            os.kill(int(file.stem), signal.SIGKILL)

    eventually(lambda: not leased())


def test_a_case_that_skips_itself_on_a_shared_card_runs_alone(project, tmp_path):
    files = {
        "tests/test_big.py": """
@pytest.mark.memory(40)
def test_big():
    busy = pathlib.Path(os.environ["MEET"], "busy")
    busy.touch()
    wait_for("looked")
    busy.unlink()""",
        "tests/test_small.py": """
@pytest.mark.memory(8)
def test_small():
    meet = pathlib.Path(os.environ["MEET"])
    if not (meet / "looked").exists():
        wait_for("busy")
        (meet / "looked").touch()
        pytest.skip("not enough free memory")
    assert 0""",
    }
    settings = CASES + "simulate = 1\n[backends.cuda]"
    project.package(settings, {name: case(text) for name, text in files.items()})

    project.nox("cuda_1card", code=FAILED, MEET=tmp_path)

    assert outcomes(project.result("cuda_1card")) == {"test_big": "passed", "test_small": "failed"}
