import json
import re
import shutil

import pytest

from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

SETTINGS = """
unit = ["tests"]
measure = false
[metrics.gsm8k]
better = "higher"
"""
# Each run of the test takes the next of the values in the file that SCORES names.
TEST = """
    import os, pathlib
    def test_score(record_property):
        file = pathlib.Path(os.environ["SCORES"])
        first, *others = file.read_text().split()
        file.write_text(" ".join(others or [first]))
        if first != "none":
            record_property("gsm8k", first)
"""
ID = "tests/test_a.py::test_score"


def run(project, scores, *args, **options):
    file = project.root.with_name("scores")
    file.write_text(scores)
    return project.nox("cpu_unit", *args, SCORES=file, **options).text


@pytest.fixture(scope="module")
def _ten_nights(new_project):
    project = new_project().package(SETTINGS, {"tests/test_a.py": TEST})
    project.commit()
    for night in range(10):
        run(project, f"0.94{night % 3}")
    shutil.copytree(project.root / ".cardrun/store", project.root.with_name("ten-nights"))
    return project, project.git("rev-parse", "HEAD")


@pytest.fixture
def gated(_ten_nights):
    project, commit = _ten_nights
    project.git("reset", "--hard", commit)
    shutil.rmtree(project.root / ".cardrun/store")
    shutil.copytree(project.root.with_name("ten-nights"), project.root / ".cardrun/store")
    return project


def test_a_regression_fails_until_its_line_is_in_the_settings(gated):
    guilty = gated.commit()
    run(gated, "0.90", code=FAILED)
    gated.commit()
    text = run(gated, "0.91 0.90", code=FAILED)

    assert "gsm8k is 0.9, and its usual range on main is 0.9316 to 0.9504." in text
    assert f"First bad commit: {guilty[:12]}" in text
    assert gated.result("cpu_unit")["metrics"] == [{"test": ID, "name": "gsm8k", "value": 0.9}]

    gated.commit({"cardrun.toml": SETTINGS + re.search(r"(?m)^accepted = .*", text)[0]})
    run(gated, "0.9")
    run(gated, "0.88", code=FAILED)


def test_a_value_that_a_second_run_does_not_confirm_is_only_flaky(gated):
    run(gated, "0.5 0.94")

    assert gated.result("cpu_unit")["tests"]["flaky"] == 1
    run(gated, "0.90", code=FAILED)


def test_retries_give_a_regression_no_third_chance(gated):
    run(gated, "0.5 0.5 0.94", "--set=retries=3", code=FAILED)


def test_a_pull_request_is_blamed_only_for_what_its_base_lacks(gated):
    run(gated, "0.90", code=FAILED, CARDRUN_PULL_REQUEST=1)
    run(gated, "0.90", code=FAILED)

    assert "It has regressed on main too" in run(gated, "0.90", CARDRUN_PULL_REQUEST=1)
    run(gated, "0.85", code=FAILED, CARDRUN_PULL_REQUEST=1)


def test_a_missing_value_and_one_that_is_no_number_are_named(gated):
    assert f"not in this run: gsm8k of {ID}" in run(gated, "none")
    assert "gsm8k is 'nan', not a finite number" in run(gated, "nan", code=FAILED)
    assert gated.result("cpu_unit")["metrics"] == []
    run(gated, "nan", CARDRUN_PULL_REQUEST=1)


def test_the_history_has_the_values_and_their_usual_range(gated):
    run(gated, "0.90", code=FAILED)

    (trend,) = json.loads(gated.run("cardrun", "history", "--json").text)["metrics"]

    assert (trend["test"], trend["name"], len(trend["points"])) == (ID, "gsm8k", 11)
    assert trend["points"][-1]["regressed"]
    assert trend["usual"] == pytest.approx([0.941 * 0.99, 0.941 * 1.01])


@pytest.mark.parametrize("capture", ["fd", "no", "sys"])
def test_a_pattern_takes_each_tests_last_value_from_any_program(project, capture):
    settings = f"pytest-args = ['--capture={capture}']\n{SETTINGS}pattern = 'Accuracy: ([0-9.]+)'"
    tests = """
        import os
        def test_a(): print("Accuracy: 0.1\\nAccuracy: 0.5.")
        def test_b(): os.system("echo Accuracy: 0.7 >&2")
        def test_c(): pass
    """
    project.package(settings, {"tests/test_a.py": tests}).nox("cpu_unit")

    values = {each["test"][-1]: each["value"] for each in project.result("cpu_unit")["metrics"]}
    assert values == {"a": 0.5, "b": 0.7}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs better"),
        ("better = 'lower'\npattern = 'a'", "a regular expression with a group"),
    ],
)
def test_a_wrong_table_is_refused(project, table, message):
    project.package(f"[metrics.a]\n{table}")

    assert message in project.run("cardrun", "config", code=USAGE).text
