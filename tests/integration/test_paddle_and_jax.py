"""examples/paddle-engine with Paddle's CPU build, and a job with JAX's. The cards are simulated."""

import shutil

import pytest

from frameworks import LOOPBACK_ONLY, python_with, without_index
from programs import program
from throwaway import ROOT


@pytest.fixture(scope="module")
def engine(new_project, tmp_path_factory):
    program("c++")
    project = new_project()
    leftovers = shutil.ignore_patterns(".cardrun", ".nox", "__pycache__")
    example = ROOT / "examples/paddle-engine"
    shutil.copytree(example, project.root, ignore=leftovers, dirs_exist_ok=True)
    project.commit()

    project.prefix = LOOPBACK_ONLY
    project.env = without_index(python_with("paddle"), tmp_path_factory.mktemp("packages"))
    project.run("cardrun", "run", "xpu", **project.env)
    return project


@pytest.mark.parametrize(("job", "count"), [("xpu_unit", 2), ("xpu_4cards", 3), ("xpu_8cards", 1)])
def test_each_job_runs_its_tests_and_leaves_no_process(engine, job, count):
    result = engine.result(job)

    assert (result["tests"]["passed"], result["tests"]["skipped"]) == (count, 0)
    assert result["leaked"] == []


def test_the_workers_of_paddles_launcher_are_measured(engine):
    path = "src/paddle_engine/worker.py"
    source = engine.read(path).splitlines()

    assert "server.send(None)" in {source[number - 1].strip() for number in engine.lines()[path]}


def test_each_workers_log_is_kept(engine):
    logs = engine.root.glob(".cardrun/jobs/xpu_8cards/logs/*/log/workerlog.*")

    assert len(list(logs)) == 8


def test_doctor_finds_paddle(engine):
    ran = engine.run("cardrun", "doctor", "--backend", "xpu", "--run", **engine.env)

    assert "paddle 3.3.1" in ran.text


def test_jax_has_a_device_for_each_simulated_card(project):
    settings = """
        system-site-packages = true
        simulate = 4
        cases = ["tests"]
        test-env.JAX_NUM_CPU_DEVICES = "{cards}"
        backends.cuda.cards = [4]
    """
    model = """
        import jax
        def add_up(values):
            return jax.pmap(lambda value: jax.lax.psum(value, "cards"), axis_name="cards")(values)
    """
    test = """
        import jax.numpy, pkg
        def test_it():
            assert pkg.add_up(jax.numpy.arange(4)).tolist() == [6] * 4
    """
    project.package(settings, {"src/pkg/__init__.py": model, "tests/test_a.py": test})
    python = python_with("jax")

    project.nox("cuda_4cards", CARDRUN_PYTHON=python)
    ran = project.run("cardrun", "doctor", "--run", CARDRUN_PYTHON=python)

    assert project.result("cuda_4cards")["frameworks"]["jax"] == "0.10.2"
    assert "jax 0.10.2" in ran.text
