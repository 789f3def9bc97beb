import pytest

from throwaway import FAILED, PYPROJECT, UNAVAILABLE, USAGE

pytestmark = pytest.mark.slow

CODE = "src/pkg/__init__.py"
TEST = "tests/test_a.py::test_value"
CHECK = """
    import os, pathlib, pkg
    def test_value(record_property):
        record_property("speed", pkg.SPEED)
        once = pathlib.Path(os.environ["MARKS"], "flaked")
        if pkg.FLAKY and not once.exists():
            once.touch()
            assert False
        assert pkg.VALUE == 1
    def test_neighbour():
        assert False
"""
SETTINGS = 'unit = ["tests"]\nmeasure = false\nmetrics.speed.better = "higher"'


def code(value=1, speed=100, flaky=False):
    return {CODE: f"VALUE = {value}\nSPEED = {speed}\nFLAKY = {flaky}\n"}


@pytest.fixture
def repo(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKS", str(tmp_path))
    project.package(SETTINGS, code() | {"tests/test_a.py": CHECK})
    project.first = project.commit()
    return project


def bisect(repo, *args, **options):
    return repo.run("cardrun", "bisect", "cpu_unit", TEST, *args, **options).text


def test_the_guilty_commit_is_found_among_broken_and_flaky_ones(repo):
    repo.commit({"pyproject.toml": PYPROJECT.replace("flit_core.buildapi", "missing")})
    repo.commit({"pyproject.toml": PYPROJECT, CODE: "def broken(:"})
    repo.commit(code(flaky=True))
    guilty = repo.commit(code(value=2))
    repo.commit({"tests/test_a.py": "def test_other(): pass"})
    repo.commit({"tests/test_a.py": CHECK})
    repo.write({CODE: "uncommitted"})
    before = repo.git("status", "--porcelain"), sorted((repo.root / ".git").rglob("*"))

    text = bisect(repo, "--good", repo.first)

    assert text.endswith(f"First bad commit: {guilty}\n")
    assert "its failure did not repeat" in text
    assert (repo.git("status", "--porcelain"), sorted((repo.root / ".git").rglob("*"))) == before
    assert "0 runs" in repo.run("cardrun", "history").text


def test_the_range_comes_from_the_history(repo):
    assert "--good" in bisect(repo, code=USAGE)
    repo.nox("cpu_unit", code=FAILED)
    guilty = repo.commit(code(value=2))
    repo.commit()
    repo.nox("cpu_unit", code=FAILED)
    repo.commit(code())

    assert guilty in bisect(repo).splitlines()[-1]


def test_a_metrics_regression_is_found(repo):
    repo.commit(code(speed=99))
    guilty = repo.commit(code(speed=80))
    repo.commit(code(speed=81))

    assert guilty in bisect(repo, "--good", repo.first).splitlines()[-1]


def test_no_commit_is_blamed_where_an_untested_one_may_be_guilty(repo):
    broken = repo.commit({"pyproject.toml": PYPROJECT.replace("flit_core.buildapi", "missing")})
    last = repo.commit({"pyproject.toml": PYPROJECT} | code(value=2))

    text = bisect(repo, "--good", repo.first, code=UNAVAILABLE)

    assert text.split()[-4::2] == [broken, last]


def test_both_ends_are_checked(repo):
    repo.commit()
    assert "passes the test" in bisect(repo, "--good", repo.first, code=UNAVAILABLE)

    failing = repo.commit(code(value=2))
    repo.commit()
    assert "fails the test too" in bisect(repo, "--good", failing, code=UNAVAILABLE)


def test_an_interrupted_search_goes_on(repo):
    guilty = repo.commit(code(value=2))
    repo.commit()
    process = repo.start("cardrun", "bisect", "cpu_unit", TEST, "--good", repo.first)
    next(line for line in process.stdout if line.startswith("Trying"))
    process.terminate()
    process.communicate()
    log = repo.root / f".cardrun/jobs/bisect/{repo.first[:12]}.log"
    before = log.read_text()

    text = bisect(repo, "--good", repo.first)

    assert guilty in text.splitlines()[-1]
    assert log.read_text() == before


def test_an_earlier_failure_of_another_kind_is_not_blamed(repo):
    repo.commit()
    repo.commit({CODE: "SPEED = 100"})
    repo.commit(code())
    guilty = repo.commit(code(value=2))

    assert guilty in bisect(repo, "--good", repo.first).splitlines()[-1]


@pytest.mark.parametrize("is_side_guilty", [True, False])
def test_a_merged_branch_is_blamed_only_if_it_broke_the_test(repo, is_side_guilty):
    fork = repo.commit() if is_side_guilty else repo.commit(code(value=2))
    repo.git("checkout", "-qb", "side")
    on_side = repo.commit(code(value=3) if is_side_guilty else {"a.md": ""})
    repo.commit({"b.md": ""})
    repo.git("checkout", "-q", "main")
    good = repo.commit({"c.md": fork} | code())
    repo.git("merge", "-q", "--no-edit", "side")
    last = repo.commit() if is_side_guilty else repo.commit(code(value=2))

    text = bisect(repo, "--good", good)

    assert (on_side if is_side_guilty else last) in text.splitlines()[-1]
