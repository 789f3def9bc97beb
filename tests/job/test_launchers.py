"""Tests on ranks, under a mock launcher. tests/integration has the real ones."""

import pytest

from throwaway import FAILED, USAGE, is_alive

pytestmark = pytest.mark.slow

JOB = "cuda_2cards"
SETTINGS = """
cases = ["tests"]
simulate = 2
launchers.mock = "python launch.py {cards} {pytest}"
"""
BACKEND = "[backends.cuda]\ncards = [2]\n"
# It ends no rank when another fails, and always exits with 0.
LAUNCH = """
import os, subprocess, sys
count, *script = sys.argv[1:]
ranks = [
    subprocess.Popen([sys.executable, *script], env=os.environ | {"RANK": str(rank), "WORLD_SIZE": count})
    for rank in range(int(count))
]
for rank in ranks:
    rank.wait()
"""
PKG = """
import os, pathlib, time
RANK = int(os.environ.get("RANK", -1))
calls = 0
def collective():
    global calls
    calls += 1
    folder = pathlib.Path(os.environ["TMPDIR"])
    (folder / f"{calls}.{RANK}").write_text(os.environ["PYTEST_CURRENT_TEST"])
    other = folder / f"{calls}.{1 - RANK}"
    while not other.exists() or not other.read_text():
        time.sleep(0.01)
    assert other.read_text() == os.environ["PYTEST_CURRENT_TEST"], "paired with another test"
def of_rank():
    if RANK:
        return "second"
    return "first"
"""
HEAD = """
import os, time, pytest
from pkg import RANK, collective, of_rank
pytestmark = pytest.mark.launcher("mock")
"""
AROUND = HEAD + "def test_before(): collective()\n{}\ndef test_after(): collective()\n"


def ranked(project, tests, settings="", launch=LAUNCH):
    files = {"launch.py": launch, "src/pkg/__init__.py": PKG, "tests/test_a.py": tests}
    return project.package(SETTINGS + settings + BACKEND, files)


def tests_of(project):
    result = project.result(JOB)
    tests = [*result["passed"], *result["remarkable"]]
    return {test["id"].rpartition("::")[2]: test for test in tests}


tests_of.__test__ = False


def outcomes(project):
    return {name: test["outcome"] for name, test in tests_of(project).items()}


@pytest.fixture(scope="module")
def mixed(new_project):
    """Failures after which the ranks can go on together."""
    tests = """
def test_passes(record_property, port):
    collective()
    record_property(of_rank(), port)
    print("hello from", of_rank())
def test_last_rank():
    collective()
    assert RANK == 0
def test_all_ranks():
    raise ValueError("no such shape")
def test_skips():
    if RANK:
        pytest.skip("needs one card")
def test_after():
    collective()
"""
    project = ranked(new_project(), HEAD + tests, "pytest-args = ['-rP']\n")
    project.write({"tests/test_plain.py": "import pkg\ndef test_plain(): assert pkg.RANK == -1"})
    project.printed = project.nox(JOB, code=FAILED).text
    return project


def test_a_test_has_the_worst_result_of_its_ranks(mixed):
    assert outcomes(mixed) == {
        "test_passes": "passed",
        "test_last_rank": "failed",
        "test_all_ranks": "failed",
        "test_skips": "skipped",
        "test_after": "passed",
        "test_plain": "passed",
    }


def test_a_result_names_its_rank(mixed):
    tests = tests_of(mixed)

    assert tests["test_last_rank"]["message"] == "rank 1: assert 1 == 0"
    assert tests["test_skips"]["message"] == "rank 1: needs one card"
    assert "On rank 1:\ndef test_last_rank" in mixed.printed


def test_the_same_traceback_is_given_once(mixed):
    detail = tests_of(mixed)["test_all_ranks"]["detail"]

    assert detail.count("def test_all_ranks") == 1
    assert "the same as on rank" in detail


def test_ranks_that_can_go_on_are_not_started_again(mixed):
    assert len(mixed.result(JOB)["spans"]) == 2


def test_each_rank_has_its_own_log_and_ports(mixed):
    (log,) = mixed.root.glob(f".cardrun/jobs/{JOB}/logs/*test_a/rank-1.log")
    ports = tests_of(mixed)["test_passes"]["properties"]

    assert "hello from second" in log.read_text()
    assert "hello from first" not in log.read_text()
    assert ports["first"] != ports["second"]


