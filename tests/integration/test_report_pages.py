"""The report as a reader sees it, in chromium, at a desk and on a phone."""

import re
import shlex
import shutil
from dataclasses import replace

import pytest

from browser import DESKTOP, PHONE
from cardrun.model.benchmarks import Benchmarks, Figures, Timing
from cardrun.model.metrics import JudgedMetric
from cardrun.model.results import JobReason, Outcome, Reason, Shard, Span, Status
from made_up_runs import COMMIT, LOG, busy_cards, failed, job_folder, passed, result
from throwaway import FAILED, PYPROJECT

SETTINGS = """
    unit = ["tests"]
    cases = ["tests"]
    backends.cuda.cards = [1, 8]
"""
KERNELS = "pkg/layers/attention/paged_attention_kernels.py"
ODD_NAME = "pkg/a:b#c.py"
# Lines 3, 4, 9 and 30 change. Line 6 does not, and no job runs it.
CHANGED = (3, 4, 9, 30)
RAN = {KERNELS: [1, 2, 5, 9], ODD_NAME: [1]}
MARKUP = '<img src="http://127.0.0.1:9/a" onerror="document.title=1"></pre></details><h1>x</h1>'


def kernels(changed=()):
    lines = [f"value_{n} = {'new' if n in changed else 'old'!r}" for n in range(1, 41)]
    return "\n".join(lines) + f"\nlong_line = '{'x' * 150}'\n"


def green(folder, *jobs):
    for job in jobs or ("cuda_unit", "cuda_1card", "cuda_8cards"):
        job_folder(folder, result(job, passed()), RAN)


def red(folder):
    green(folder, "cuda_1card")
    sick = [
        failed(f"tests/models/test_llama.py::test_decode[{n}]", f"OSError: ECC error at {hex(n)}")
        for n in range(300)
    ]
    tests = [*sick, failed(), failed("tests/test_a.py::test_shaky", outcome=Outcome.FLAKY)]
    job_folder(folder, result("cuda_8cards", *tests), RAN, {LOG: "the process's log\n" * 900})
    job_folder(folder, result("cuda_unit", passed()), RAN)


def absent_job(folder):
    green(folder, "cuda_unit", "cuda_1card")


def shards(folder):
    absent_job(folder)
    for index, lines in {1: [1, 11, 12, 13], 2: [1, 13, 14]}.items():
        shard = result("cuda_8cards", passed(), shard=Shard(index, 3))
        job_folder(folder, shard, {KERNELS: lines})


def failed_build(folder):
    cause = "The build failed. Its log ends:\nops.cu(12): error: no instance of half8"
    for job in ("cuda_unit", "cuda_1card", "cuda_8cards"):
        ending = {"status": Status.FAILED, "reason": JobReason.BUILD_FAILED, "cause": cause}
        job_folder(folder, result(job, **ending))


def cancelled(folder):
    absent_job(folder)
    ending = {"status": Status.ERROR, "reason": JobReason.CANCELLED, "cause": "It got SIGTERM."}
    job_folder(folder, result("cuda_8cards", passed(), **ending), RAN)


def allowed(folder):
    absent_job(folder)
    job_folder(folder, result("cuda_8cards", failed(), allowed_to_fail=True), RAN)


def damaged(folder):
    green(folder, "cuda_unit")
    bundle = job_folder(folder, result("cuda_1card", passed()), RAN)
    bundle.write_bytes(bundle.read_bytes()[:200])


def benchmarks(folder):
    name = "tests/bench/test_skip_layer_norm.py::test_skip_layer_norm"
    shape = "batch=8 sequence=2048 hidden=4096 dtype=float16"
    best = Timing(name, name, shape, "vectorised_half8", Figures(2e-5, 2e-5, 0), bytes=1e7)
    timings = [
        replace(best, fastest=True, ratio=1.01, limit=1.2),
        replace(best, implementation="composable_kernel", ratio=1.7, limit=1.2),
    ]
    job_folder(folder, result("cuda_bench", passed(), benchmarks=Benchmarks("A", "main", timings)))


def bars(folder, count=115):
    green(folder, "cuda_1card")
    unit_tests = [passed(f"tests/unit/test_{n}.py::test", seconds=n) for n in (9, 700, 70)]
    job_folder(folder, result("cuda_unit", *unit_tests), RAN)
    spans = busy_cards(count)
    tests = [passed(f"{span.name}::test") for span in spans]
    job_folder(
        folder,
        result("cuda_8cards", *tests, cards=list(range(8)), spans=spans, card_seconds=7200),
        RAN,
    )


