"""Real jobs with `reuse-passes`. A run takes seconds, so each serves several test files."""

import gzip
import json
from pathlib import Path

import pytest

from throwaway import FAILED, PYPROJECT, eventually, mock_program

pytestmark = pytest.mark.slow

CASES = """
cases = ["tests"]
case-cards = 1
simulate = 2
reuse-passes = true
no-retest = ["docs/**", "*.md"]
[backends.cuda]
cards = [2]
"""
UNIT = 'unit = ["tests"]\nreuse-passes = true\nno-retest = ["*.md"]\n[backends.cpu]\n'
PASSING = "def test(): pass\n"
CODE = "def a():\n    return 1\n\ndef b():\n    return 2\n"


def reused(project, *args, job="cuda_2cards", **options):
    """Run the job, and return the reused files as the letters in tests/test_?.py."""
    project.nox(job, *args, **options)
    files = project.result(job)["reused"]
    return "".join(file.removeprefix("tests/test_").removesuffix(".py") for file in files)


def test_a_day_of_edits_runs_only_what_they_touch(project):
    project.package(
        CASES,
        {
            "src/pkg/__init__.py": CODE,
            "docs/a.md": "",
            "tests/test_a.py": "import pkg\ndef test(): assert pkg.a() == 1\n",
            "tests/test_b.py": "import pkg\ndef test(): assert pkg.b() == 3\n",
        },
    ).commit()
    assert reused(project, code=FAILED, CARDRUN_RUN="first") == ""

    assert reused(project, code=FAILED, CARDRUN_RUN="second") == "a"
    result = project.result("cuda_2cards")
    assert result["tests"] == {"passed": 1, "failed": 1, "skipped": 0, "flaky": 0}
    assert len(result["cards"]) == 1
    why = project.run("cardrun", "why", "cuda_2cards").text
    assert "Reused from run first (main, " in why
    assert "Ran. A test of its process failed last time.\n  tests/test_b.py" in why

    project.commit({"tests/test_b.py": "import pkg\ndef test(): assert pkg.b() == 2\n"})
    assert reused(project) == "a"

    project.commit({"docs/a.md": "new", "docs/b.md": ""})
    assert reused(project) == "ab"
    result = project.result("cuda_2cards")
    assert (result["cards"], result["card_seconds"], result["spans"]) == ([], 0, [])
    assert [origin["run"] for origin in result["reused_from"]] == ["first", "local"]
    printed = project.report("--backend", "cuda").text
    assert "2 passed; 2 files reused" in printed
    assert project.summary["jobs"]["cuda_2cards"]["reused"] == result["reused"]
    assert "| cuda_2cards | 1 | from run first (" in project.read(".cardrun/report/summary.md")
    assert "Reused from run first (" in project.read(".cardrun/report/index.html")
    test_lists = project.root.glob(".cardrun/store/history/*/tests/*.json.gz")
    in_history = sorted(
        json.loads(gzip.decompress(file.read_bytes()))["files"] for file in test_lists
    )
    assert in_history == [[], ["tests/test_a.py", "tests/test_b.py"], ["tests/test_b.py"]]

    project.commit({"src/pkg/__init__.py": CODE.replace("1", "4")})
    assert reused(project, code=FAILED) == ""
    why = project.run("cardrun", "why", "cuda_2cards", "--file", "tests/test_a.py").text
    assert "the source (src/pkg/__init__.py); the wheel (pkg/__init__.py)" in why
    assert "test_b" not in why


def test_only_clean_passes_that_rest_on_known_things_are_reused(project, tmp_path):
    flag = tmp_path / "model"
    settings = (
        'retries = 1\nquarantine = { "tests/test_q.py" = "why" }\ncommands = { c = "true" }\n'
        f'test-env = {{ TMPDIR = "{project.root}" }}\n{CASES}'
    )
    project.package(
        settings,
        {
            "tests/test_e.py": "import pytest\n@pytest.mark.xfail\ndef test(): assert 0\n",
            "tests/test_f.py": f"""
                import pathlib
                def test():
                    mark = pathlib.Path("{tmp_path}/mark")
                    was_there = mark.exists()
                    mark.touch()
                    assert was_there
            """,
            "tests/test_q.py": "def test(): assert 0\n",
            "tests/test_k.py": "import pytest\n@pytest.mark.skip\ndef test(): pass\n",
            "tests/test_m.py": f"""
                import os, pytest
                @pytest.mark.skipif(not os.path.exists("{flag}"), reason="no model")
                def test(): assert 0
            """,
        },
    )
    assert reused(project) == ""
    flag.touch()

    assert reused(project, code=FAILED) == "e"
    ran = {Path(span["name"]).stem for span in project.result("cuda_2cards")["spans"]}
    assert ran == {"c", "test_f", "test_k", "test_m", "test_q"}


