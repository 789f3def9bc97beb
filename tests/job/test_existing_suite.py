"""A suite that was not written for cardrun: its markers, variables, set-up and working folder."""

import json

import pytest

from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

SETTINGS = """
router = "routing.py"
unit = ["tests"]
simulate = 4
own-workdir = true
setup = ["python -c 'import pkg' && echo $CUDA_VISIBLE_DEVICES,$MY_CARDS > prepared.txt"]
pytest-args = ["-m", "not slow"]
test-env = { MY_CARDS = "{vendor} {cards} {indices} {first_card}", MY_PORT = '{"port": {port}}' }
backends.cuda.cards = [4]
"""
ROUTER = """
    def route(test):
        print("a router may print")
        for call in test.calls:
            if call.name == "multi_gpu_test":
                return {"cards": call.kwargs["num_gpus"]}
"""
SUPPORT = """
    import functools, json, os, pathlib, sys, time
    import pytest

    def multi_gpu_test(num_gpus):
        held = os.environ["CARDRUN_CARDS"].split(",")
        return pytest.mark.skipif(len(held) < num_gpus, reason="too few cards")

    def expand(function):
        copy = functools.wraps(function)(lambda: function())
        sys._getframe(1).f_globals[function.__name__ + "_0"] = copy

    def serve_beside_the_other(name, other):
        meeting = pathlib.Path(os.environ["MEETING"])
        pathlib.Path("server.log").write_text(name)
        (meeting / name).write_text(json.dumps(dict(os.environ)))
        while not (meeting / other).exists():
            time.sleep(0.05)
        assert pathlib.Path("server.log").read_text() == name
"""
FIRST = """
    import os, pathlib, pkg, pytest
    from tests.support import expand, multi_gpu_test, serve_beside_the_other

    def test_one_card(): pass

    @multi_gpu_test(num_gpus=2)
    def test_first(monkeypatch):
        serve_beside_the_other("first", "second")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ["CARDRUN_CARDS"][0])
        assert pathlib.Path("prepared.txt").read_text() == "-1,\\n"
        assert pathlib.Path("tests/data.txt").read_text() == pkg.name()

    @expand
    @multi_gpu_test(num_gpus=2)
    def test_expanded(): pass

    @pytest.mark.slow
    @multi_gpu_test(num_gpus=2)
    def test_slow(): assert False
"""
SECOND = """
    from tests.support import multi_gpu_test, serve_beside_the_other

    @multi_gpu_test(num_gpus=2)
    def test_second():
        serve_beside_the_other("second", "first")
"""


@pytest.fixture(scope="module")
def engine(new_project):
    files = {
        "routing.py": ROUTER,
        "pytest.ini": "[pytest]\nmarkers = slow",
        "src/pkg/__init__.py": "def name():\n    return 'pkg'\n",
        "tests/data.txt": "pkg",
        "tests/support.py": SUPPORT,
        "tests/test_first.py": FIRST,
        "tests/test_second.py": SECOND,
    }
    project = new_project().package(SETTINGS, files)
    project.nox("cuda_4cards", MEETING=project.root.parent)
    return project


def test_routed_tests_get_their_cards_and_do_not_skip(engine):
    expected = {"test_first": None, "test_expanded_0": None, "test_second": None}
    assert engine.junit("cuda_4cards") == expected


def test_the_matrix_shows_the_routers_effect(engine):
    process = engine.start("cardrun", "matrix")
    assert "cuda_4cards, cuda_unit" in process.communicate()[0]


def test_pytest_args_do_not_make_the_run_partial(engine):
    assert engine.result("cuda_4cards")["partial"] is False


def test_a_test_that_pytest_args_deselect_everywhere_is_listed_in_the_report(engine):
    engine.report("--url", ".cardrun/jobs/cuda_4cards/bundle.tar.gz")

    assert engine.result("cuda_4cards")["deselected"] == ["tests/test_first.py::test_slow"]
    assert "test_slow" in json.dumps(engine.summary["skipped_everywhere"])


def test_test_env_names_each_process_own_cards_and_port(engine):
    variables = [json.loads(engine.read(f"../{name}")) for name in ("first", "second")]

    assert {env["MY_CARDS"] for env in variables} == {"cuda 2 0,1 0", "cuda 2 2,3 2"}
    for env in variables:
        assert env["CARDRUN_PORTS"].startswith(f"{json.loads(env['MY_PORT'])['port']}-")


def test_each_process_keeps_its_own_server_log(engine):
    logs = engine.root.glob(".cardrun/jobs/cuda_4cards/logs/*/server.log")
    assert sorted(log.read_text() for log in logs) == ["first", "second"]


def test_a_process_in_its_own_folder_is_measured(engine):
    assert engine.lines("jobs/cuda_4cards/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2}


def test_setup_comes_before_the_wait_for_cards(engine):
    steps = [step["name"] for step in engine.result("cuda_4cards")["steps"]]
    assert steps[2:6] == ["install", "setup", "compile", "wait for cards"]


def test_a_failed_setup_ends_the_job(project):
    settings = 'unit = ["tests"]\nsetup = ["echo no model; exit 4"]'
    project.package(settings, {"tests/test_a.py": "def test_a(): pass"})

    ran = project.nox("cpu_unit", code=FAILED)

    assert "exited with code 4" in ran.text
    assert project.result("cpu_unit")["reason"] == "setup_failed"


def test_a_setup_that_replaces_the_wheel_is_refused(project):
    settings = 'unit = ["tests"]\nsetup = ["echo >> src/pkg/__init__.py"]'
    files = {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": "def test_a(): pass"}

    ran = project.package(settings, files).nox("cpu_unit", code=USAGE)

    assert "has changed the installed wheel" in ran.text


def test_an_unmeasured_job_has_no_tracer_and_no_data(project):
    test = "import sys\ndef test_a(): assert 'coverage' not in sys.modules"
    project.package('unit = ["tests"]\nmeasure = false', {"tests/test_a.py": test})

    project.nox("cpu_unit")

    assert project.result("cpu_unit")["measured"] is False
    assert not (project.root / ".cardrun/jobs/cpu_unit/.coverage.cardrun").exists()