def many_bars(folder):
    bars(folder, 2000)


def markup(folder):
    server_log = "logs/001-test_a/server.log"
    detail = f"{MARKUP}\n----- Captured stdout call -----\n{MARKUP}"
    tests = [
        failed(f"tests/test_a.py::test[{MARKUP}]", MARKUP, detail=detail, server_logs=[server_log]),
        failed(MARKUP, outcome=Outcome.SKIPPED, reason=Reason.QUARANTINED, quarantine=MARKUP),
        failed(f"skipped {MARKUP}", MARKUP, outcome=Outcome.SKIPPED),
    ]
    spans = [replace(span, name=MARKUP) for span in busy_cards(2)]
    fields = {"branch": MARKUP, "host": MARKUP, "notes": [MARKUP], "cards": [0, 1], "spans": spans}
    job_folder(
        folder, result("cuda_unit", *tests, **fields), RAN, {LOG: MARKUP, server_log: MARKUP}
    )
    job_folder(folder, result("cuda_1card", status=Status.ERROR, cause=MARKUP, branch=MARKUP))


HEADLINES = {
    green: "Run passed: 3 of 3 jobs passed",
    red: "Run failed: 1 of 3 jobs did not pass (1 failed)",
    absent_job: "Run incomplete: 1 of 3 jobs did not pass (1 absent)",
    shards: "Run incomplete: 1 of 5 jobs did not pass (1 absent)",
    failed_build: "Run failed: 3 of 3 jobs did not pass (3 failed)",
    cancelled: "Run incomplete: 1 of 3 jobs did not pass (1 cancelled)",
    allowed: "Run passed: 2 of 3 jobs passed (1 allowed to fail)",
    damaged: "Run incomplete: 2 of 3 jobs did not pass (1 unreadable, 1 absent)",
    benchmarks: "Run passed: 1 of 1 job passed",
    bars: "Run passed: 3 of 3 jobs passed",
    many_bars: "Run passed: 3 of 3 jobs passed",
    markup: "Run failed: 3 of 3 jobs did not pass (1 failed, 1 error, 1 absent)",
}
every_run = pytest.mark.parametrize("run", HEADLINES, ids=lambda run: run.__name__)


@pytest.fixture(scope="module")
def repo(new_project):
    project = new_project()
    files = {"pkg/__init__.py": "", KERNELS: kernels(), ODD_NAME: "a = 1\n"}
    project.commit(files | {"cardrun.toml": SETTINGS, "pyproject.toml": PYPROJECT})
    return project.write({KERNELS: kernels(CHANGED)})


@pytest.fixture(scope="module")
def page_of(repo):
    """Gives the page of a made-up run, on which the report has run as it does in a workflow."""

    def make(run, *options):
        folder = repo.root.with_name(f"{run.__name__}{len(options)}")
        if not folder.exists():
            run(folder / "in")
            expected = [] if run is benchmarks else ["--backend=cuda"]
            paths = ["--url", folder / "in", "--out", folder / "out"]
            repo.report(*paths, *expected, "--base=main", *options, code=None)
        return folder / "out/index.html"

    return make


@every_run
def test_the_runs_verdict_comes_first(browser, page_of, run):
    browser.open(page_of(run))

    assert browser.text("body > :first-child") == HEADLINES[run]
    assert browser.title.startswith(HEADLINES[run])
    assert page_of(run).with_name("summary.md").read_text().startswith(f"## {HEADLINES[run]}\n")


@every_run
def test_only_the_headline_of_a_passed_run_is_green(browser, page_of, run):
    (colour,) = browser.open(page_of(run)).each("h1", "getComputedStyle(element).color")
    redness, greenness, _ = map(int, re.findall(r"\d+", colour))

    assert (greenness > redness) == HEADLINES[run].startswith("Run passed")


@every_run
def test_a_page_fits_a_phone_and_needs_no_network(browser, page_of, run):
    browser.open(page_of(run), PHONE).unfold()

    assert browser.width == PHONE[0]
    assert browser.requests == [page_of(run).as_uri()]
    assert browser.errors == []


def test_the_page_names_the_project_branch_commit_and_time(browser, page_of):
    subject = browser.open(page_of(green)).text("#subject")

    assert subject == f"pkg, branch faster-attention, commit {COMMIT[:12]}, 2026-01-02 03:04 UTC"


