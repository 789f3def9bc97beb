"""The whole pipeline on examples/tinyserve, with simulated cards and one failing unit test."""

import shutil

import pytest

from throwaway import ROOT

pytestmark = pytest.mark.slow

RUN_BY_WORKERS_ONLY = "src/tinyserve/collectives.py"


@pytest.fixture(scope="module")
def example(new_project):
    project = new_project()
    shutil.copytree(ROOT / "examples/tinyserve", project.root / "examples/tinyserve")
    for name in ("pyproject.toml", "noxfile.py", "tasks.py"):
        shutil.copy(ROOT / name, project.root)
    project.commit({"examples/tinyserve/tests/unit/test_red.py": "def test_red(): assert 0"})

    project.run("nox", "-t", "xpu", code=1)
    return project


def test_the_other_jobs_and_the_report_run_after_a_failure(example):
    statuses = {name: job["status"] for name, job in example.summary["jobs"].items()}

    assert statuses == {"xpu_unit": "failed", "xpu_4cards": "passed", "xpu_8cards": "passed"}


def test_the_lines_of_worker_processes_are_measured(example):
    assert example.summary["files"][RUN_BY_WORKERS_ONLY]["percent"] == 100


def test_the_report_shows_what_only_one_job_covers(example):
    only_in = example.summary["alone"]

    assert RUN_BY_WORKERS_ONLY in only_in["xpu_4cards"]
    assert RUN_BY_WORKERS_ONLY in only_in["xpu_8cards"]
    assert "src/tinyserve/reference.py" not in only_in["xpu_8cards"]


def test_the_files_of_other_backends_do_not_count(example):
    assert "src/tinyserve/vendors/cuda.py" not in example.summary["files"]


def test_every_page_says_that_the_cards_were_simulated(example):
    ran = example.run("invoke", "coverage-report", "--out", "../again")

    assert "simulated cards" in ran.text
    for page in ("index.html", "summary.md", "html/index.html"):
        assert "simulated cards" in example.read(f"../again/{page}")
