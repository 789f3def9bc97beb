"""Made-up results of jobs, and bundles of them, for the tests of the report."""

import random
from dataclasses import replace

from cardrun.model.codec import dumps
from cardrun.model.manifests import Bundle
from cardrun.model.results import (
    Attempt,
    JobReason,
    JobResult,
    Outcome,
    Span,
    Status,
    Step,
    TestResult,
    count_outcomes,
)
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.store.pack import pack
from throwaway import data_file

COMMIT = "0123456789abcdef0123456789abcdef01234567"
# 2026-01-02 03:04 UTC.
FINISHED = 1_767_323_040
LOG = "logs/001-test_a.log"
STEPS = [Step("build", 95), Step("install", 12), Step("wait for cards", 300), Step("tests", 900)]


def passed(test_id="tests/test_a.py::test_good", seconds=1.0, **fields):
    attempts = [Attempt(Outcome.PASSED, seconds, [], LOG)]
    return TestResult(test_id, Outcome.PASSED, seconds, attempts=attempts, **fields)


def failed(test_id="tests/test_a.py::test_bad", message="ValueError: wrong", **fields):
    defaults = {
        "outcome": Outcome.FAILED,
        "detail": f"    def test_bad():\n>       run()\nE       {message}\n\ntests/test_a.py:7: Error",
        "log": LOG,
        "attempts": [Attempt(Outcome.FAILED, 2.0, [2, 3], LOG)],
    }
    return TestResult(test_id, message=message, **defaults | fields)


def result(job, *tests, **fields):
    has_failed = any(test.outcome is Outcome.FAILED for test in tests)
    whole = JobResult(
        job=job,
        backend=job.partition("_")[0],
        status=Status.FAILED if has_failed else Status.PASSED,
        reason=JobReason.TESTS_FAILED if has_failed else None,
        simulated=False,
        cards=[],
        tests=count_outcomes(tests),
        commit=COMMIT,
        branch="faster-attention",
        finished=FINISHED,
        steps=STEPS,
        remarkable=[test for test in tests if test.outcome is not Outcome.PASSED],
        passed=[test for test in tests if test.outcome is Outcome.PASSED],
        spans=[Span("unit tests", [], 0, 1, not has_failed)] if tests else [],
    )
    return replace(whole, **fields)


def reported(job, *tests, **fields):
    job_result = result(job, *tests, **fields)
    return Input(job_result.name, InputStatus.OK, result=job_result)


def busy_cards(count):
    """The processes of an 8-card job, whose lengths differ as those of real test files do."""
    generator = random.Random(count)
    lengths = [generator.lognormvariate(4, 0.8) for _ in range(count)]

    free_at = dict.fromkeys(range(8), 0.0)
    spans = []
    for number, seconds in enumerate(sorted(lengths, reverse=True)):
        card = min(free_at, key=free_at.get)
        name = f"tests/models/test_{number}_attention.py"
        spans.append(Span(name, [card], free_at[card], free_at[card] + seconds, number != 9))
        free_at[card] += seconds
    return spans


def job_folder(artifacts, job_result, lines=(), logs=()):
    """Write a job's folder as a workflow downloads it. Return the path of its bundle."""
    folder = artifacts / f"tests-{job_result.name}"
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(dumps(job_result))
    (folder / "junit.xml").write_text("<testsuites/>")

    members = {name: folder / name for name in ("result.json", "junit.xml")}
    members["cardrun-bundle.json"] = dumps(Bundle("1", "id", hashes={}, packages=["pkg"])).encode()
    members |= {name: text.encode() for name, text in dict(logs).items()}
    if lines:
        members[".coverage.cardrun"] = data_file(folder / ".coverage.cardrun", lines)

    pack(folder / "bundle.tar.gz", members)
    return folder / "bundle.tar.gz"