def test_every_rank_is_measured(mixed):
    lines = mixed.read("src/pkg/__init__.py").splitlines()
    run = mixed.lines(f"jobs/{JOB}/.coverage.cardrun")["src/pkg/__init__.py"]

    assert {'return "first"', 'return "second"'} <= {lines[number - 1].strip() for number in run}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise ValueError('no such shape')", "rank 1: ValueError: no such shape"),
        ("os.abort()", "rank 1: The test process was killed by SIGABRT while it ran."),
        ("os._exit(0)", "rank 1: The test process exited with code 0 while it ran."),
    ],
)
def test_one_ranks_fault_ends_only_its_test_while_the_others_wait(project, fault, message):
    test = f"""
def test_it():
    open({str(project.root / "pid")!r} + str(RANK), "w").write(str(os.getpid()))
    if RANK:
        {fault}
    collective()
"""
    ranked(project, AROUND.format(test)).nox(JOB, code=FAILED)

    assert outcomes(project) == {
        "test_before": "passed",
        "test_it": "failed",
        "test_after": "passed",
    }
    assert tests_of(project)["test_it"]["message"] == message
    assert not is_alive(int(project.read("pid0")))


def test_an_expected_failure_of_one_rank_does_not_leave_the_others_waiting(project):
    test = "@pytest.mark.xfail\ndef test_it():\n    assert RANK == 0\n    collective()"

    ranked(project, AROUND.format(test)).nox(JOB)

    assert outcomes(project) == {
        "test_before": "passed",
        "test_it": "skipped",
        "test_after": "passed",
    }


@pytest.mark.parametrize("limit", ["timeout = 5\n", "test-timeout = 1\n"])
def test_a_hang_has_the_stack_of_every_rank(project, limit):
    test = "def test_it():\n    time.sleep(600) if RANK else collective()"

    ranked(project, AROUND.format(test), limit).nox(JOB, code=FAILED)

    hung = tests_of(project)["test_it"]
    assert hung["reason"] == "timed_out"
    assert "Python stacks of rank 0" in hung["detail"]
    assert "Python stacks of rank 1" in hung["detail"]
    assert outcomes(project) == {
        "test_before": "passed",
        "test_it": "failed",
        "test_after": "passed",
    }


def test_ranks_with_different_tests_run_none(project):
    test = "@pytest.mark.parametrize('rank', [RANK])\ndef test_it(rank): pass"

    ran = ranked(project, AROUND.format(test)).nox(JOB, code=FAILED)

    assert "The ranks collected different tests: rank 0 has tests/test_a.py::test_it[0]" in ran.text
    assert not project.result(JOB)["passed"]


def test_an_import_that_fails_on_one_rank_has_its_traceback(project):
    tests = AROUND.format("if RANK: import missing_library\ntime.sleep(600)")

    ran = ranked(project, tests).nox(JOB, code=FAILED)

    assert "rank 1: ModuleNotFoundError: No module named 'missing_library'" in ran.text


def test_a_retry_starts_all_ranks_again(project):
    mark = str(project.root / "has-failed")
    test = f"def test_it():\n    if RANK and not os.path.exists({mark!r}):\n        os.mkdir({mark!r}); assert False"

    ranked(project, AROUND.format(test), "retries = 1\n").nox(JOB)

    assert outcomes(project)["test_it"] == "flaky"


def test_a_rank_that_stops_at_its_first_failure_is_not_taken_for_dead(project):
    tests = AROUND.format("def test_it(): assert RANK == 0")

    ranked(project, tests, "pytest-args = ['--maxfail=1']\n").nox(JOB, code=FAILED)

    assert outcomes(project) == {
        "test_before": "passed",
        "test_it": "failed",
        "test_after": "skipped",
    }


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ("", "The test process exited with code 0"),
        (LAUNCH + "sys.exit(7)", "exited with code 7"),
        (LAUNCH.replace("range(int(count))", "[0]"), "promised 2 ranks, and rank 1 never started"),
        (LAUNCH.replace("range(int(count))", "[0, 0, 1]"), "two ranks with the number 0"),
    ],
    ids=["nothing", "fails", "too few", "twice"],
)
def test_a_launcher_that_does_not_do_its_job_fails(project, launch, cause):
    ran = ranked(project, HEAD + "def test_it(): pass", launch=launch).nox(JOB, code=FAILED)

    assert cause in ran.text


def test_a_hook_that_fails_the_session_of_one_rank_fails_the_job(project):
    hook = "import pkg\ndef pytest_sessionfinish(session): session.exitstatus = pkg.RANK"
    ranked(project, HEAD + "def test_it(): pass").write({"tests/conftest.py": hook})

    assert "rank 1: The test process exited with code 1" in project.nox(JOB, code=FAILED).text