def test_a_test_file_counts_for_the_children_that_use_it(project):
    def parent(*arguments):
        return f"""
            import subprocess, sys
            def test(): subprocess.run([sys.executable, *{arguments}], env={{}}, check=True)
        """

    project.package(
        CASES,
        {
            "tests/test_a.py": parent("-c", "import tests.test_x"),
            "tests/test_b.py": parent("-m", "pytest", "-q", "inner"),
            "tests/test_c.py": parent("-c", "import pkg"),
            "tests/test_x.py": PASSING,
            "inner/test_old.py": PASSING,
        },
    )
    assert reused(project) == ""

    project.write({"tests/test_x.py": f"{PASSING}# An edit.\n", "inner/test_new.py": "assert 0"})
    assert reused(project, code=FAILED) == "c"


def test_a_pass_that_needed_another_files_leftovers_goes_with_them(project):
    project.package(
        CASES.replace("[2]", "[1]"),
        {
            "tests/test_a.py": """
                import pytest
                @pytest.mark.duration(9)
                def test(): open("left", "w").close()
            """,
            "tests/test_b.py": "import os, pytest\n@pytest.mark.duration(1)\ndef test(): assert os.path.exists('left')\n",
        },
    )
    assert reused(project, job="cuda_1card") == ""

    project.write({"tests/test_a.py": PASSING})
    assert reused(project, job="cuda_1card", code=FAILED) == ""


def test_a_job_starts_again_when_a_file_begins_to_leave_files(project):
    project.package(CASES, {"tests/test_a.py": PASSING, "tests/test_b.py": PASSING})
    assert reused(project) == ""

    project.write({"tests/test_a.py": "def test(): open('out.txt', 'w').close()\n"})
    assert reused(project) == ""
    result = project.result("cuda_2cards")
    assert result["tests"]["passed"] == len(result["spans"]) == 2
    assert "tests/test_a.py leaves out.txt" in result["ran_again"][0]["reason"]


def test_a_failure_in_a_scheduled_run_is_not_hidden_by_the_older_pass(project, tmp_path):
    service = tmp_path / "service"
    service.write_text("up")
    test = f"def test(): assert open('{service}').read() == 'up'\n"
    project.package(CASES, {"tests/test_a.py": test, "tests/test_b.py": PASSING})
    assert reused(project, GITHUB_RUN_ID="1", GITHUB_EVENT_NAME="push") == ""
    service.write_text("down")

    assert reused(project, code=FAILED, GITHUB_RUN_ID="2", GITHUB_EVENT_NAME="schedule") == ""
    assert reused(project, code=FAILED, GITHUB_RUN_ID="3", GITHUB_REF="refs/pull/7/merge") == "b"


def test_shards_of_a_unit_job_keep_their_files_together(project):
    slow = "import pkg, time\ndef test(): time.sleep(0.2)\n"
    files = {"tests/test_a.py": slow, "tests/test_b.py": PASSING, "tests/test_c.py": PASSING}
    project.package(UNIT, files | {"src/pkg/__init__.py": CODE, "README.md": ""})

    def run_shards(**options):
        return [reused(project, "--shard", f"{i}/2", job="cpu_unit", **options) for i in (1, 2)]

    assert run_shards() == ["", ""]
    (durations,) = project.root.glob(".cardrun/store/durations/*/*/cpu_unit.1of2.json")
    measured = json.loads(durations.read_text())["seconds"]

    project.write({"README.md": "new"})
    assert run_shards(CARDRUN_PULL_REQUEST="7") == ["ac", "b"]
    assert json.loads(durations.read_text())["seconds"] == measured
    project.report("--backend", "cpu", CARDRUN_PULL_REQUEST="7")
    assert project.summary["complete"]


def test_a_session_hook_that_fails_leaves_no_pass(project):
    hook = "def pytest_sessionfinish(session): session.exitstatus = 1\n"
    project.package(UNIT, {"tests/conftest.py": hook, "tests/test_a.py": PASSING})

    assert [reused(project, job="cpu_unit", code=FAILED) for _ in range(2)] == ["", ""]


