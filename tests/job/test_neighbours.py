"""Processes that run side by side on one host, or one after another."""

import signal

import pytest

from throwaway import FAILED, eventually, mock_program

pytestmark = pytest.mark.slow

CASES = 'cases = ["tests"]\n'
RECORD = """
import os, pytest
{marker}
def test_it(record_property):
    for name in ("MASTER_PORT", "ONE", "TWO", "FRACTION"):
        record_property(name, os.environ.get(name))
"""
WORKER = """
import fcntl, os, signal, time
signal.signal(signal.SIGTERM, lambda *_: None)
card = open(os.path.join(os.environ["TMPDIR"], "card"), "w")
fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
print("ready", flush=True)
time.sleep(600)
"""
SERVER = """
import http.server, subprocess, sys
worker = subprocess.Popen([sys.executable, "-m", "pkg.worker"], stdout=subprocess.PIPE, start_new_session=True)
assert worker.stdout.readline(), "the card is full"
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/generate":
            raise RuntimeError("the kernel " + "refused this shape")
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
SERVER_FILES = {"src/pkg/worker.py": WORKER, "src/pkg/server.py": SERVER}
HOLDS_A_LOCK = """
import pathlib, time
def test_compiles():
    lock = pathlib.Path({lock!r})
    try:
        lock.touch()
        time.sleep(600)
    finally:
        lock.rename(lock.with_name("released"))
