import codecs

import pytest

from throwaway import PYPROJECT

pytestmark = pytest.mark.slow


FAKE = 'echo "$PWD $VIRTUAL_ENV $A $(echo $MODE)" >> "$CALLS"; touch dist/pkg-1-py3-none-any.whl'


def test_the_wheel_is_reused_until_something_that_decides_it_changes(project, tmp_path):
    calls = tmp_path / "calls"
    project.package("build = 'sh build.sh'\nbackends.cpu.env.A = 'one'", {"build.sh": FAKE})

    def builds(*args, **env):
        project.nox("cpu_build", *args, CALLS=calls, **env)
        return len(calls.read_text().splitlines())

    assert builds() == builds(UNRELATED="x") == 1
    assert builds(CFLAGS="-O3") == 2
    assert builds(MODE="debug") == 3
    assert builds("--set", "env={A = 'two'}") == 4
    assert builds("--set", "build=sh ./build.sh") == 5
    assert builds("--fresh") == 6
    project.write({"src/pkg/new.py": ""})
    assert builds() == builds() == 7
    rows = [line.split() for line in calls.read_text().splitlines()]
    assert [row[2] for row in rows[2:5]] == ["one", "two", "one"]
    # Compiler caches go by path.
    assert len({(row[0], row[1]) for row in rows}) == 1


def test_a_fixed_version_outlives_a_commit_and_a_byte_order_mark(project):
    project.package("", {"pyproject.toml": codecs.BOM_UTF8 + PYPROJECT.encode()}).commit()
    assert "Built pkg-1.0" in project.nox("cpu_build").text
    project.commit()
    assert "Reusing the wheel" in project.nox("cpu_build").text


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ("build = 'echo no compiler; exit 7'", "failed", "exited with code 7:"),
        ("build = 'true'", "failed", "left 0 wheels"),
        ("build = 'touch dist/a.whl dist/b.whl'", "failed", "left 2 wheels: a.whl, b.whl"),
        ("build-dir = 'src'", "error", "no pyproject.toml or setup.py in 'src'"),
        ("python = 'python2.99'", "error", "The interpreter 'python2.99' was not found"),
        ("python = '3.99'", "error", "The interpreter '3.99' was not found"),
        ("image = 'vendor/ci'\ncontainer-engine = 'nothing'", "error", "nothing is not on PATH"),
    ],
)
def test_a_build_that_cannot_be_gives_one_message(project, settings, status, message):
    project.package(settings, {"dist/stale-0-py3-none-any.whl": ""})
    assert (
        project.nox(
            "cpu_build", code=1 if status == "failed" else 2 if "build-dir" in settings else 3
        ).text.count(message)
        == 1
    )
    assert project.result("cpu_build")["status"] == status


def test_one_nox_run_tries_a_failing_build_once(project, tmp_path):
    settings = f"build = 'echo >> {tmp_path}/calls; false'\nunit = ['tests']"
    project.package(settings, {"tests/test_a.py": "def test(): pass"})
    project.run("nox", "-t", "cpu", code=1)
    assert (tmp_path / "calls").read_text() == "\n"
    assert project.junit("cpu_unit")["cpu_unit"][0] == "failure"
    assert project.summary["inputs"][0]["status"] == "absent"