@pytest.mark.parametrize(
    ("run", "cause"), [(failed_build, "no instance of half8"), (cancelled, "It got SIGTERM.")]
)
def test_the_cause_of_a_job_without_failed_tests_is_shown(browser, page_of, run, cause):
    assert cause in browser.open(page_of(run)).text(".cause")
    assert cause in page_of(run).with_name("summary.md").read_text()


def test_an_allowed_failure_says_so(browser, page_of):
    assert "allowed to fail" in browser.open(page_of(allowed)).text(".test summary")


def test_benchmarks_alone_are_judged(browser, page_of):
    assert "could not be judged" not in browser.open(page_of(benchmarks)).text()


def test_failures_with_one_cause_are_one_entry(browser, page_of):
    entries = browser.open(page_of(red)).texts("#failures > details > summary")

    assert len(entries) == 3
    assert entries[0].startswith("300 failed OSError: ECC error")
    assert len(browser.texts("#failures .test")) < 10


def test_a_damaged_bundle_hides_no_other_job(browser, page_of):
    browser.open(page_of(damaged))

    assert browser.texts("#jobs td:nth-child(1)") == ["cuda_1card", "cuda_unit", "cuda_8cards"]
    assert browser.texts("#jobs td:nth-child(2)") == ["unreadable", "passed", "absent"]
    assert browser.text("#coverage b").endswith("%")


def test_a_shard_shows_the_statements_that_only_it_ran(browser, page_of):
    browser.open(page_of(shards))
    columns = [browser.texts(f"#jobs td:{which}-child") for which in ("first", "last")]
    counts = dict(zip(*columns, strict=True))

    assert (counts["cuda_8cards.1of3"], counts["cuda_8cards.2of3"]) == ("2", "1")


def test_the_slowest_files_include_unit_tests_and_can_be_sorted(browser, page_of):
    browser.open(page_of(bars))
    slowest_first = browser.texts("#slowest td:first-child")

    browser.click("#slowest th:nth-child(4) button")
    fastest_first = browser.texts("#slowest td:first-child")
    browser.click("#slowest th:nth-child(1) button")
    by_name = browser.texts("#slowest td:first-child")

    assert slowest_first[0] == "tests/unit/test_700.py"
    assert fastest_first == slowest_first[::-1]
    assert by_name[0].startswith("tests/models/") and by_name[-1] == "tests/unit/test_9.py"


def test_each_job_shows_its_steps_and_card_hours(browser, page_of):
    browser.open(page_of(bars))

    assert browser.text("#steps tr") == "Job build install wait for cards tests cards card-hours"
    assert "cuda_8cards 1 min 35 s 12 s 5 min 15 min 8 2.00" in browser.texts("#steps tr")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize(("run", "count"), [(bars, 115), (many_bars, 2000)])
def test_nearly_every_bar_shows_its_name(browser, page_of, run, count, screen):
    labels = browser.open(page_of(run), screen).boxes(".bar span")
    readable = [box for box in labels if box["width"] >= 100 and box["height"] >= 12]

    assert len(labels) == count
    assert len(readable) >= 0.9 * count


def test_the_time_axis_agrees_with_the_bars(browser, page_of):
    browser.open(page_of(bars))
    ticks = dict(zip(browser.texts(".tick"), browser.boxes(".tick"), strict=True))
    pixels_per_second = (ticks["2 min"]["top"] - ticks["0 s"]["top"]) / 120
    longest = browser.boxes(".bar")[0]

    assert longest["top"] == pytest.approx(ticks["0 s"]["top"], abs=1)
    assert longest["height"] == pytest.approx(busy_cards(115)[0].end * pixels_per_second, abs=2)


def test_a_tall_chart_can_be_fitted_to_the_screen(browser, page_of):
    browser.open(page_of(many_bars)).click(".fit")

    assert browser.boxes(".lanes")[0]["height"] < PHONE[1]


def test_every_range_of_changed_lines_links_to_its_first_line(browser, page_of):
    browser.open(page_of(green))
    links = browser.each("#changes .ranges a", "[element.innerText, element.hash]")

    assert links == [["3-4", "#t3"], ["30", "#t30"], ["9", "#t9"]]


