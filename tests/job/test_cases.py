"""One job on eight simulated cards: what its cases get, and which cases it leaves out."""

import json

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

SETTINGS = """
    cases = ["tests"]
    simulate = 8
    case-cards = 1
    timeout = 100
    backends.xpu.cards = [8]
    [exclude]
    "tests/test_listed.py" = "listed"
    "tests/test_ids.py::test_t[fp8]" = "no fp8"
    "tests/test_ids.py::test_t[fp4]" = "gone"
    "tests/gone.py" = "gone"
"""
# It notes what it got, and ends only when three such cases have started.
WAITS_FOR_THE_OTHERS = """
    import json, os, pathlib, time, pytest
    {marker}
    def test_{name}(cards, port):
        notes = pathlib.Path(os.environ["NOTES"])
        (notes / "{name}.json").write_text(json.dumps(dict(cards=cards, port=port, env=dict(os.environ))))
        while len(list(notes.glob("*.json"))) < 3:
            time.sleep(0.05)
"""
MUST_NOT_BE_IMPORTED = """
    import pytest
    raise SystemExit
    pytestmark = pytest.mark.{marker}
    def test_{name}(): pass
"""
MARKED_AT_RUN_TIME = """
    import pytest
    @pytest.mark.parametrize('n', [pytest.param(0, marks=pytest.mark.cards(2))])
    def test_late(n): pass
"""
WITH_IDS = """
    import pytest
    @pytest.mark.parametrize('t', ['fp8', 'fp16'])
    def test_t(t): assert t != 'fp8'
"""
FILES = {
    "tests/test_wide.py": WAITS_FOR_THE_OTHERS.format(name="wide", marker="@pytest.mark.cards(3)"),
    "tests/test_two.py": WAITS_FOR_THE_OTHERS.format(name="two", marker="@pytest.mark.cards(2)"),
    "tests/test_plain.py": WAITS_FOR_THE_OTHERS.format(name="plain", marker=""),
    "tests/test_skip.py": MUST_NOT_BE_IMPORTED.format(
        name="skip", marker="skip_backend('xpu', reason='no kernel')"
    ),
    "tests/test_huge.py": MUST_NOT_BE_IMPORTED.format(name="huge", marker="cards(16)"),
    "tests/test_listed.py": MUST_NOT_BE_IMPORTED.format(name="listed", marker="cards(1)"),
    "tests/test_late.py": MARKED_AT_RUN_TIME,
    "tests/test_ids.py": WITH_IDS,
}


@pytest.fixture(scope="module")
def job(new_project):
    project = new_project().package(SETTINGS, FILES)
    project.nox("xpu_8cards", NOTES=project.root.parent, code=FAILED)
    return project


@pytest.fixture
def given_to(job):
    return {name: json.loads(job.read(f"../{name}.json")) for name in ("wide", "two", "plain")}


@pytest.fixture
def junit(job):
    return job.junit("xpu_8cards")


def test_cases_run_side_by_side(junit):
    assert junit["test_wide"] is None
    assert junit["test_two"] is None
    assert junit["test_plain"] is None


def test_a_case_gets_an_aligned_group_with_the_cards_that_it_asked_for(given_to):
    assert given_to["wide"]["cards"] == [0, 1, 2, 3]
    assert given_to["two"]["cards"] == [4, 5]
    assert len(given_to["plain"]["cards"]) == 1


def test_a_cases_port_is_in_its_range(given_to):
    for case in given_to.values():
        first, last = case["env"]["CARDRUN_PORTS"].split("-")
        assert int(first) <= case["port"] <= int(last)


def test_variables_name_a_cases_cards_and_backend(given_to):
    for case in given_to.values():
        indices = ",".join(str(card) for card in case["cards"])
        assert case["env"]["XPU_VISIBLE_DEVICES"] == indices
        assert case["env"]["CARDRUN_CARDS"] == indices
        assert case["env"]["CARDRUN_BACKEND"] == "xpu"
        assert case["env"]["CARDRUN_SIMULATED"] == "1"


def test_each_case_has_its_own_temporary_folder(given_to):
    assert len({case["env"]["TMPDIR"] for case in given_to.values()}) == 3


def test_a_case_that_skips_this_backend_is_not_imported(junit):
    assert junit["test_skip"] == ("skipped", "no kernel")


def test_an_excluded_file_is_not_imported(junit):
    assert junit["test_listed"] == ("skipped", "listed")


def test_one_parameter_can_be_excluded(junit):
    assert junit["test_t[fp8]"] == ("skipped", "no fp8")


def test_a_case_that_fits_no_job_is_named(junit):
    assert "fits no job" in junit["test_huge"][1]


def test_a_cards_marker_that_shows_only_at_run_time_is_named(junit):
    assert "only at run time" in junit["test_late[0]"][1]


def test_the_result_counts_every_case(job):
    assert job.result("xpu_8cards")["tests"] == {"passed": 4, "failed": 2, "skipped": 3, "flaky": 0}


def test_exclusions_that_match_nothing_are_noted(job):
    notes = [note for note in job.result("xpu_8cards")["notes"] if "in 'exclude'" in note]
    quoted = [note.split("'")[1] for note in notes]

    assert quoted == ["tests/gone.py", "tests/test_ids.py::test_t[fp4]"]


def test_durations_are_stored_by_file_and_number_of_cards(job):
    seconds = job.json("store/durations/simulated/xpu/xpu_8cards.json")["seconds"]

    assert seconds["tests/test_wide.py@4"] > 0
