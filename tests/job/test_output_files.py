"""pytest's options that name a file get the results of all of a job's processes."""

import json
from xml.etree import ElementTree

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

TEST = """
    import logging
    def test_{name}(benchmark):
        logging.warning("from {name}")
        benchmark.pedantic(len, [""], rounds=1)
        assert "{name}" == "b"
"""
OPTIONS = ["--junitxml=out/r.xml", "--log-file=out/r.log", "--benchmark-json=out/r.json"]


@pytest.fixture(scope="module")
def engine(new_project):
    files = {f"tests/cases/test_{name}.py": TEST.format(name=name) for name in "ab"}
    files["tests/unit/test_c.py"] = "def test_c(): pass"
    project = new_project().package('cases = ["tests/cases"]\nunit = ["tests/unit"]', files)
    (project.root / "out").mkdir()
    settings = 'dependencies=["pytest-benchmark"]'
    project.nox("cpu_1card", "--set", settings, "--benchmark-enable", *OPTIONS, code=FAILED)
    return project


def names_in(file):
    return [case.get("name") for case in ElementTree.parse(file).iter("testcase")]


def test_the_junit_file_has_every_test(engine):
    assert sorted(names_in(engine.root / "out/r.xml")) == ["test_a", "test_b"]
    assert engine.read("out/r.xml").count("<failure") == 1


def test_the_log_file_has_every_process(engine):
    assert "from a" in engine.read("out/r.log")
    assert "from b" in engine.read("out/r.log")


def test_the_benchmarks_file_has_every_benchmark(engine):
    benchmarks = json.loads(engine.read("out/r.json"))["benchmarks"]

    assert sorted(benchmark["name"] for benchmark in benchmarks) == ["test_a", "test_b"]


def test_each_of_several_jobs_gets_a_file_of_its_own(engine):
    engine.run("nox", "-s", "cpu_unit", "cpu_1card", "--", "--junitxml=out/all.xml", code=1)

    assert names_in(engine.root / "out/all.cpu_unit.xml") == ["test_c"]
    assert len(names_in(engine.root / "out/all.cpu_1card.xml")) == 2
