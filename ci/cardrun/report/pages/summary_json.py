"""The report as summary.json, for programs. docs/formats.md describes its keys."""

from dataclasses import asdict
from typing import Any

from cardrun.coverage_data.figures import Counts, DiffCoverage
from cardrun.coverage_data.gates import Gate
from cardrun.model.results import JobResult
from cardrun.report.inputs.merge import Input
from cardrun.report.pages.failures import ShownTest, group_by_cause
from cardrun.report.pages.times import card_hours, step_seconds
from cardrun.report.summary import SkippedEverywhere, Summary, short_reason

# The format number of summary.json. Keys may be added without changing it.
FORMAT = 1
_MAX_SKIPPED_TESTS = 10_000


def summary_document(summary: Summary) -> dict[str, Any]:
    files = {}
    for file, counts in summary.files.items():
        files[file] = _counts(counts) | {"jobs": list(summary.by_job[file])}

    benchmarks = {}
    for result in summary.results:
        if result.benchmarks:
            benchmarks[result.name] = asdict(result.benchmarks)

    return {
        "format": FORMAT,
        "run": summary.run.status,
        "headline": summary.run.headline,
        "job_counts": summary.run.counts,
        **asdict(summary.subject),
        "status": summary.status,
        "complete": summary.complete,
        "simulated": summary.simulated,
        "partial": summary.partial,
        "inputs": [_input(item) for item in summary.inputs],
        "total": _counts(summary.total) if summary.total else None,
        "diff": _diff(summary, summary.diff) if summary.diff else None,
        "gates": [_gate(gate) for gate in summary.gates],
        "jobs": {result.name: _job(result) for result in summary.results},
        "failures": _tests(summary.failed_and_flaky_tests),
        "quarantined": _tests(summary.quarantined_tests),
        "files": files,
        "benchmarks": benchmarks,
        "alone": summary.unique_statements,
        "skipped_everywhere": _skipped(summary.skipped),
        "notes": summary.notes,
        "faults": summary.faults,
    }


def _input(item: Input) -> dict[str, Any]:
    return {"name": item.name, "status": item.status, "detail": item.detail}


def _tests(tests: list[ShownTest]) -> list[dict[str, Any]]:
    entries = []
    for number, group in enumerate(group_by_cause(tests), start=1):
        for shown in group.tests:
            entry = {
                "id": shown.test.id,
                "job": shown.result.name,
                "outcome": shown.outcome,
                "message": short_reason(shown.test.message) if shown.test.message else "",
                "group": number,
                "remark": shown.remark,
                "rerun": shown.rerun,
            }
            entries.append(entry)
    return entries


def _skipped(skipped: SkippedEverywhere) -> dict[str, Any]:
    tests = []
    for test in skipped.tests[:_MAX_SKIPPED_TESTS]:
        reasons = {job: short_reason(reason) for job, reason in test.reasons.items()}
        tests.append({"id": test.id, "reasons": reasons})

    return {
        "count": len(skipped.tests),
        "cut": len(tests) < len(skipped.tests),
        "tests": tests,
        "undecided": skipped.undecided,
    }


def _counts(counts: Counts) -> dict[str, Any]:
    return {"percent": counts.percent, **asdict(counts)}


def _diff(summary: Summary, diff: DiffCoverage) -> dict[str, Any]:
    return {
        "base": diff.base,
        "merge_base": diff.merge_base,
        "statements": diff.counts.statements,
        "percent": diff.counts.percent,
        "missing": diff.missing,
        "jobs": {file: _jobs_by_line(summary, file) for file in diff.changed},
    }


def _jobs_by_line(summary: Summary, file: str) -> dict[int, tuple[str, ...]]:
    jobs_by_line = {}
    for jobs, lines in summary.changed_lines_by_jobs(file).items():
        for line in lines:
            jobs_by_line[line] = jobs
    return jobs_by_line


def _gate(gate: Gate) -> dict[str, Any]:
    return {"name": gate.name, "least": gate.minimum, "passed": gate.passed}


def _job(result: JobResult) -> dict[str, Any]:
    return {
        "status": result.status,
        "simulated": result.simulated,
        "partial": result.partial,
        "measured": result.measured and not result.benchmarks,
        "tests": result.tests,
        "reason": result.reason,
        "allowed_to_fail": result.allowed_to_fail,
        "steps": step_seconds(result),
        "card_hours": card_hours(result),
        "reused": result.reused,
        "reused_from": [asdict(origin) for origin in result.reused_from],
    }