def test_the_router_sends_a_unit_test_to_a_launcher_and_output_names_its_rank(project):
    router = (
        "def route(test): return {'launcher': 'mock', 'cards': 2} if 'ranks' in test.name else None"
    )
    tests = "import pkg\ndef test_ranks(): print('I am', pkg.of_rank())\ndef test_alone(): pass"
    settings = "router = 'route.py'\n" + SETTINGS.replace("cases", "unit") + BACKEND
    ranked(project, tests).write({"route.py": router, "cardrun.toml": settings})

    ran = project.nox(JOB, "-s")

    assert outcomes(project) == {"test_ranks": "passed"}
    assert "[rank 1] tests/test_a.py I am second" in ran.text


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        ("launcher('mok')", "The setting 'launchers' has no 'mok'. Did you mean 'mock'?"),
        ("launcher('mo' + 'ck')", "showed only at run time"),
    ],
)
def test_a_test_never_runs_without_its_launcher(project, marker, cause):
    tests = f"import pytest\n@pytest.mark.{marker}\ndef test_it(): pass"

    assert cause in ranked(project, tests).nox(JOB, code=FAILED).text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mpirun pytest", "has {pytest}"),
        ("torchrun -m {pytest}", "has no -m"),
        ("mpirun -np {card} python {pytest}", "unknown word {card}"),
    ],
)
def test_a_wrong_launcher_is_refused(project, command, cause):
    project.package(f"launchers.mpi = '{command}'")

    assert cause in project.run("cardrun", "config", code=USAGE).text


def test_one_ranks_expected_failure_does_not_hide_a_late_failure_of_another(project):
    test = "def test_it():\n    if not RANK: pytest.xfail()\n    time.sleep(6); assert False"

    ranked(project, HEAD + test).nox(JOB, code=FAILED)

    assert tests_of(project)["test_it"]["message"] == "rank 1: assert False"


def test_a_rerun_that_a_plugin_announces_and_never_starts_is_a_failure(project):
    hook = "def pytest_runtest_logreport(report):\n    if report.failed: report.outcome = 'rerun'"
    hook = "import pytest\n@pytest.hookimpl(tryfirst=True)\n" + hook
    ranked(project, HEAD + "def test_it():\n    assert RANK == 0\n    collective()")

    project.write({"tests/conftest.py": hook}).nox(JOB, code=FAILED)

    assert outcomes(project) == {"test_it": "failed"}


def test_a_rank_that_stops_early_and_cannot_exit_ends_the_others(project):
    finalize = "import atexit; atexit.register(time.sleep, 600)\n"
    tests = AROUND.format(finalize + "def test_it(): assert RANK == 0")

    ran = ranked(project, tests, "fail-fast = true\ntimeout = 60\n").nox(JOB, code=FAILED)

    assert outcomes(project)["test_it"] == "failed"
    assert "timed out" not in ran.text
    assert project.result(JOB)["tests"]["failed"] == 1


def test_a_rank_may_start_late_and_logs_of_a_ranks_name_are_kept(project):
    late = LAUNCH.replace("in range(int(count))", "in (0, 1) if not time.sleep(2 * rank)")
    test = "def test_it(): open(f'rank-{RANK}.log', 'w').write('own')"

    ranked(project, HEAD + test, "own-workdir = true\n", "import time" + late).nox(JOB)

    (log,) = project.root.glob(f".cardrun/jobs/{JOB}/logs/*/workdir/rank-1.log")
    assert log.read_text() == "own"


def test_finally_runs_under_a_launcher_that_ends_its_ranks_with_sigterm(project):
    launch = LAUNCH.replace("env=", "start_new_session=True, env=").replace(
        "for rank in ranks:",
        "import signal; signal.signal(2, lambda *_: [os.killpg(r.pid, 15) for r in ranks])\n"
        "for rank in ranks:",
    )
    done = str(project.root / "done")
    test = f"def test_it():\n    try: time.sleep(600)\n    finally: os.mkdir({done!r} + str(RANK))"

    ranked(project, HEAD + test, "test-timeout = 1\n", launch).nox(JOB, code=FAILED)

    assert len(list(project.root.glob("done?"))) == 2


def test_a_single_rank_on_several_cards_is_named(project):
    launch = LAUNCH.replace("sys.argv[1:]", "'1', sys.argv[2]")

    ran = ranked(project, HEAD + "def test_it(): pass", launch=launch).nox(JOB)

    assert "started only one rank of tests/test_a.py" in ran.text
