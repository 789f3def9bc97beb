"""A benchmark job from end to end, on a mock device whose clock gives exact figures."""

import json
from types import SimpleNamespace

import pytest

from throwaway import FAILED, UNAVAILABLE, USAGE, mock_program

pytestmark = pytest.mark.slow


SETTINGS = "simulate = 8\nunit = ['tests']\nbench = ['tests/bench']\n[backends.rocm]\n"
# Its clock moves only when the device is waited for, so the figures are exact.
CONFTEST = """
    import time, pytest, pkg
    @pytest.fixture
    def synchronize(monkeypatch):
        monkeypatch.setattr(time, "perf_counter", lambda: pkg.device["now"])
        def wait():
            pkg.device["now"] += pkg.device.pop("queued", 0) + 1e-9
        return wait
"""
KERNEL = """
    device = {{"now": 0}}
    def launch(microseconds):
        device["queued"] = device.get("queued", 0) + {factor} * microseconds / 1e6
"""
BENCH = """
    import sys, pytest, pkg
    @pytest.mark.shapes("size dtype", [(100, "float32"), (200, "float16")])
    @pytest.mark.parametrize("how", ["plain", "vector"])
    def test_add(benchmark, how, size, dtype):
        assert "site-packages" in pkg.__file__ and "_cardrun.measuring.measure" not in sys.modules
        if (how, dtype) == ("vector", "float16"):
            pytest.skip("needs float32")
        benchmark.extra_info["bytes"] = 1000 * size
        benchmark.pedantic(pkg.launch, [size * (2 if how == "plain" else 1)], rounds=3)
"""


def kernel(factor):
    return {"src/pkg/__init__.py": KERNEL.format(factor=factor)}


def benchmarked(project, settings=SETTINGS):
    files = {
        "tests/bench/conftest.py": CONFTEST,
        "tests/bench/test_add.py": BENCH,
        "tests/test_unit.py": "import pkg\ndef test(): pkg.launch(1)",
    }
    return project.package(settings, files | kernel(1))


def rows(ran):
    return [" ".join(line.split()) for line in ran.text.splitlines() if line.startswith("size=")]


@pytest.fixture(scope="module")
def skipping(new_project):
    """A project whose pytest settings skip benchmarks, which the job must override."""
    return benchmarked(new_project()).write({"pytest.ini": "[pytest]\naddopts = --benchmark-skip"})


@pytest.fixture(scope="module")
def sweep(skipping):
    ran = skipping.nox("rocm_bench")
    tuning = skipping.json("jobs/rocm_bench/tuning.json")
    return SimpleNamespace(rows=rows(ran), tuning=tuning, result=skipping.result("rocm_bench"))


def test_a_sweep_shows_every_shape_and_implementation(sweep):
    assert sweep.rows == [
        "size=100 dtype=float32 vector (fastest) 100.00 1 none",
        "size=100 dtype=float32 plain 200.00 0.5 none",
        "size=200 dtype=float16 plain 400.00 0.5 none",
        "size=200 dtype=float16 vector unsupported: needs float32",
    ]


def test_the_tuning_file_names_the_fastest_implementation_of_each_shape(sweep):
    (shapes,) = sweep.tuning["fastest"].values()
    fastest = {shape: entry["implementation"] for shape, entry in shapes.items()}

    assert fastest == {"size=100 dtype=float32": "vector", "size=200 dtype=float16": "plain"}


def test_the_tuning_file_says_that_it_is_whole_and_from_simulated_cards(sweep):
    assert sweep.tuning["simulated"]
    assert not sweep.tuning["partial"]


def test_a_first_run_notes_that_it_has_no_baseline(sweep):
    assert "There is no baseline" in sweep.result["notes"][0]


@pytest.fixture(scope="module")
def one_shape(skipping):
    arguments = ["-k", "plain", "--benchmark-only", "7", "src", "--benchmark-json=o.json"]
    ran = skipping.nox("rocm_bench", *arguments)
    return SimpleNamespace(rows=rows(ran), result=skipping.result("rocm_bench"))


def test_a_shape_on_the_command_line_runs_alone(one_shape):
    assert one_shape.rows == ["size=7 dtype=src plain 14.00 0.5 none"]


