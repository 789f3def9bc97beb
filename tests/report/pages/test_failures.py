"""How the report groups failures, and what it says beside each."""

import json

import pytest

from cardrun.base.console import Console
from cardrun.model.results import JobReason, Outcome, Reason, Status
from cardrun.report.pages.failures import failed_and_flaky, group_by_cause
from cardrun.report.pages.render import write_pages
from cardrun.report.pages.terminal import print_summary
from cardrun.report.skipped import skipped_everywhere
from cardrun.report.summary import Summary
from cardrun.services import SERVICES
from cardrun.suite.outcome.retries import not_run
from made_up_runs import failed, passed, reported

EXCUSED = {"outcome": Outcome.SKIPPED, "reason": Reason.QUARANTINED, "quarantine": "bad driver"}


def shown(*tests, **fields):
    return failed_and_flaky([reported("cuda_unit", *tests, **fields)], {})


def group_sizes(*tests):
    return [len(group.tests) for group in group_by_cause(shown(*tests))]


def test_messages_that_differ_only_in_numbers_have_one_cause():
    messages = ["OSError: port 81 at 0xa1", "OSError: port 82 at 0xff", "KeyError: 'port'"]

    assert group_sizes(*[failed(message=message) for message in messages]) == [2, 1]


def test_bare_assertions_have_one_cause_only_at_one_place():
    tests = [failed(message="assert False", detail=f"a.py:{n}: AssertionError") for n in (3, 3, 9)]

    assert group_sizes(*tests) == [2, 1]


def test_two_exit_codes_are_two_causes():
    tests = [failed(message=f"It exited with code {n}", reason=Reason.CRASHED) for n in (1, 2)]

    assert group_sizes(*tests) == [1, 1]


@pytest.mark.parametrize(
    ("test_id", "stored", "command"),
    [
        ("a.py::t[x y]", [], "nox -s cuda_unit -- 'a.py::t[x y]'"),
        ("a.py::t", ["nox", "-s", "j", "--", "--slow"], "nox -s j -- --slow a.py::t"),
        ("unit tests", [], "nox -s cuda_unit"),
        ("ctest::Lanes.Add", [], "nox -s cuda_unit"),
    ],
)
def test_the_command_that_reruns_a_failure(test_id, stored, command):
    (failure,) = shown(failed(test_id), rerun=stored)

    assert failure.rerun == command


def test_a_quarantined_failure_is_neither_a_failure_nor_a_skip():
    summary = Summary([reported("cuda_unit", failed(**EXCUSED))])

    assert [test.outcome for test in summary.quarantined_tests] == [Outcome.FAILED]
    assert summary.failed_and_flaky_tests == summary.skipped_by_job == []
    assert skipped_everywhere(summary.inputs, {}).tests == []


@pytest.mark.parametrize(
    "test",
    [
        failed("a.py::t"),
        failed("a.py::t", outcome=Outcome.FLAKY),
        failed("a.py::t", **EXCUSED),
        passed("a.py::t", quarantine="bad driver"),
    ],
)
def test_a_remark_is_shown_everywhere(test, tmp_path, capsys):
    summary = Summary([reported("j", test)], remarks={("j", "a.py::t"): "seen before"})

    write_pages(summary, tmp_path)
    print_summary(summary, Console(SERVICES["github"].dialect))

    document = json.loads((tmp_path / "summary.json").read_text())
    (entry,) = document["failures"] + document["quarantined"]
    assert entry["remark"] == "seen before"
    assert "seen before" in (tmp_path / "index.html").read_text()
    assert "seen before" in (tmp_path / "summary.md").read_text()
    assert "seen before" in capsys.readouterr().out


def test_a_failures_text_stays_text_in_markdown_and_in_the_log(tmp_path, capsys):
    text = "</pre><img src=x>\x1b[2J\n::error::forged"
    summary = Summary([reported("j", failed(f"a.py::t[{text}]", text))])

    write_pages(summary, tmp_path)
    print_summary(summary, Console(SERVICES["github"].dialect))

    markdown = (tmp_path / "summary.md").read_text()
    logged = capsys.readouterr().out
    assert "<img" not in markdown
    assert "\x1b" not in markdown + logged
    assert "\n::error" not in logged


def test_a_cancel_names_the_tests_that_it_cut_short(tmp_path):
    hung = not_run("tests/a.py::hang", "the job was cancelled")
    job = reported("cuda_unit", passed(), hung, status=Status.ERROR, reason=JobReason.CANCELLED)

    write_pages(Summary([job]), tmp_path)

    assert "did not finish: tests/a.py::hang." in (tmp_path / "summary.md").read_text()
