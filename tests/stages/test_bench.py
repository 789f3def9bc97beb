import json

import pytest

from throwaway import stand_in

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
        assert "site-packages" in pkg.__file__ and "_cardrun.measure" not in sys.modules
        if (how, dtype) == ("vector", "float16"):
            pytest.skip("needs float32")
        benchmark.extra_info["bytes"] = 1000 * size
        benchmark.pedantic(pkg.launch, [size * (2 if how == "plain" else 1)], rounds=3)
"""


def kernel(factor):
    return {"src/pkg/__init__.py": KERNEL.format(factor=factor)}


def benchmarked(project, settings=SETTINGS):
    files = {"tests/bench/conftest.py": CONFTEST, "tests/bench/test_add.py": BENCH}
    files["tests/test_unit.py"] = "import pkg\ndef test(): pkg.launch(1)"
    return project.package(settings, files | kernel(1))


def rows(ran):
    return [" ".join(line.split()) for line in ran.text.splitlines() if line.startswith("size=")]


def test_a_sweep_and_one_shape(project):
    benchmarked(project).write({"pytest.ini": "[pytest]\naddopts = --benchmark-skip"})
    assert rows(project.nox("rocm_bench")) == [
        "size=100 dtype=float32 vector 100.00 1 none fastest",
        "size=100 dtype=float32 plain 200.00 0.5 none",
        "size=200 dtype=float16 plain 400.00 0.5 none fastest",
        "size=200 dtype=float16 vector unsupported: needs float32",
    ]
    tuning = project.json("jobs/rocm_bench/tuning.json")
    (fastest,) = tuning["fastest"].values()
    assert tuning["simulated"] and not tuning["partial"]
    assert {shape: each["implementation"] for shape, each in fastest.items()} == {
        "size=100 dtype=float32": "vector",
        "size=200 dtype=float16": "plain",
    }
    assert "There is no baseline" in project.result("rocm_bench")["notes"][0]

    one = project.nox(
        "rocm_bench", "-k", "plain", "--benchmark-only", "7", "src", "--benchmark-json=o.json"
    )
    assert rows(one) == ["size=7 dtype=src plain 14.00 0.5 none fastest"]
    assert (project.root / "o.json").exists()
    assert project.result("rocm_bench")["partial"]
    assert "They take 'size dtype'" in project.nox("rocm_bench", "7", code=1).text
    assert "'big' is no value for size" in project.nox("rocm_bench", "big", "x", code=1).text


def test_the_gate_compares_with_the_base_branch_and_shows_in_the_report(project):
    benchmarked(project).commit()
    assert "Kept as the baseline of main" in project.nox("rocm_bench").text
    project.git("switch", "-c", "faster")
    project.commit(kernel(1.5))
    pull_request = {"GITHUB_BASE_REF": "main", "GITHUB_REF": "refs/pull/7/merge"}

    ran = project.run(
        "nox", "-s", "rocm_unit", "rocm_bench", "coverage_report", code=1, **pull_request
    )

    assert "it takes 1.50 times as long" in ran.text and "Kept" not in ran.text
    assert project.result("rocm_unit")["tests"]["passed"] == 1
    assert project.result("rocm_bench")["tests"]["failed"] == 3
    assert len(project.result("rocm_bench")["spans"]) == 3
    assert (
        project.summary["complete"] and project.summary["jobs"]["rocm_bench"]["status"] == "failed"
    )
    assert project.summary["benchmarks"]["rocm_bench"]["base"] == "main"
    for page in ("index.html", "summary.md"):
        text = (project.root / ".cardrun/report" / page).read_text()
        assert "REGRESSED" in text and "unsupported: needs float32" in text


def test_no_stray_file_or_way_to_name_the_base_clears_a_regression(project):
    first = benchmarked(project).commit()
    project.git("branch", "-m", "master")
    project.nox("rocm_bench")
    project.commit(kernel(1.5))
    project.nox("rocm_bench", code=1)
    project.write({"notes.txt": "x"}).git("switch", "-c", "other")
    assert "1.50x" in project.nox("rocm_bench", "--base", first, code=1).text
    assert "is not in git" in project.nox("rocm_bench", "--base", "mian", code=2).text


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
    short = project.json("jobs/cpu_bench/tuning.json")["fastest"]["short"]
    assert [each["microseconds"] for each in short.values()] == pytest.approx([2, 3], rel=0.02)


def test_simulated_cards_and_other_models_are_no_baseline(project, tmp_path):
    def on(name):
        cards = json.dumps([{"index": 0, "uuid": "a", "name": name, "used_mib": 0}])
        stand_in(tmp_path, "probe", f"echo '{cards}'")
        project.nox("rocm_bench", CARDRUN_SIMULATE=0)
        return project.result("rocm_bench")["benchmarks"]

    benchmarked(project, f"{SETTINGS}probe = '{tmp_path}/probe'").commit()
    project.nox("rocm_bench")
    model = project.result("rocm_bench")["benchmarks"]["model"]
    assert on(model)["base"] is None
    assert on("MI300X")["base"] is None
    assert on("MI300X")["base"] == "main"


def test_one_file_serves_as_test_and_as_benchmark(project):
    test = "def test_a(benchmark): assert benchmark(int) == 0 and benchmark.disabled"
    project.package("unit = ['tests']\nbench = ['tests']", {"tests/test_a.py": test})
    project.nox("cpu_unit")
    project.write({"tests/test_a.py": "def test_a(): pass"})
    assert "Nothing was measured" in project.nox("cpu_bench", code=1).text


def test_a_hung_benchmark_shows_its_stack(project):
    test = "import time\ndef test_hangs(benchmark): benchmark(time.sleep, 600)"
    project.package("bench = ['tests']\ntimeout = 4", {"tests/test_a.py": test})
    assert "Python stacks of process" in project.nox("cpu_bench", code=1).text


def test_new_and_lost_measurements_are_named(project):
    benchmarked(project).commit()
    project.nox("rocm_bench")
    project.write({"tests/bench/test_add.py": BENCH.replace("(100,", "(300,")})
    project.nox("rocm_bench")
    new, lost = project.result("rocm_bench")["notes"]
    assert "no baseline for 2 measurements" in new and "test_add[100-float32-plain]" in lost
    assert "benchmarks run without it" in project.report(code=3).text