def test_a_run_of_one_shape_is_partial(one_shape):
    assert one_shape.result["partial"]


def test_pytest_benchmarks_json_goes_into_the_checkout(skipping, one_shape):
    assert (skipping.root / "o.json").exists()


@pytest.mark.parametrize(
    ("shape", "message"),
    [(["7"], "They take 'size dtype'"), (["big", "x"], "'big' is no value for size")],
)
def test_a_wrong_shape_fails_the_job(skipping, shape, message):
    assert message in skipping.nox("rocm_bench", *shape, code=FAILED).text


@pytest.fixture(scope="module")
def regression(new_project):
    """A run on main, and then a pull request whose kernel takes 1.5 times as long."""
    project = benchmarked(new_project())
    project.commit()
    on_main = project.nox("rocm_bench")

    project.git("switch", "-c", "slower")
    project.commit(kernel(1.5))
    env = {"GITHUB_BASE_REF": "main", "GITHUB_REF": "refs/pull/7/merge"}
    sessions = ["rocm_unit", "rocm_bench", "coverage_report"]
    on_pull_request = project.run("nox", "-s", *sessions, code=1, **env)
    return SimpleNamespace(project=project, on_main=on_main, on_pull_request=on_pull_request)


def test_main_keeps_a_baseline_and_a_pull_request_does_not(regression):
    assert "Kept as the baseline of main" in regression.on_main.text
    assert "Kept" not in regression.on_pull_request.text


def test_a_benchmark_that_is_slower_than_on_the_base_branch_fails(regression):
    assert "it takes 1.50 times as long" in regression.on_pull_request.text
    assert regression.project.result("rocm_bench")["tests"]["failed"] == 3


def test_a_regression_is_measured_three_times(regression):
    assert len(regression.project.result("rocm_bench")["spans"]) == 3


def test_the_unit_job_leaves_out_the_benchmarks_under_its_folder(regression):
    assert regression.project.result("rocm_unit")["tests"]["passed"] == 1


def test_the_summary_has_the_failed_job_and_its_base(regression):
    summary = regression.project.summary

    assert summary["complete"]
    assert summary["jobs"]["rocm_bench"]["status"] == "failed"
    assert summary["benchmarks"]["rocm_bench"]["base"] == "main"


@pytest.mark.parametrize("page", ["index.html", "summary.md"])
def test_the_report_shows_regressed_and_unsupported_benchmarks(regression, page):
    text = regression.project.read(f".cardrun/report/{page}")

    assert "REGRESSED" in text
    assert "unsupported: needs float32" in text


def test_a_regression_stays_after_a_failed_run_a_stray_file_and_a_base_given_as_a_commit(project):
    first_commit = benchmarked(project).commit()
    project.git("branch", "-m", "master")
    project.nox("rocm_bench")
    project.commit(kernel(1.5))
    project.nox("rocm_bench", code=FAILED)
    project.write({"notes.txt": "x"}).git("switch", "-c", "other")

    ran = project.nox("rocm_bench", "--base", first_commit, code=FAILED)

    assert "1.50x" in ran.text


def test_a_misspelt_base_is_refused(project):
    benchmarked(project).commit()

    assert "is not in git" in project.nox("rocm_bench", "--base", "mian", code=USAGE).text


def test_waiting_for_the_device_stays_out_of_a_short_kernels_time(project):
    """A wait costs five times the kernel, and an earlier benchmark has none."""
    test = """
        import dataclasses, time, pytest, pkg
        @dataclasses.dataclass
        class Options:
            size: int
            epsilon: float = 0.5
        def test_first(benchmark): benchmark(int)
        class TestOnDevice:
            @pytest.fixture
            def synchronize(self, monkeypatch):
                monkeypatch.setattr(time, "perf_counter", lambda: pkg.device["now"])
                def wait(): pkg.device["now"] += pkg.device.pop("queued", 0) + 10e-6
                return wait
            @pytest.mark.shapes("options", [Options(2), Options(3)])
            def test_short(self, benchmark, options):
                benchmark.group = "short"
                benchmark(pkg.launch, options.size)
    """
    project.package("bench = ['tests']", {"tests/test_a.py": test} | kernel(1))

    project.nox("cpu_bench", "--benchmark-max-time=0.01")

    shapes = project.json("jobs/cpu_bench/tuning.json")["fastest"]["short"]
    microseconds = [entry["microseconds"] for entry in shapes.values()]
    assert microseconds == pytest.approx([2, 3], rel=0.02)


