"""The report's list of the tests that every job skipped."""

import json
from dataclasses import replace

import pytest

from cardrun.model.codec import loads
from cardrun.model.results import (
    JobResult,
    Outcome,
    Reason,
    Shard,
    Status,
    TestResult,
    count_outcomes,
)
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.pages.render import write_pages
from cardrun.report.skipped import skipped_everywhere
from cardrun.report.summary import Summary

BACKENDS = {"cuda_unit": "cuda", "cuda_8cards": "cuda", "rocm_unit": "rocm"}


def skip(test_id, why="why", reason=None):
    return TestResult(test_id, Outcome.SKIPPED, message=why, reason=reason)


def passes(test_id):
    return TestResult(test_id, Outcome.PASSED)


def job(name, *tests, **changes):
    result = JobResult(
        job=name,
        backend=BACKENDS[name],
        status=Status.PASSED,
        simulated=True,
        cards=[0],
        tests=count_outcomes(tests),
        passed=[test for test in tests if test.outcome is Outcome.PASSED],
        remarkable=[test for test in tests if test.outcome is not Outcome.PASSED],
    )
    result = replace(result, **changes)
    return Input(result.name, InputStatus.OK, result=result)


def listed(*inputs):
    return {test.id: test.reasons for test in skipped_everywhere(inputs, BACKENDS).tests}


def test_a_test_is_listed_with_each_jobs_reason():
    found = listed(job("cuda_unit", skip("a.py::t", "x")), job("rocm_unit", skip("a.py::t", "y")))

    assert found == {"a.py::t": {"cuda_unit": "x", "rocm_unit": "y"}}


@pytest.mark.parametrize("skipped", ["a.py", "a.py::C", "a.py::C::t", "a.py::C::t[b::c]"])
def test_what_ran_in_one_job_is_not_listed_under_any_id(skipped):
    assert not listed(job("cuda_unit", passes("a.py::C::t[b::c]")), job("rocm_unit", skip(skipped)))


def test_a_parameter_that_ran_nowhere_is_listed_with_its_files_reason():
    cuda = job("cuda_unit", passes("a.py::t[1]"), skip("a.py::t[2]", "slow"))

    found = listed(cuda, job("rocm_unit", skip("a.py", "no rocm")))

    assert found == {"a.py::t[2]": {"cuda_unit": "slow", "rocm_unit": "no rocm"}}


def test_a_longer_name_is_another_test():
    assert list(listed(job("cuda_unit", skip("a.py::t"), passes("a.py::t2")))) == ["a.py::t"]


@pytest.mark.parametrize(
    "other",
    [
        skip("a.py::t", reason=Reason.EXPECTED_FAILURE),
        skip("a.py::t", reason=Reason.NOT_RUN),
        skip("a.py", reason=Reason.NOT_RUN),
        TestResult("a.py", Outcome.FAILED),
    ],
)
def test_a_test_that_another_job_did_not_skip_is_not_listed(other):
    assert not listed(job("cuda_unit", other), job("rocm_unit", skip("a.py::t")))


def test_the_first_releases_expected_failures_are_known():
    stored = {"id": "a.py::t", "outcome": "skipped", "message": "expected failure: a bug"}
    document = {"format": 1, "job": "a", "backend": "b", "status": "passed", "simulated": True}
    document |= {"cards": [], "tests": {}, "remarkable": [stored]}

    (test,) = loads(JobResult, json.dumps(document).encode(), "result.json").remarkable

    assert test.reason is Reason.EXPECTED_FAILURE


@pytest.mark.parametrize(
    "unknown",
    [
        job("cuda_unit", partial=True),
        job("cuda_unit", passes("a.py::t"), passed=[]),
        job("cuda_unit", status=Status.ERROR),
        job("cuda_unit", TestResult("unit tests", Outcome.FAILED, reason=Reason.PROCESS_FAILED)),
        Input("cuda_unit", InputStatus.ABSENT),
        Input("cuda_unit.2of2", InputStatus.ABSENT),
        Input("plain data", InputStatus.OK),
    ],
    ids=["partial", "first release", "error", "crash", "absent", "absent shard", "plain"],
)
def test_nothing_is_claimed_of_a_job_whose_tests_are_unknown(unknown):
    found = skipped_everywhere([unknown, job("rocm_unit", skip("a.py::t"))], BACKENDS)

    assert (found.tests, found.undecided, found.undecided_by) == ([], 1, [unknown.name])


@pytest.mark.parametrize("absent", ["cuda_8cards", "cuda_unit.2of2"])
def test_an_absent_job_cannot_hold_a_test_that_its_backend_skipped(absent):
    reported = job("cuda_unit", skip("a.py::t"), shard=Shard(1, 2))

    assert list(listed(reported, Input(absent, InputStatus.ABSENT))) == ["a.py::t"]


def test_each_page_says_where_it_cuts_the_list(tmp_path):
    inputs = [job("cuda_unit", *[skip(f"a.py::t{n}", "<b>" * 101) for n in range(10_001)])]

    write_pages(Summary(inputs, skipped=skipped_everywhere(inputs, BACKENDS)), tmp_path)

    stored = json.loads((tmp_path / "summary.json").read_text())["skipped_everywhere"]
    assert (stored["count"], stored["cut"], len(stored["tests"])) == (10_001, True, 10_000)
    assert stored["tests"][0]["reasons"]["cuda_unit"].endswith("(cut)")
    assert "9951 more are in index.html" in (tmp_path / "summary.md").read_text()
    page = (tmp_path / "index.html").read_text()
    assert "5001 more are among" in page
    assert "<b><b>" not in page