def test_changed_lines_stand_out_in_the_source(browser, page_of):
    browser.open(page_of(green)).follow("#changes .ranges a")
    shadows = browser.each("#source p .n", "getComputedStyle(element).boxShadow")
    colours = browser.each("#source p .t", "getComputedStyle(element).backgroundColor")

    assert tuple(n for n, shadow in enumerate(shadows, start=1) if shadow != "none") == CHANGED
    assert colours[3 - 1] != colours[6 - 1]


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_linked_line_is_in_view_and_a_key_goes_to_the_next_change(browser, page_of, screen):
    def line_in_view():
        browser.settle()
        (box,) = browser.boxes(".n.highlight")
        assert browser.boxes("header")[0]["bottom"] <= box["top"]
        assert box["bottom"] <= browser.boxes("nav.cardrun")[0]["top"]
        return browser.text(".n.highlight")

    for line in (3, 9, 30):
        browser.open(page_of(green), screen, dark=True).follow(f'#changes a[href$="#t{line}"]')
        assert line_in_view() == str(line)
    assert browser.each(".n.highlight a", "getComputedStyle(element).color") == ["rgb(0, 0, 0)"]

    for line in ("3", "9", "30"):
        browser.press("n")
        assert line_in_view() == line


def test_the_linked_pages_give_the_same_percentages(browser, page_of):
    total = browser.open(page_of(green)).text("#coverage b")
    of_file = browser.texts("#files td.number")[-1]

    browser.follow("#coverage a")
    browser.settle()
    assert (browser.text(".pc_cov"), browser.texts("tfoot td")[-1]) == (total, total)
    browser.follow('td a[href*="paged_attention"]')
    assert browser.text(".pc_cov") == of_file


def test_a_missed_gate_stands_under_its_own_figure(browser, page_of):
    browser.open(page_of(green, "--diff-fail-under=80"))

    assert browser.texts("#coverage .failed") == []
    assert "below the gate of 80%" in browser.texts(".figures > div")[-1]


def test_a_line_that_an_absent_job_might_run_says_so(browser, page_of):
    assert "no data from cuda_8cards" in browser.open(page_of(absent_job)).text("#changes")


def test_an_empty_url_is_no_job(browser, page_of):
    browser.open(page_of(green, "--url=", "--formats=none", "--allow-partial"))

    assert len(browser.texts("#jobs tbody tr")) == 3
    assert "--url number 2" in browser.text(".lost-input")


def shared_cards(folder):
    absent_job(folder)
    spans = [Span(f"tests/{n}/test_accuracy.py", [0], n, 20 + 9 * n, True) for n in range(4)]
    spans += [Span(f"tests/test_{n}.py", [n], 0, 9 * n, n != 3) for n in range(1, 8)]
    tests = [passed(f"{span.name}::test") for span in spans]
    metrics = [JudgedMetric(tests[0].id, "gsm8k", 0.91, "", "higher", (0.93, 0.95), True)]
    fields = {"cards": list(range(8)), "spans": spans, "judged_metrics": metrics}
    job_folder(folder, result("cuda_8cards", *tests, card_seconds=305, **fields), RAN)


def test_eight_cards_fit_a_desktop_though_one_is_shared(browser, page_of):
    browser.open(page_of(shared_cards))

    assert browser.boxes(".lane")[7]["right"] <= browser.boxes(".chart")[0]["right"] + 1
    assert "98% utilisation" in browser.text(".timeline summary")
    assert "3/test_accuracy" in browser.texts(".bar span")
    assert "given back" in browser.text(".legend")
    assert "gsm8k cuda_8cards 0.91 0.93 to 0.95 REGRESSED" in browser.text()


def test_a_link_on_the_screen_leads_back_from_the_source(browser, page_of):
    browser.open(page_of(green), PHONE).follow("#changes .ranges a:last-child")
    assert 0 < browser.boxes("nav.cardrun a")[0]["bottom"] <= PHONE[1]

    browser.follow("nav.cardrun a")
    assert browser.text("h1") == HEADLINES[green]


def test_the_source_pages_fit_a_phone(browser, page_of):
    pages = list(page_of(green).parent.glob("html/*.html"))

    assert len(pages) > 3
    assert {browser.open(page, PHONE).width for page in pages} == {PHONE[0]}


def test_a_file_whose_name_has_a_colon_gets_a_page_that_can_be_uploaded(browser, page_of):
    out = page_of(green).parent
    assert [path for path in out.rglob("*") if ":" in path.name] == []

    for index in ("index.html", "html/index.html"):
        browser.open(out / index).follow('td a[href*="_a_b_c_py"]')
        assert ODD_NAME in browser.title


