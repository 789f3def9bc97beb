"""Test jobs from end to end: routing, packing, failures, shards and commands."""

import json
import sys

import pytest

pytestmark = pytest.mark.slow


UNIT = 'unit = ["tests"]\n'
CASES = 'cases = ["tests"]\nsimulate = 8\n'


def test_cases_run_side_by_side_with_what_they_asked_for(project, tmp_path):
    def case(marker, name, company):
        return f"""
            import json, os, pathlib, time, pytest
            {marker}
            def test_{name}(cards, port):
                seen = pathlib.Path({str(tmp_path)!r})
                (seen / "{name}.json").write_text(json.dumps([cards, port, dict(os.environ)]))
                while len(list(seen.glob("*.json"))) < {company}:
                    time.sleep(0.05)
        """

    never = "import pytest\nraise SystemExit\n@pytest.mark.{}\ndef test_{}(): pass"
    late = "import pytest\n@pytest.mark.parametrize('n', [pytest.param(0, marks=pytest.mark.cards(2))])\ndef test_late(n): pass"
    files = {
        "tests/test_wide.py": case("@pytest.mark.cards(3)", "wide", 3),
        "tests/test_two.py": case("@pytest.mark.cards(2)", "two", 3),
        "tests/test_plain.py": case("", "plain", 3),
        "tests/test_late.py": late,
        "tests/test_skip.py": never.format("skip_backend('xpu', reason='no kernel')", "skip"),
        "tests/test_huge.py": never.format("cards(16)", "huge"),
        "tests/test_listed.py": never.format("cards(1)", "listed"),
        "tests/test_ids.py": "import pytest\n@pytest.mark.parametrize('t', ['fp8', 'fp16'])\ndef test_t(t): assert t != 'fp8'",
    }
    exclude = {
        "tests/test_listed.py": "listed",
        "tests/test_ids.py::test_t[fp8]": "no fp8",
        "tests/test_ids.py::test_t[fp4]": "gone",
        "tests/gone.py": "gone",
    }
    table = "".join(f"{json.dumps(key)} = '{why}'\n" for key, why in exclude.items())
    project.package(
        f"{CASES}case-cards = 1\ntimeout = 100\nbackends.xpu.cards = [8]\n[exclude]\n{table}", files
    )

    project.nox("xpu_8cards", code=1)

    seen = {each.stem: json.loads(each.read_text()) for each in tmp_path.glob("*.json")}
    assert (seen["wide"][0], seen["two"][0], len(seen["plain"][0])) == ([0, 1, 2, 3], [4, 5], 1)
    for cards, port, env in seen.values():
        first, last = map(int, env["CARDRUN_PORTS"].split("-"))
        assert first <= port <= last
        assert env["XPU_VISIBLE_DEVICES"] == env["CARDRUN_CARDS"] == ",".join(map(str, cards))
        assert (env["CARDRUN_BACKEND"], env["CARDRUN_SIMULATED"]) == ("xpu", "1")
    assert len({env["TMPDIR"] for *_, env in seen.values()}) == 3
    junit, result = project.junit("xpu_8cards"), project.result("xpu_8cards")
    assert junit["test_skip"] == ("skipped", "no kernel")
    assert junit["test_listed"] == ("skipped", "listed")
    assert junit["test_t[fp8]"] == ("skipped", "no fp8")
    assert "fits no job" in junit["test_huge"][1]
    assert "only at run time" in junit["test_late[0]"][1]
    assert result["tests"] == {"passed": 4, "failed": 1, "skipped": 4, "flaky": 0}
    assert [note.split("'")[1] for note in result["notes"] if "exclusion" in note] == [
        "tests/gone.py",
        "tests/test_ids.py::test_t[fp4]",
    ]
    assert (
        project.json("store/durations/simulated/xpu/xpu_8cards.json")["seconds"][
            "tests/test_wide.py@4"
        ]
        > 0
    )


def test_crashes_and_timeouts_fail_by_name_and_the_rest_runs(project):
    tests = """
        import os, signal, subprocess, sys
        def test_before(): pass
        def test_segfault(): os.kill(os.getpid(), signal.SIGSEGV)
        def test_leaves(): os._exit(0)
        def test_hangs():
            subprocess.run([sys.executable, "-c", "import time\\ndef stuck_child(): time.sleep(600)\\nstuck_child()"])
        def test_after(): pass
    """
    files = {
        "tests/test_a.py": tests,
        "tests/test_b.py": "import os; os.abort()",
        "tests/test_c.py": "def broken(:",
        "tests/test_cc.py": "raise SystemExit('no card')",
        "tests/test_d.py": "def test_last(): pass",
    }
    project.package(f"{UNIT}timeout = 12", files).nox("cpu_unit", code=1)
    junit = project.junit("cpu_unit")
    assert [name for name, fate in junit.items() if fate is None] == [
        "test_before",
        "test_after",
        "test_last",
    ]
    causes = {
        "test_segfault": "SIGSEGV",
        "test_leaves": "code 0",
        "test_hangs": "timed out",
        "tests/test_b.py": "SIGABRT",
        "tests/test_c.py": "SyntaxError",
        "tests/test_cc.py": "exited",
    }
    assert {name: cause in junit[name][1] for name, cause in causes.items()} == dict.fromkeys(
        causes, True
    )
    (hung,) = (each for each in project.result("cpu_unit")["remarkable"] if "hangs" in each["id"])
    assert "in test_hangs" in hung["detail"]
    assert "in stuck_child" in hung["detail"]


