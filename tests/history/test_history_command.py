"""`cardrun history` and the report, after real jobs."""

import json

import pytest

from cardrun.report.pages.history_tables import make_tables
from histories import ran
from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

SETTINGS = 'cases = ["tests"]\nsimulate = 2\nbackends.cuda.cards = [2]'
PASSES = "import pkg\ndef test_a(): pass\ndef test_b(): pass\n"
A_FAILS = PASSES.replace("test_a(): pass", "test_a(): assert 0")


@pytest.fixture(scope="module")
def month(new_project):
    """Main passes, then breaks one test. A pull request breaks the other, and runs twice."""
    project = new_project().package(SETTINGS, {"src/pkg/__init__.py": "A = 1\n"})
    project.commit({"tests/test_x.py": PASSES})
    project.nox("cuda_2cards", CARDRUN_RUN=1)
    project.report("--formats=json", CARDRUN_RUN=1)

    project.breaking_commit = project.commit({"tests/test_x.py": A_FAILS})
    project.nox("cuda_2cards", code=FAILED, CARDRUN_RUN=2)

    project.git("checkout", "-q", "-b", "change")
    project.commit({"tests/test_x.py": A_FAILS.replace("pass", "assert 0, 'other'")})
    pull_request = {"CARDRUN_RUN": 3, "CARDRUN_PULL_REQUEST": 7}
    for _ in range(2):
        project.nox("cuda_2cards", code=FAILED, **pull_request)
    project.report("--formats=json", **pull_request)
    return project


def as_json(project, *words):
    return json.loads(project.run("cardrun", "history", "--json", *words).text)


def test_the_json_has_the_branchs_runs(month):
    document = as_json(month)

    (test,) = document["tests"]
    assert (document["format"], document["runs"]) == (1, 2)
    assert document["card_hours"] == document["simulated_card_hours"] > 0
    assert (test["id"], test["backend"]) == ("tests/test_x.py::test_a", "cuda")
    assert (test["runs"], test["failed"], test["flaky"]) == (2, 1, 0)
    assert test["failing_since"]["commit"] == month.breaking_commit
    assert [point["value"] for point in document["coverage"][0]["points"]] == [100]


def test_a_rerun_adds_a_record(month):
    assert as_json(month, "--pull-requests")["runs"] == 4


def test_the_terminal_names_the_commit_and_the_page(month):
    text = month.run("cardrun", "history").text

    assert f"fails on main since {month.breaking_commit[:7]}" in text
    assert "on simulated cards" in text
    assert "test_a" in month.read(".cardrun/history/index.html")


def test_the_report_tells_a_new_failure_from_the_bases(month):
    page = month.read(".cardrun/report/index.html")

    assert f"fails on main too, since {month.breaking_commit[:7]}" in page
    assert ">new<" in page


def test_clean_keeps_the_history(past):
    past.job(ran("tests/test_a.py::test_a"))

    past.project.run("cardrun", "clean", "--days=0")

    assert past.overview().runs == 1


def test_a_page_of_the_users_is_not_overwritten(past):
    past.project.write({"site/index.html": "mine"})

    refused = past.project.run("cardrun", "history", "--out=site", code=USAGE)

    assert "no earlier history page" in refused.text
    assert past.project.read("site/index.html") == "mine"


def test_a_period_must_be_a_number(past):
    assert "--days must be" in past.project.run("cardrun", "history", "--days=x", code=USAGE).text


def test_the_tables_count_reruns_quarantine_and_simulated_cards_apart(past):
    past.job(ran("tests/test_a.py::test_shaky", "failed"), origin={"commit": 1})
    past.job(ran("tests/test_a.py::test_shaky"), origin={"commit": 1})
    past.job(ran("tests/test_a.py::test_known", "failed", quarantine="why"))
    past.job(ran("tests/test_a.py::test_other"), simulated=True)

    tables = {table.title: table.rows for table in make_tables(past.overview())}
    tests = {row.cells[0].rpartition("_")[2]: row for row in next(iter(tables.values()))}

    assert [str(cell) for cell in tests["shaky"].cells[4:6]] == ["0", "1"]
    assert "in quarantine" in tests["known"].cells[-1] and not tests["known"].stands_out
    assert {str(row.cells[2]) for row in tables["Card-hours by day (UTC)"]} == {"0.0083", "0.0028"}
