"""Judging a test job: its result, from what it has reached and found."""

import socket
import time
from collections.abc import Sequence

from cardrun.base.masking import Secrets
from cardrun.base.text import first_few
from cardrun.job.findings import Findings
from cardrun.job.finish.explain import describe_failures
from cardrun.job.passes.reuse import Restored
from cardrun.job.reached import Reached
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.jobs import JobKind
from cardrun.model.metrics import Metric
from cardrun.model.results import (
    JobReason,
    JobResult,
    Outcome,
    Status,
    Step,
    TestedWheel,
    count_outcomes,
    reason_for,
    status_for,
    why_nothing_was_tested,
)


def conclude(
    reached: Reached,
    findings: Findings,
    error: BaseException | None,
    *,
    steps: Sequence[Step],
    secrets: Secrets,
) -> JobResult:
    """`error` is what ended the job early, if anything did."""
    status, reason, cause = status_for(error), reason_for(error), str(error or "")
    if error is None and (failure := why_failed(reached, findings)):
        status = Status.FAILED
        reason, cause = failure

    tests = findings.tests
    notes = list(findings.notes)
    if status is Status.PASSED and tests and not any(test.has_run for test in tests):
        notes.append("Every test was skipped, so this job has tested nothing.")

    job = reached.job
    manifest = reached.tree.manifest if reached.tree else None
    installation = reached.installation
    wheels = installation.wheels if installation else []
    restored = reached.restored or Restored()
    partial = reached.is_partial(findings)
    deselected = {test for outcome in findings.outcomes for test in outcome.deselected}
    return JobResult(
        job=job.name,
        backend=job.backend.name,
        vendor=job.backend.vendor.name,
        status=status,
        reason=reason,
        cause=secrets.masked(cause),
        simulated=job.is_simulated,
        cards=[card.index for card in reached.leased.cards] if reached.leased else [],
        tests=count_outcomes(tests),
        commit=manifest.commit if manifest else None,
        branch=reached.ci.branch or (manifest.branch if manifest else None),
        committed=manifest.committed if manifest else 0,
        edited=manifest.has_uncommitted_edits if manifest else False,
        has_untracked_files=bool(manifest and manifest.untracked),
        partial=partial,
        allowed_to_fail=job.settings.allow_failure,
        measured=job.settings.measure,
        host=reached.peers.own.host if reached.peers else socket.gethostname(),
        nodes=reached.peers.nodes if reached.peers else [],
        attempt=reached.ci.attempt,
        started=reached.started,
        finished=time.time(),
        card_seconds=round(reached.card_seconds, 3),
        steps=list(steps),
        shard=reached.shard,
        leaked=[name for outcome in findings.outcomes for name in outcome.leaked_processes],
        notes=[secrets.masked(note) for note in notes],
        remarkable=[test for test in tests if test.outcome is not Outcome.PASSED],
        passed=[test for test in tests if test.outcome is Outcome.PASSED],
        deselected=[] if partial else sorted(deselected),
        spans=findings.spans,
        suggested_memory=findings.suggested_memory,
        metrics=[Metric(each.test, each.name, each.value) for each in reached.metrics],
        model=reached.model,
        judged_metrics=list(reached.metrics),
        benchmarks=(reached.benchmarks or Benchmarks()) if job.kind is JobKind.BENCH else None,
        wheels=[TestedWheel(each.file_name, each.url, each.sha256, each.source) for each in wheels],
        overlay=installation.overlay if installation else None,
        reasons=[secrets.masked(text) for text in installation.reasons] if installation else [],
        frameworks=installation.frameworks if installation else {},
        build_frameworks=installation.wheels[-1].frameworks if installation else {},
        rerun=reached.rerun,
        reused=restored.files,
        reused_from=restored.origins,
        ran_again=restored.ran_again,
    )


def why_failed(reached: Reached, findings: Findings) -> tuple[JobReason, str] | None:
    """For a job that has run to its end: the reason for programs, and the cause for people."""
    tests = findings.tests
    if findings.failures:
        return JobReason.TESTS_FAILED, describe_failures(findings.failures, reached)
    if findings.source_imports:
        return JobReason.CHECKOUT_IMPORTED, (
            f"The checkout was imported in place of the wheel: {first_few(findings.source_imports)}"
            ". Remove what loads these files by their path in the checkout."
        )

    # One shard of several may get no tests. The report checks that not all of them did.
    is_one_of_several_shards = reached.shard is not None and reached.shard.count > 1
    if not tests and not is_one_of_several_shards:
        which = "no tests that match the arguments" if reached.is_narrowed else "no tests"
        return JobReason.NO_TESTS, f"It collected {which} under {', '.join(reached.job.paths)}."

    is_whole = not reached.may_test_nothing(findings) and not is_one_of_several_shards
    if is_whole and (cause := why_nothing_was_tested(tests)):
        return JobReason.ALL_SKIPPED, cause

    timings = reached.benchmarks.timings if reached.benchmarks else []
    has_run = any(test.outcome is not Outcome.SKIPPED for test in tests)
    if reached.job.kind is JobKind.BENCH and has_run and not any(each.figures for each in timings):
        cause = "Nothing was measured, since no test called the fixture 'benchmark'."
        return JobReason.NOTHING_MEASURED, cause
    return None