def test_retries_and_reruns_take_only_what_failed(project, tmp_path):
    tests = f"""
        import os, pathlib
        def note(name):
            with open(file := pathlib.Path({str(tmp_path)!r}, name), "a") as runs:
                print(os.getpid(), file=runs)
            return len(file.read_text().split())
        def test_steady(): note("steady")
        def test_flaky(): assert note("flaky") > 1
        def test_red(): assert note("red") < 0, "<script>|red"
        def test_later(): pass
    """

    def runs():
        return [
            len(set((tmp_path / name).read_text().split())) for name in ("steady", "flaky", "red")
        ]

    project.package(
        UNIT,
        {
            "tests/test_a.py": tests,
            "src/pkg/__init__.py": "a = 1",
            "tests/conftest.py": "import pkg",
        },
    )
    project.nox("cpu_unit", "--set=retries=2", "-v", code=1)
    result = project.result("cpu_unit")
    assert runs() == [1, 2, 3]
    assert (result["tests"], result["partial"]) == (
        {"passed": 2, "failed": 1, "skipped": 0, "flaky": 1},
        False,
    )
    assert project.junit("cpu_unit")["test_flaky"][0] == "flakyFailure"
    project.report()
    for name in ("index.html", "summary.md"):
        page = (project.root / ".cardrun/report" / name).read_text()
        assert "test_flaky" in page
        assert "&lt;script&gt;" in page
        assert "<script>" not in page

    project.nox("cpu_unit", "--last-failed", "--set=allow-failure=true")
    result = project.result("cpu_unit")
    assert runs() == [1, 2, 4]
    assert (result["status"], result["partial"]) == ("failed", True)
    assert "partial run" in project.report().text

    project.nox("cpu_unit", "--set=fail-fast=true", code=1)
    assert project.junit("cpu_unit")["test_later"] == (
        "skipped",
        "not run: the job stops at its first failure",
    )
    project.nox("cpu_unit", "tests/test_a.py::test_later")
    assert list(project.junit("cpu_unit")) == ["test_later"]
    assert "collected no tests that match" in project.nox("cpu_unit", "-k", "nothing", code=1).text


def test_fail_fast_stops_the_other_cases(project):
    files = {
        "tests/test_a.py": "def test_a(): assert 0",
        "tests/test_b.py": "import time\ndef test_b(): time.sleep(600)",
        "tests/test_c.py": "def test_c(): pass",
    }
    project.package(f"{CASES}case-cards = 1\nbackends.cuda.cards = [2]", files).nox(
        "cuda_2cards", "-x", code=1
    )
    assert project.result("cuda_2cards")["tests"] == {
        "passed": 0,
        "failed": 1,
        "skipped": 2,
        "flaky": 0,
    }


@pytest.mark.parametrize(
    ("settings", "job", "message"),
    [
        (UNIT, "cpu_unit", "collected no tests under tests"),
        ("", "cpu_unit", "set 'unit'"),
        ('unit = ["test"]', "cpu_unit", "Did you mean 'tests'"),
        (f"{CASES}backends.cpu.cards = [1, 2]", "cpu_2cards", "no case under tests belongs to it"),
    ],
)
def test_a_job_that_collects_nothing_fails(project, settings, job, message):
    project.package(settings, {"tests/test_a.py": ""})
    assert message in project.nox(job, code=2 if "mean" in message else 1).text