def test_a_name_on_a_phone_gets_the_screens_width(browser, page_of):
    browser.open(page_of(bars), PHONE)
    names = browser.boxes(":is(#jobs, #changes, #slowest, #files) td:first-child")

    assert min(box["width"] for box in names) > 300


def test_a_benchmarks_verdict_is_on_a_phones_screen(browser, page_of):
    browser.open(page_of(benchmarks), PHONE)

    assert browser.texts(".verdict") == ["ok", "REGRESSED"]
    assert max(box["right"] for box in browser.boxes(".verdict")) <= PHONE[0]


def test_the_fastest_implementation_is_marked_apart_from_its_ratio(browser, page_of):
    row = browser.open(page_of(benchmarks)).text(".benchmark tbody tr")

    assert row.endswith("vectorised_half8 (fastest) 20.00 500 1.01x slower")


def test_no_percentage_stands_for_lines_that_did_not_change(browser, page_of):
    page = page_of(green, "--diff-fail-under=80", f"--diff-include={ODD_NAME}")
    figures = browser.open(page).text(".figures")

    assert "no measurable line changed" in figures
    assert "100%" not in figures


def test_markup_from_a_job_stays_text(browser, page_of):
    browser.open(page_of(markup)).unfold()

    assert browser.each("img", "1") == []
    assert browser.texts("h1") == [HEADLINES[markup]]
    for place in ("#subject", ".cause pre", ".traceback", ".log pre", ".output", "#quarantine"):
        assert MARKUP in browser.text(place)


SERVED_TESTS = """
    import sys, pytest, pkg

    SERVER = "import http.server as h, sys; print(sys.argv[1]); h.test(h.SimpleHTTPRequestHandler, port={port}, bind='127.0.0.1')"

    def test_other(serve):
        serve([sys.executable, "-c", SERVER, "another server"], health="/")

    @pytest.mark.parametrize("prompt", ["two words"])
    def test_answer(serve, prompt):
        serve([sys.executable, "-c", SERVER, "weights " + "are corrupt"], health="/")
        for line in range(4000):
            print("chatter", line)
        raise ValueError("the answer " + "is wrong")
"""


@pytest.fixture(scope="module")
def served(new_project):
    """A real job on simulated cards, in which a test with a server fails twice."""
    settings = (
        'cases = ["tests"]\ncase-cards = 2\nsimulate = 2\nretries = 1\nbackends.cuda.cards = [2]'
    )
    project = new_project().package(
        settings, {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": SERVED_TESTS}
    )
    project.nox("cuda_2cards", code=FAILED)

    # The report must find all that it shows in the bundle.
    shutil.rmtree(project.root / ".cardrun/jobs")
    project.report()
    return project


def test_a_failure_has_all_that_it_needs_in_one_place(browser, served):
    browser.open(served.root / ".cardrun/report/index.html")
    failure = browser.text(".test")

    assert "E ValueError: the answer is wrong" in browser.text(".test pre")
    assert "chatter 3999" not in failure
    assert "weights are corrupt" in failure
    assert "Server log of attempt 1" in failure
    assert "another server" not in failure
    assert re.search(r"1\. failed after .* on cards 0, 1 2\. failed after", failure)


def test_a_failures_command_reruns_only_that_test(browser, served):
    command = browser.open(served.root / ".cardrun/report/index.html").text(".test .command")

    served.run(*shlex.split(command), code=FAILED)

    assert served.result("cuda_2cards")["tests"] == {
        "passed": 0,
        "failed": 1,
        "skipped": 0,
        "flaky": 0,
    }


def test_a_server_that_does_not_start_shows_the_tests_line_and_its_progress(browser, project):
    test = r"""
        import sys
        def test(serve):
            serve([sys.executable, "-c", r"print('shard 1\rshard 2')"])  # the test's own line
    """
    settings = 'cases = ["tests"]\nsimulate = 1\nbackends.cuda.cards = [1]'
    project.package(settings, {"tests/test_a.py": test}).nox("cuda_1card", code=FAILED)
    project.report(code=None)

    browser.open(project.root / ".cardrun/report/index.html")

    assert "the test's own line" in browser.text(".traceback")
    assert "shard 1\nshard 2" in browser.each(".log pre", "element.innerText")[0]
