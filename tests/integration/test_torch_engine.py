"""examples/torch-engine, built and tested with a Python that has torch, as a vendor's does."""

import shutil

import pytest

from frameworks import python_with
from programs import program
from throwaway import FAILED, ROOT

JOBS = {
    "cuda_unit": 4,
    "cuda_1card": 3,
    "cuda_2cards": 3,
    "cuda_nightly_1card": 1,
}
MODEL = "src/torch_engine/model.py"
UNIT_TEST = "tests/unit/test_model.py"
NEW_TEST = """
def test_sign():
    from torch_engine.model import sign
    assert sign(2) == 1
"""


@pytest.fixture(scope="module")
def vendor_python():
    return python_with("torch")


@pytest.fixture(scope="module")
def engine(new_project, vendor_python):
    """The example after all of its sessions, which share one build."""
    program("c++")
    project = new_project()
    leftovers = shutil.ignore_patterns(".cardrun", ".nox", "__pycache__")
    shutil.copytree(
        ROOT / "examples/torch-engine", project.root, ignore=leftovers, dirs_exist_ok=True
    )
    project.commit()

    project.printed = project.run("nox", "-t", "cuda", "nightly", CARDRUN_PYTHON=vendor_python).text
    return project


def lines_run(engine, job, file):
    """The text of the lines of one of the engine's modules that a job has run."""
    path = f"src/torch_engine/{file}"
    source = engine.read(path).splitlines()
    numbers = engine.lines(f"jobs/{job}/.coverage.cardrun")[path]
    return {source[number - 1].strip() for number in numbers}


@pytest.mark.parametrize(("job", "count"), JOBS.items())
def test_each_job_runs_its_tests_and_skips_none(engine, job, count):
    result = engine.result(job)

    assert result["status"] == "passed"
    assert (result["tests"]["passed"], result["tests"]["skipped"]) == (count, 0)


def test_the_router_follows_the_engines_markers(engine):
    assert set(engine.junit("cuda_2cards")) == {
        "test_each_card_has_a_worker",
        "test_the_workers_add_up_their_parts",
        "test_two_ranks",
    }
    assert set(engine.junit("cuda_nightly_1card")) == {"test_many_random_batches"}


def test_the_extension_is_built_once(engine):
    assert engine.printed.count("Building the wheel") == 1


@pytest.mark.parametrize("job", JOBS)
def test_torch_is_not_installed_again(engine, job):
    (site_packages,) = engine.kept.glob(f"envs/{job}/lib/*/site-packages")

    assert list(site_packages.glob("torch_engine/_ops*.so"))
    assert not (site_packages / "torch").exists()


def test_the_ranks_of_torchrun_are_measured(engine):
    assert "dist.destroy_process_group()" in lines_run(engine, "cuda_2cards", "offline.py")


def test_spawned_workers_are_measured(engine):
    answer = "pipe.send(model.forward(pipe.recv()))"

    assert answer in lines_run(engine, "cuda_nightly_1card", "server.py")


def test_only_the_job_with_two_cards_runs_the_collective(engine):
    assert "dist.all_reduce(output)" in lines_run(engine, "cuda_2cards", "model.py")
    assert "dist.all_reduce(output)" not in lines_run(engine, "cuda_1card", "model.py")


@pytest.fixture(scope="module")
def edited(engine, new_project, vendor_python):
    """Another checkout, with edits to a module, a test and the README. It shares the store."""
    project = new_project()
    project.git("clone", "-q", engine.root, ".")
    project.git("checkout", "-q", "-b", "work")

    model = project.read(MODEL)
    project.commit(
        {
            MODEL: model + "\n\ndef sign(x):\n    if x > 0:\n        return 1\n    return -1\n",
            UNIT_TEST: project.read(UNIT_TEST) + NEW_TEST,
            "README.md": project.read("README.md") + "\nA new line.\n",
        }
    )

    project.env = {"CARDRUN_PYTHON": vendor_python, "CARDRUN_STORE": engine.root / ".cardrun/store"}
    project.printed = project.nox("cuda_unit", **project.env).text
    return project


def test_python_test_and_docs_edits_start_no_compiler(engine, edited):
    assert "Building" not in edited.printed
    assert not (edited.root / ".cardrun/jobs/cuda_build").exists()
    assert edited.result("cuda_unit")["overlay"] == {
        "base_commit": engine.git("rev-parse", "HEAD"),
        "edited_files": 1,
    }


def test_the_new_test_sees_the_edit(edited):
    assert edited.junit("cuda_unit")["test_sign"] is None


def test_the_diff_gate_finds_the_new_line_that_did_not_run(edited):
    bundle = ".cardrun/jobs/cuda_unit/bundle.tar.gz"
    gate = ["--url", bundle, "--base", "main", "--diff-fail-under"]

    edited.report(*gate, "75", **edited.env)
    edited.report(*gate, "76", code=FAILED, **edited.env)


def test_a_cpp_edit_rebuilds(edited, new_project):
    project = new_project()
    project.git("clone", "-q", edited.root, ".")
    # The compiler stops at once, which shows that it ran and spares a second build.
    project.write({"csrc/ops.cpp": '#include "the-edit.h"\n' + project.read("csrc/ops.cpp")})

    ran = project.nox("cuda_unit", code=FAILED, **edited.env)

    assert "files that it read (csrc/" in ran.text
    assert "the-edit.h" in project.read(".cardrun/jobs/cuda_build/logs/build.log")
