import json
import shutil
from pathlib import Path

import pytest

from throwaway import Project

pytestmark = pytest.mark.slow


ROOT = Path(__file__).parents[1]
XPU = 'unit = ["tests"]\ncases = ["cases"]\n[backends.xpu]\ncards = [1, 4]\n'


def selected(project, *args):
    listing = project.run("nox", "--list", "--json", *args).text
    return [each["session"] for each in json.loads(listing)]


def test_a_tag_is_the_pipeline_and_a_bare_nox_is_the_projects_own(project):
    noxfile = """
        import nox
        from cardrun.sessions import register
        @nox.session
        def fetch(session): "Ours."
        register()
    """
    project.package(XPU, {"noxfile.py": noxfile})
    assert selected(project) == ["fetch"]
    assert selected(project, "-t", "xpu") == [
        *("archive", "xpu_build", "xpu_unit", "xpu_1card", "xpu_4cards", "coverage_report"),
    ]


def test_bad_settings_give_one_message(project):
    project.package("timeuot = 3")
    (line,) = project.run("nox", "--list", code=2).text.splitlines()
    assert line.endswith("cardrun.toml: timeuot is an unknown key. Did you mean 'timeout'?")


@pytest.mark.parametrize("shard", ["0/2", "3/2", "two"])
def test_a_wrong_shard_is_refused(project, shard):
    assert (
        "I from 1 to N"
        in project.package(XPU).run("nox", "-s", "xpu_unit", "--", "--shard", shard, code=1).text
    )


def test_the_example_reports_its_workers_lines_even_after_a_failure(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(ROOT / "examples/tinyserve", tmp_path / "examples/tinyserve")
    for name in ("pyproject.toml", "noxfile.py", "tasks.py"):
        shutil.copy(ROOT / name, tmp_path)
    project.commit({"examples/tinyserve/tests/unit/test_red.py": "def test_red(): assert 0"})

    project.run("nox", "-t", "xpu", code=1)

    jobs = project.summary["jobs"]
    assert {job: each["status"] for job, each in jobs.items()} == {
        "xpu_unit": "failed",
        "xpu_4cards": "passed",
        "xpu_8cards": "passed",
    }
    alone, workers_only = project.summary["alone"], "src/tinyserve/collectives.py"
    assert workers_only in alone["xpu_4cards"]
    assert workers_only in alone["xpu_8cards"]
    assert "src/tinyserve/reference.py" not in alone["xpu_8cards"]
    assert project.summary["files"][workers_only]["percent"] == 100
    assert "src/tinyserve/vendors/cuda.py" not in project.summary["files"]
    assert "simulated cards" in project.run("invoke", "coverage-report").text
    for name in ("index.html", "summary.md", "html/index.html"):
        assert "simulated cards" in (tmp_path / ".cardrun/report" / name).read_text()
