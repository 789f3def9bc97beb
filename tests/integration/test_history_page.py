"""The history's page in a real browser. The history is generated."""

import random
import re

import pytest

from browser import PHONE
from cardrun.model.metrics import JudgedMetric
from cardrun.report.pages.history_page import write_history_page
from histories import Past, ran

HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="document.title=1"></svg>'
LONG = "tests/entrypoints/openai/test_chat_completions.py::test_streaming_with_tools[llama-70b-fp8]"


def generate_month(past):
    generator = random.Random(0)
    for run in range(40):
        where = {"days_ago": 28 - run * 0.7, "host": f"runner{run % 2}"}
        tests = [
            ran(
                LONG, "flaky" if run % 6 == 0 else "passed", 200, message="TimeoutError: no answer"
            ),
            ran("tests/test_rope.py::test_long", "failed" if run > 35 else "passed", 30 + run),
            ran(f"tests/test_a.py::test[{HOSTILE}]", "failed" if run == 3 else "passed", 1),
            ran("tests/test_b.py::test_restart", quarantine=HOSTILE),
        ]
        score = generator.gauss(0.94 if run < 37 else 0.91, 0.004)
        metric = JudgedMetric(LONG, "gsm8k", score, "", "higher", (0.93, 0.95), run >= 37)
        fields = {"cards": range(8), "seconds": 600 + run * 9, "judged_metrics": [metric]}
        past.job(*tests, job="cuda_8cards", model="H100", **fields, **where)

        medians = {
            "bench/test_norm.py::test_norm[fused]": 11e-6 * 1.01**run * generator.uniform(1, 1.03),
            "bench/test_rope.py::test_rope[fused]": 48e-6 * generator.uniform(1, 1.03),
            "bench/test_sum.py::test_sum[fused]": 29e-6 if run == 39 else 10e-6,
        }
        past.job(job="cuda_bench", benchmarks=medians, seconds=120, **where)
        past.coverage(81 + run / 20 + generator.random() / 4)


@pytest.fixture(scope="module")
def page(new_project):
    past = Past(new_project())
    generate_month(past)
    write_history_page(past.overview(), HOSTILE, past.project.root / "index.html")
    return past.project.root / "index.html"


def test_it_has_each_table(browser, page):
    assert browser.open(page).texts("h2") == [
        "Failing and flaky tests, by the card time that they cost",
        "Tests in quarantine",
        "Files that got slower",
        "Failures by host and card",
        "Metrics",
        "Benchmarks",
        "Coverage",
        "Card-hours by job",
        "Card-hours by day (UTC)",
    ]


def test_users_text_stays_text_and_nothing_is_fetched(browser, page):
    browser.open(page)

    assert HOSTILE in browser.text("h1")
    assert HOSTILE in browser.text("section")
    assert (browser.requests, browser.errors) == ([page.as_uri()], [])


def test_a_click_sorts_the_tests_by_their_failures(browser, page):
    browser.open(page)
    assert browser.text("section td").startswith(LONG)

    browser.click("section th:nth-child(5) button")

    assert browser.text("section td").startswith("tests/test_rope.py::test_long")


def test_a_slowing_benchmarks_line_rises(browser, page):
    line = browser.open(page).each(".stands-out polyline", "element.getAttribute('points')")
    depths = [float(corner.split(",")[1]) for corner in line[-1].split()]

    assert len(depths) == 40
    assert depths[0] > depths[20] > depths[-1]


def test_a_benchmark_that_has_just_slowed_says_by_how_much(browser, page):
    (row,) = [text for text in browser.open(page).texts("tr") if "test_sum" in text]

    assert row.endswith("29 us +190.0% +0.0% slower")


def test_a_trend_has_a_scale_dates_commits_and_its_usual_range(browser, page):
    browser.open(page, PHONE)
    chart = browser.text(".chart")

    assert re.fullmatch(
        r"0\.95\d* 0\.9\d*( \d{4}-\d\d-\d\d c\d+){2} 40 runs;.*0.93 to 0.95.*", chart
    )
    assert browser.boxes(".usual")[0]["bottom"] < browser.boxes("circle.bad")[0]["top"]


def test_it_fits_a_phone_with_each_verdict_on_the_screen(browser, page):
    browser.open(page, PHONE).unfold()

    assert browser.width == PHONE[0]
    assert "slower" in browser.texts(".stands-out td:last-child")