def test_the_readme_and_the_version_count_only_for_tests_that_read_them(project):
    def write(version, readme):
        pyproject = PYPROJECT.replace(
            'version = "1.0"', 'dynamic = ["version"]\nreadme = "README.md"'
        )
        pyproject = pyproject.replace("flit_core>=3.9,<5", "hatchling")
        pyproject = pyproject.replace("flit_core.buildapi", "hatchling.build")
        pyproject += '[tool.hatch.version]\npath = "docs/version.py"\n'
        files = {"README.md": readme, "docs/version.py": f'__version__ = "{version}"\n'}
        project.write(files | {"pyproject.toml": pyproject})

    uses = "from importlib import metadata\ndef test(): assert metadata."
    project.package(
        CASES,
        {
            "tests/test_a.py": "import pkg\ndef test(): pass\n",
            "tests/test_r.py": f"{uses}metadata('pkg')",
            "tests/test_v.py": f"{uses}version('pkg')",
        },
    )
    write("1.0", "old")
    assert reused(project) == ""
    write("1.0", "new")
    assert reused(project) == "av"
    write("1.1", "new")
    assert reused(project) == "a"


def test_what_setup_writes_into_the_copy_counts(project, tmp_path):
    driver = tmp_path / "driver"
    project.package(f'setup = ["cp {driver} driver.txt"]\n{UNIT}', {"tests/test_a.py": PASSING})

    results = []
    for version in ("550", "550", "560"):
        driver.write_text(version)
        results.append(reused(project, job="cpu_unit"))

    assert results == ["", "a", ""]
    assert "the source (driver.txt)" in project.run("cardrun", "why", "cpu_unit").text
    project.run("cardrun", "clean", "--days", "0")
    assert not list(project.root.glob(".cardrun/store/passes/*/*"))


def test_a_pass_on_one_model_does_not_serve_another(project):
    probe = """echo '[{"index": 0, "name": "%s", "used_mib": 0, "total_mib": 100}]'"""
    settings = UNIT.replace(
        "backends.cpu]", 'backends.acme]\nvariable = "ACME"\nprobe = "acme-smi"'
    )
    project.package(settings, {"tests/test_a.py": PASSING})

    results = []
    for model in ("A1", "B2", "A1"):
        path = mock_program(project.root.parent / "bin", "acme-smi", probe % model)
        results.append(reused(project, job="acme_unit", PATH=path))

    assert results == ["", "", "a"]


def test_a_cancelled_job_keeps_the_passes_of_the_files_that_ended(project, tmp_path):
    started = tmp_path / "started"
    waits = f"""
        import pathlib, time, pytest
        @pytest.mark.duration(1)
        def test_passes(): pass
        @pytest.mark.duration(1)
        def test_waits():
            started = pathlib.Path("{started}")
            if not started.exists():
                started.touch()
                time.sleep(600)
    """
    first = "import pytest\n@pytest.mark.duration(9)\ndef test(): pass\n"
    project.package(
        CASES.replace("[2]", "[1]"), {"tests/test_a.py": first, "tests/test_b.py": waits}
    )
    job = project.start("nox", "-s", "cuda_1card")
    eventually(started.exists)
    job.terminate()
    printed = job.communicate()[0]

    # A cancelled job gives the store little time, and says so if that was not enough.
    expected = "" if "passes are not stored" in printed else "a"
    assert reused(project, job="cuda_1card") in (expected, "a")


def test_workers_of_xdist_depend_only_on_their_own_file(project):
    settings = (
        f'dependencies = ["pytest-xdist"]\npytest-args = ["-n", "1"]\nmeasure = false\n{CASES}'
    )
    project.package(settings, {"tests/test_a.py": PASSING, "tests/test_b.py": PASSING})
    assert reused(project) == ""

    project.write({"tests/test_b.py": "def test(): assert 0\n", "tests/test_c.py": PASSING})
    assert reused(project, code=FAILED) == "a"


def test_a_job_that_is_killed_withdraws_the_passes_of_what_it_ran(project, tmp_path):
    hangs, started = tmp_path / "hangs", tmp_path / "started"
    test = f"import os\ndef test(): os.system('test -e {hangs} && touch {started} && sleep 600')\n"
    project.package(UNIT, {"tests/test_a.py": test}).nox("cpu_unit")
    hangs.touch()
    job = project.start("nox", "-s", "cpu_unit", "--", "--fresh")
    eventually(started.exists)
    job.kill()
    job.communicate()
    hangs.unlink()

    assert reused(project, job="cpu_unit") == ""
    assert "did not finish" in project.result("cpu_unit")["ran_again"][0]["reason"]


def test_the_inputs_of_a_file_that_leaves_files_are_stored_once(project):
    writer = "import os\ndef test(): os.system('date > out')\n"
    files = {"tests/test_a.py": writer, "tests/test_b.py": PASSING, "tests/test_c.py": PASSING}
    project.package(CASES, files).nox("cuda_2cards")

    (record,) = project.root.glob(".cardrun/store/passes/*/*/[0-9]*.json")

    assert record.read_text().count('"file:tests/test_a.py"') == 2
