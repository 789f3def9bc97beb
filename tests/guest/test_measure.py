"""However a process of a job starts and ends, it is measured and behaves as it would unmeasured."""

import pytest

pytestmark = pytest.mark.slow


NAMES = [
    "child",
    "spawn",
    "fork",
    "exit",
    "exec",
    "session",
    "by_path",
    "cleared",
    "term",
    "kill",
    "left",
    "in_c",
    "holding_gil",
    "own_handler",
    "in_asyncio",
    "self_kill",
    "thread_fork",
    "sigwait",
    "c_handler",
]
WAYS = "".join(f"def {name}():\n    return 'ran'\n" for name in NAMES)
PROGRAMS = """
    import asyncio, ctypes, hashlib, os, signal, sys, threading, time
    from pkg import ways

    def ready(name):
        getattr(ways, name)()
        print("ready", flush=True)

    def plain(name): getattr(ways, name)()
    def exit(name): plain(name); os._exit(0)
    def exec(name): plain(name); os.execv("/bin/true", ["true"])
    def sleep(name): ready(name); time.sleep(600)
    def in_c(name): ready(name); hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    def holding_gil(name): plain(name); time.sleep(2); ready(name); sum(range(10**12))
    def self_kill(name): plain(name); os.kill(os.getpid(), signal.SIGKILL)

    def own_handler(name):
        assert signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) is signal.SIG_DFL
        sleep(name)

    def c_handler(name):
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGTERM, libc._exit)
        sleep(name)

    def in_asyncio(name):
        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, print)
            ready(name)
            await asyncio.sleep(600)
        asyncio.run(main())

    def sigwait(name):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        ready(name)
        time.sleep(0.5)
        sys.exit(signal.sigwait([signal.SIGTERM]))

    def thread_fork(name):
        thread = threading.Thread(target=lambda: os.waitpid(pid, 0) if (pid := os.fork()) else plain(name))
        thread.start()
        thread.join()

    if __name__ == "__main__":
        globals()[sys.argv[1]](sys.argv[2])
"""
TESTS = """
    import gc, multiprocessing, os, pickle, signal, subprocess, sys, threading, time, warnings
    import pytest
    from pkg import programs

    def start(how, name, **options):
        argv = [sys.executable, "-m", "pkg.programs", how, name]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, **options)

    @pytest.mark.parametrize("how, name, options, code", [
        ("plain", "child", {}, 0), ("plain", "session", {"start_new_session": True}, 0),
        ("plain", "cleared", {"env": {}, "cwd": "/"}, 0), ("exit", "exit", {}, 0),
        ("exec", "exec", {}, 0), ("self_kill", "self_kill", {}, -9), ("thread_fork", "thread_fork", {}, 0),
    ])
    def test_ends_by_itself(how, name, options, code):
        assert start(how, name, **options).wait() == code

    @pytest.mark.parametrize("how, name, code", [
        ("sleep", "term", -15), ("in_c", "in_c", -15), ("holding_gil", "holding_gil", -15),
        ("own_handler", "own_handler", 7), ("in_asyncio", "in_asyncio", -15), ("sigwait", "sigwait", 15),
        ("c_handler", "c_handler", 15),
    ])
    def test_terminated(how, name, code):
        child = start(how, name)
        child.stdout.readline()
        if name in ("in_c", "holding_gil"):
            time.sleep(0.3)
        child.terminate()
        assert child.wait() == code

    def test_killed():
        child = start("sleep", "kill")
        child.stdout.readline()
        child.kill()

    def test_left_running():
        start("sleep", "left", start_new_session=True).stdout.readline()

    def test_by_path():
        subprocess.check_call([sys.executable, "src/pkg/programs.py", "plain", "by_path"])

    @pytest.mark.parametrize("method", ["spawn", "fork"])
    def test_multiprocessing(method):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            process = multiprocessing.get_context(method).Process(target=programs.plain, args=[method])
            process.start()
        process.join()
        assert not warned

    def test_a_term_right_after_a_fork_reaches_the_child():
        for _ in range(30):
            pid = os.fork()
            if pid == 0:
                time.sleep(20)
                os._exit(0)
            os.kill(pid, signal.SIGTERM)
            assert os.waitpid(pid, 0)[1] == signal.SIGTERM

    def test_nothing_shows():
        assert threading.active_count() == 1
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        assert signal.set_wakeup_fd(-1) == -1
        assert all(pickle.loads(pickle.dumps(function)) is function for function in (os._exit, signal.signal))
        gc.collect()
        gc.disable()
        counts = [time.sleep(0.03) or len(gc.get_objects()) for _ in range(25)]
        gc.enable()
        assert len(set(counts[1:])) == 1
"""
# Without the journal, a process must get the chance to save.
NEED_THE_JOURNAL = {"kill", "holding_gil", "c_handler"}


def lost_ways(project, **env):
    """Run the tests above as a job. Return the ways whose function is missing from its data."""
    files = {
        ".coveragerc": "[run]\nbranch = true\nconcurrency = multiprocessing, thread\nsigterm = true",
        "src/pkg/ways.py": WAYS,
        "src/pkg/programs.py": PROGRAMS,
        "tests/test_ways.py": TESTS,
    }
    project.package('unit = ["tests"]\ntimeout = 150', files).nox("cpu_unit", **env)

    lines = project.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/ways.py"]
    body_lines = {name: 2 * number for number, name in enumerate(NAMES, 1)}
    return {name for name, line in body_lines.items() if line not in lines}


def test_no_way_of_starting_or_ending_loses_coverage(project):
    assert lost_ways(project) == set()


def test_the_public_api_loses_only_processes_that_get_no_chance_to_save(project):
    assert lost_ways(project, CARDRUN_PUBLIC_COVERAGE_API=1) == NEED_THE_JOURNAL


def test_dynamic_contexts_are_kept_apart(project):
    files = {
        ".coveragerc": "[run]\ndynamic_context = test_function\n[json]\nshow_contexts = true",
        "src/pkg/__init__.py": "def f(n):\n    if n:\n        return 1",
        "tests/test_a.py": "import pkg\ndef test_x(): pkg.f(0)\ndef test_y(): pkg.f(1)",
    }
    project.package('unit = ["tests"]', files).run("nox", "-t", "cpu")

    contexts = project.json("report/coverage.json")["files"]["src/pkg/__init__.py"]["contexts"]
    assert {line: sorted(names) for line, names in contexts.items()} == {
        "1": [""],
        "2": ["test_a.test_x", "test_a.test_y"],
        "3": ["test_a.test_y"],
    }