@pytest.fixture(scope="module")
def base_of(new_project, tmp_path_factory):
    """The base that runs on mock cards were compared with, after a run on simulated cards."""
    folder = tmp_path_factory.mktemp("probe")
    project = benchmarked(new_project(), f"{SETTINGS}probe = '{folder}/probe'")
    project.commit()
    project.nox("rocm_bench")
    simulated_model = project.result("rocm_bench")["benchmarks"]["model"]

    def run_on(model):
        cards = json.dumps([{"index": 0, "uuid": "a", "name": model, "used_mib": 0}])
        mock_program(folder, "probe", f"echo '{cards}'")
        project.nox("rocm_bench", CARDRUN_SIMULATE=0)
        return project.result("rocm_bench")["benchmarks"]["base"]

    return {
        "a card with the simulated card's name": run_on(simulated_model),
        "another model": run_on("MI300X"),
        "that model again": run_on("MI300X"),
    }


def test_simulated_cards_are_no_baseline_for_probed_cards(base_of):
    assert base_of["a card with the simulated card's name"] is None


def test_each_card_model_has_its_own_baseline(base_of):
    assert base_of["another model"] is None
    assert base_of["that model again"] == "main"


def test_a_benchmark_runs_untimed_in_the_unit_job(project):
    test = "def test_a(benchmark): assert benchmark(int) == 0 and benchmark.disabled"
    project.package("unit = ['tests']\nbench = ['tests']", {"tests/test_a.py": test})

    project.nox("cpu_unit")

    assert project.junit("cpu_unit") == {"test_a": None}


def test_a_job_that_measures_nothing_fails(project):
    project.package(
        "unit = ['tests']\nbench = ['tests']", {"tests/test_a.py": "def test_a(): pass"}
    )

    assert "Nothing was measured" in project.nox("cpu_bench", code=FAILED).text


def test_a_hung_benchmark_shows_its_stack(project):
    test = "import time\ndef test_hangs(benchmark): benchmark(time.sleep, 600)"
    project.package("bench = ['tests']\ntimeout = 4", {"tests/test_a.py": test})

    assert "Python stacks of process" in project.nox("cpu_bench", code=FAILED).text


def test_new_and_lost_measurements_are_named(project):
    benchmarked(project).commit()
    project.nox("rocm_bench")
    project.write({"tests/bench/test_add.py": BENCH.replace("(100,", "(300,")})

    project.nox("rocm_bench")

    new, lost = project.result("rocm_bench")["notes"]
    assert "no baseline for 2 measurements" in new
    assert "test_add[100-float32-plain]" in lost


def test_a_report_of_benchmarks_alone_passes_unless_a_coverage_gate_is_set(project):
    benchmarked(project).nox("rocm_bench")

    project.report()
    assert project.summary["run"] == "passed"

    assert "benchmarks run without it" in project.report("--fail-under=1", code=UNAVAILABLE).text


def test_on_a_service_benchmarks_without_a_lasting_store_read_not_gated(project):
    benchmarked(project).nox("rocm_bench", GITHUB_ACTIONS="true")

    ran = project.report("--formats=none", GITHUB_ACTIONS="true")

    assert "benchmarks not gated" in ran.text


def test_a_threshold_that_no_baseline_could_meet_is_refused(project):
    benchmarked(project, f"bench-threshold = 5\ninstall = '.'\n{SETTINGS}")

    job = project.nox("rocm_bench", GITHUB_ACTIONS="true", code=USAGE)
    workflow = project.run("cardrun", "workflow", "github", code=USAGE)

    assert "'bench-threshold' is set, and cannot be applied" in job.text
    assert "'bench-threshold' is set, and cannot be applied" in workflow.text
