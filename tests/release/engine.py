"""A tiny project with a further wheel, and three commits whose runs write what 9f0e12e added."""

import json
import shutil

from release.demo import BENCH
from throwaway import FAILED, PYPROJECT

RUN = "third"
SETTINGS = """
    simulate = 2
    unit = ["tests/unit"]
    cases = ["tests/cases"]
    bench = ["tests/bench"]
    no-rebuild = ["src/**/*.py", "tests/**", "*.md"]
    no-retest = ["*.md"]
    reuse-passes = true
    retries = 1
    quarantine = { "tests/unit/test_unit.py::test_shaky" = "fails at night" }

    [wheels.kernels]
    build-dir = "kernels"

    [backends.cuda]
    cards = [2]
    probe = "cat cards.json"

    [jobs.cuda_bench]
    simulate = 0  # On simulated cards, a baseline's key holds the name of the processor.
"""
MODULE = """
    import kernels


    def double(x):
        return kernels.add(x, x)


    def sign(x):
        return {sign}
"""
UNIT = """
    import os, pathlib, pkg

    def test_double():
        assert pkg.double(2) == 4

    def test_sign():
        assert pkg.sign(-2) == -1

    def test_flaky():
        tried = pathlib.Path(os.environ["TMPDIR"]).with_name(f"tried-{os.environ['CARDRUN_RUN']}")
        if not tried.exists():
            tried.touch()
            assert not "the first attempt"

    def test_shaky():
        assert not "by day"
"""
CASE = """
    import pytest, pkg

    @pytest.mark.cards(1)
    @pytest.mark.memory(4)
    def test_{name}():
        assert pkg.double({number}) == 2 * {number}
"""
SNAPSHOT = """
    import pathlib

    def test_snapshot():
        pathlib.Path(__file__).with_name("snapshot.md").write_text("new")
"""
FILES = {
    "NEWS.md": "Nothing yet.\n",
    "cards.json": '[{"index": 0, "name": "Stand-in", "used_mib": 0, "total_mib": 1024}]',
    "kernels/pyproject.toml": PYPROJECT.replace("pkg", "kernels"),
    "kernels/kernels/__init__.py": "def add(a, b):\n    return a + b\n",
    "src/pkg/__init__.py": MODULE.format(sign="-1 if x < 0 else 1"),
    "tests/unit/test_unit.py": UNIT,
    "tests/unit/test_snapshot.py": SNAPSHOT,
    "tests/cases/test_a.py": CASE.format(name="a", number=1),
    "tests/cases/test_b.py": CASE.format(name="b", number=2),
    "tests/bench/test_add.py": BENCH,
}


def play(project, to):
    """Run the project, and gather in the folder `to` what cardrun stored and printed."""
    to.mkdir()
    temporary = project.root.with_name("temporary")
    temporary.mkdir()
    urls = {}

    def run(name, unit_code, microseconds):
        env = {"CARDRUN_RUN": name, "TMPDIR": temporary}
        urls[f"{name} archive"] = project.nox("archive", **env).value("archive_url")
        urls[f"{name} wheel"] = project.nox("cuda_build", **env).value("wheel_url")
        project.nox("cuda_unit", code=unit_code, **env)
        project.nox("cuda_2cards", **env)
        project.nox("cuda_bench", DEMO_MICROSECONDS=microseconds, **env)
        project.report("--formats", "none", "--fail-under", "1", **env)

    project.package(SETTINGS, FILES).commit()
    run("first", 0, 100)
    project.commit({"src/pkg/__init__.py": MODULE.format(sign="1")})
    run("second", FAILED, 105)
    project.commit({"NEWS.md": "Only this has changed.\n"})
    run(RUN, FAILED, 110)

    state = project.root / ".cardrun"
    shutil.copy(state / "report/summary.json", to)
    shutil.copytree(state / "jobs/cuda_build/wheel", to / "build-folder/wheel")
    shutil.copy(state / "jobs/cuda_2cards/result.json", to / "reused-result.json")
    shutil.copy(state / "work/cuda_unit/updates.json", to)

    project.nox("cuda_2cards", CARDRUN_RUN="proposed", CARDRUN_PULL_REQUEST=7, DEMO_PROPOSED=1)
    (to / "history.json").write_text(project.run("cardrun", "history", "--json").text)
    keys = {name: url.partition("/.cardrun/store/")[2] for name, url in urls.items()}
    (to / "keys.json").write_text(json.dumps(keys, indent=1))
    for folder in ("store", "last"):
        shutil.copytree(state / folder, to / folder)