def test_unit_tests_spread_and_shard_and_each_runs_once(project, tmp_path):
    test = f"import os, pkg\ndef test(): print(__name__, os.environ['CARDRUN_CARDS'], file=open({str(tmp_path / 'ran')!r}, 'a'))"
    files = {f"tests/test_{n}.py": test for n in "abcd"} | {
        "tests/notes.txt": ">>> 1\n1",
        "tests/cases/test_case.py": "raise SystemExit",
        "tests/test_ignored.py": "raise SystemExit",
        "tests/conftest.py": "collect_ignore = ['test_ignored.py']",
        "pytest.ini": "[pytest]\naddopts = --doctest-glob=*.txt",
        "src/pkg/__init__.py": "a = 1",
    }
    project.package(
        f'{UNIT}cases = ["tests/cases"]\nunit-cards = 2\nbackends.cpu.cards = [1]', files
    )

    def statuses():
        return {each["name"]: each["status"] for each in project.summary["inputs"]}

    project.nox("cpu_unit", "--shard", "1/2")
    project.report()
    assert statuses() == {"cpu_unit.1of2": "ok", "cpu_unit.2of2": "absent", "cpu_1card": "absent"}
    project.nox("cpu_unit", "--shard", "2/2")  # By now the store has other durations.
    project.report()
    assert sum(each["tests"]["passed"] for each in project.summary["jobs"].values()) == 5
    names, cards = zip(*map(str.split, (tmp_path / "ran").read_text().splitlines()), strict=True)
    assert (sorted(names), set(cards)) == ([f"test_{n}" for n in "abcd"], {"0", "1"})

    project.nox("cpu_unit", "--shard", "9/9")
    assert project.result("cpu_unit")["status"] == "passed"


def test_built_programs_run_as_tests(project):
    program = """#!/bin/sh
        echo '<testsuites><testsuite><testcase classname="Gemm" name="Small" time="0.1"/>
        <testcase classname="Gemm" name="Off" status="notrun"/>
        <testcase classname="Gemm" name="Wide"><failure message="too wide"/></testcase>
        </testsuite></testsuites>' > "$1"; exit 1
    """
    build = f"mkdir out; install -m 755 program out/all; {sys.executable} -m uv build -q --wheel"
    commands = "all = 'out/all {junit}'\nplain = 'test $CARDRUN_CARDS = 0'\nsilent = ': {junit}'\ncrash = 'exit 5'"
    project.package(
        f"build = '{build}'\nartifacts = ['out']\n[jobs.cpu_unit.commands]\n{commands}",
        {"program": program},
    )
    project.nox("cpu_unit", "--wheel-url", project.nox("cpu_build").value("wheel_url"), code=1)
    assert project.junit("cpu_unit") == {
        "Small": None,
        "Off": ("skipped", "disabled"),
        "Wide": ("failure", "too wide"),
        "plain": None,
        "silent": ("failure", "It reported no tests."),
        "crash": ("failure", "The command exited with code 5."),
    }


def test_pytest_cov_and_xdist_in_the_projects_settings_lose_nothing(project):
    files = {
        "pytest.ini": "[pytest]\naddopts = -n2 --cov=pkg --cov-fail-under=100",
        "src/pkg/__init__.py": "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3",
        "tests/test_a.py": "import pkg\ndef test_a(): pkg.a()\ndef test_b(): pkg.b()",
    }
    project.package(UNIT + 'dependencies = ["pytest-cov", "pytest-xdist"]', files).nox("cpu_unit")
    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert project.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {
        1,
        2,
        3,
        4,
        5,
    }


def test_the_matrix_needs_no_cards(project):
    files = {
        "tests/test_a.py": "import pytest\n@pytest.mark.skip_backend('rocm', reason='needs <Flash>')\ndef test(): pass",
        "tests/test_b.py": "import pytest\n@pytest.mark.backends('cdua')\ndef test(): pass",
    }
    project.package(
        'cases = ["tests"]\nbackends.cuda.cards = [2]\nbackends.rocm.cards = [8]', files
    )
    matrix = json.loads(project.run("cardrun", "matrix", "--format=json").text)
    cells = {backend: cell for backend, (cell,) in matrix["files"]["tests/test_a.py"].items()}
    assert (cells["cuda"]["job"], cells["rocm"]["reason"]) == ("cuda_2cards", "needs <Flash>")
    assert matrix["nowhere"] == ["tests/test_b.py::test"]
    assert "Did you mean 'cuda'" in matrix["notes"][0]
    assert (
        "- tests/test_a.py: needs &lt;Flash&gt;"
        in project.run("cardrun", "matrix", "--format=markdown").text
    )
    assert "tests/test_a.py  cuda_2cards   skipped" in project.run("cardrun", "matrix").text


def test_no_case_is_lost_behind_a_link_or_a_crashed_xdist_worker(project):
    files = {
        "shared/test_a.py": "def test_linked(): pass",
        "tests/test_b.py": "import os; os.abort()",
    }
    project.package(f'{CASES}dependencies = ["pytest-xdist"]', files)
    (project.root / "tests/linked").symlink_to("../shared")
    project.nox("cpu_1card", "-n1", "--max-worker-restart=0", code=1)
    fates = project.junit("cpu_1card")
    assert (fates["test_linked"], fates["tests/test_b.py"][0]) == (None, "failure")