"""


def test_each_process_has_its_own_master_port_and_memory_fraction(project):
    words = 'test-env = { ONE = "{port}", TWO = "{master_port}", FRACTION = "{memory_fraction}" }\n'
    files = {
        "tests/test_a.py": RECORD.format(marker="@pytest.mark.memory(20)"),
        "tests/test_b.py": RECORD.format(marker="@pytest.mark.cards(1)"),
    }
    project.package(CASES + words + "simulate = 2\nbackends.cuda.cards = [2]", files)

    project.nox("cuda_2cards", MASTER_PORT=29500)

    tests = sorted(project.result("cuda_2cards")["passed"], key=lambda test: test["id"])
    marked, whole = [test["properties"] for test in tests]
    assert len({marked["ONE"], marked["TWO"], whole["ONE"], whole["TWO"], "29500"}) == 5
    assert marked["MASTER_PORT"] == marked["TWO"]
    assert (marked["FRACTION"], whole["FRACTION"]) == ("0.25", "None")


def test_a_master_port_in_the_settings_stays(project):
    files = {"tests/test_a.py": RECORD.format(marker="")}
    project.package(CASES + "env.MASTER_PORT = '1234'", files).nox("cpu_1card")

    assert project.result("cpu_1card")["passed"][0]["properties"]["MASTER_PORT"] == "1234"


def test_a_case_starts_once_the_memory_of_the_last_is_back(project, tmp_path):
    busy = tmp_path / "busy"
    # The card stays in use for three probes after a case.
    probe = f"""
        used=3
        if [ -s {busy} ]; then used=70000; truncate -s -1 {busy}; fi
        echo "0, GPU-aaaaaaaa-0000-0000-0000-000000000000, NVIDIA H100, $used, 81559"
    """
    test = f"""
        import atexit, pathlib
        def test_it():
            busy = pathlib.Path({str(busy)!r})
            assert not busy.exists() or not busy.read_text()
            atexit.register(busy.write_text, "xxxxx")
    """
    files = {"tests/test_a.py": test, "tests/test_b.py": test}
    project.package(CASES + "backends.cuda.cards = [1]", files)

    project.nox("cuda_1card", PATH=mock_program(tmp_path / "bin", "nvidia-smi", probe))

    assert project.result("cuda_1card")["tests"]["passed"] == 2


def test_a_worker_that_ignores_sigterm_in_its_own_session_ends_with_its_server(project):
    test = """
        import pytest
        @pytest.mark.parametrize("precision", ["int8", "bf16"])
        def test_starts(serve, precision):
            serve("python -m pkg.server {port}")
    """
    project.package(CASES, SERVER_FILES | {"tests/test_a.py": test}).nox("cpu_1card")

    result = project.result("cpu_1card")
    assert (result["tests"]["passed"], result["leaked"], result["notes"]) == (2, [], [])


def test_a_servers_traceback_is_shown_although_many_lines_follow_it(project):
    test = """
        from urllib.request import urlopen
        def test_generate(serve):
            url = serve("python -m pkg.server {port}").url
            try:
                urlopen(url + "/generate")
            finally:
                for _ in range(100):
                    urlopen(url + "/health").close()
    """
    project.package(CASES, SERVER_FILES | {"tests/test_a.py": test})

    assert "the kernel refused this shape" in project.nox("cpu_1card", code=FAILED).text


def test_ctrl_c_lets_a_test_clean_up(project):
    lock = project.root / "lock"
    project.package(CASES, {"tests/test_a.py": HOLDS_A_LOCK.format(lock=str(lock))})

    with project.start("cardrun", "run", "cpu_1card") as job:
        eventually(lock.exists)
        job.send_signal(signal.SIGINT)
        job.communicate()

    assert lock.with_name("released").exists()


def test_a_timeout_lets_a_test_clean_up(project):
    lock = project.root / "lock"
    files = {"tests/test_a.py": HOLDS_A_LOCK.format(lock=str(lock))}

    project.package(CASES + "test-timeout = 1", files).nox("cpu_1card", code=FAILED)

    assert lock.with_name("released").exists()


def test_a_test_that_only_ends_thanks_to_the_interrupt_has_timed_out(project):
    test = "import os\ndef test_it(): os.system('sleep 600')\ndef test_next(): pass"

    project.package(CASES + "timeout = 3", {"tests/test_a.py": test}).nox("cpu_1card", code=FAILED)

    (hung,) = project.result("cpu_1card")["remarkable"]
    assert (hung["id"], hung["reason"]) == ("tests/test_a.py::test_it", "timed_out")


@pytest.mark.parametrize("own_workdir", ["true", "false"])
def test_new_logs_of_the_working_folder_are_kept_and_shown(project, own_workdir):
    test = """
        import pathlib
        def test_it():
            for name in ("server.log", "log/workerlog.1", "out/deep/engine.log", "weights.bin"):
                pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
                pathlib.Path(name).write_text("note of " + name.upper())
            assert False
    """
    files = {"tests/test_a.py": test, "expected.log": "a file of the source"}
    project.package(CASES + f"own-workdir = {own_workdir}", files)

    ran = project.nox("cpu_1card", code=FAILED)

    (failure,) = project.result("cpu_1card")["remarkable"]
    kept = {name.split("/", 2)[2] for name in failure["server_logs"]}
    assert kept == {"server.log", "log/workerlog.1", "out/deep/engine.log"}
    assert "note of LOG/WORKERLOG.1" in ran.text
    project.report(code=None)
    assert "note of LOG/WORKERLOG.1" in (project.root / ".cardrun/report/index.html").read_text()


def test_keep_logs_decides_what_a_passing_job_keeps(project):
    test = "def test_it():\n    for name in ('a.log', 'trace.json'): open(name, 'w').close()"

    project.package(CASES + "keep-logs = ['*.json']", {"tests/test_a.py": test}).nox("cpu_1card")

    kept = project.root / ".cardrun/jobs/cpu_1card/logs/workdir"
    assert [file.name for file in kept.iterdir()] == ["trace.json"]


def test_a_failed_command_whose_junit_file_lacks_the_failure_proves_no_pass(project):
    junit = "<testsuite><testcase name='test_shard'/></testsuite>"
    project.package("commands.ranks = 'cp rank0.xml {junit}; exit 1'", {"rank0.xml": junit})

    project.nox("cpu_unit", code=FAILED)

    assert not project.result("cpu_unit")["passed"]
