"""The verdict on the run is green only if every job reported and passed, and coverage did."""

import json

import pytest

from cardrun.coverage_data.figures import Counts
from cardrun.coverage_data.gates import Gate
from cardrun.model.results import Status
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.pages.summary_json import summary_document
from cardrun.report.summary import Summary
from made_up_runs import failed, passed, reported, result

GREEN = reported("cuda_unit", passed())
RED = reported("cuda_1card", failed())
ABSENT = Input("cuda_8cards", InputStatus.ABSENT)
PLAIN = Input("data.zip", InputStatus.OK)


@pytest.mark.parametrize(
    ("other", "run"),
    [
        (PLAIN, "passed"),
        (reported("cuda_1card", failed(), allowed_to_fail=True), "passed"),
        (RED, "failed"),
        (ABSENT, "error"),
        (reported("cuda_1card", status=Status.ERROR, allowed_to_fail=True), "error"),
        (Input("a", InputStatus.UNREADABLE), "error"),
        (Input("a", InputStatus.UNREADABLE, result=result("a", passed())), "error"),
    ],
)
def test_a_job_decides_the_run_and_leaves_the_status_of_coverage_alone(other, run):
    document = summary_document(Summary([GREEN, other], allow_partial=True))

    assert (document["run"], document["status"]) == (run, "passed")


def test_a_missed_gate_fails_a_run_whose_jobs_passed():
    summary = Summary([GREEN], gates=[Gate("total coverage", Counts(2, 1), 80)])

    assert summary.run.headline == "Run failed: a coverage gate was missed"


def test_coverage_that_was_not_judged_is_no_pass():
    assert Summary([GREEN], faults=["no data"]).run.status is Status.ERROR


def test_a_failure_outranks_the_errors_that_it_may_have_caused():
    assert Summary([RED, ABSENT], faults=["no data"]).run.status is Status.FAILED


def test_the_counts_include_absent_jobs():
    document = json.loads(json.dumps(summary_document(Summary([GREEN, RED, ABSENT]))))

    assert document["job_counts"] == {"failed": 1, "absent": 1, "passed": 1}


def test_plain_data_alone_says_nothing_about_tests():
    assert Summary([PLAIN]).run.headline == "Coverage reported, with no gate"
