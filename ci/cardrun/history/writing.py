"""Adding a job's or a report's record to the history."""

import gzip
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.hashing import digest
from cardrun.base.text import first_line
from cardrun.model import keys
from cardrun.model.codec import Record, dumps
from cardrun.model.history import CardUse, CoverageRecord, JobRecord, Origin, TestList, Trouble
from cardrun.model.results import (
    WAIT_STEP,
    Attempt,
    JobReason,
    JobResult,
    Outcome,
    Reason,
    Span,
    TestResult,
)
from cardrun.services.detect import CiRun
from cardrun.store.stores import Store

_MAX_MESSAGE_LENGTH = 200
# A file's time is 0 in a record only if it was not measured.
_LEAST_SECONDS = 0.001


def origin_of(result: JobResult, content_id: str, ci: CiRun) -> Origin:
    return Origin(
        run=ci.id,
        content_id=content_id,
        commit=result.commit,
        committed=result.committed,
        branch=result.branch,
        pull_request=ci.pull_request,
        edited=result.edited,
    )


def append_job(store: Store, result: JobResult, origin: Origin, scratch: Path) -> None:
    """Stores move whole files, so each record passes through the file `scratch`."""
    record, test_list = summarise_job(result, origin)

    list_key = keys.test_list_key(record.started, record.test_list)
    _put(store, list_key, test_list, scratch, replace=False)
    key = keys.job_record_key(record.started, origin.branch, record.name, uuid.uuid4().hex)
    _put(store, key, record, scratch, replace=True)


def append_coverage(store: Store, record: CoverageRecord, scratch: Path) -> None:
    key = keys.coverage_record_key(record.started, uuid.uuid4().hex)
    _put(store, key, record, scratch, replace=True)


def summarise_job(result: JobResult, origin: Origin) -> tuple[JobRecord, TestList]:
    tests = [test for test in (*result.passed, *result.remarkable) if _has_run(test)]
    seconds_by_file = _seconds_by_file(tests)
    test_list = TestList(sorted(test.id for test in tests), sorted(seconds_by_file))
    has_cards = result.card_seconds > 0
    timings = result.benchmarks.timings if result.benchmarks else []

    record = JobRecord(
        origin=origin,
        job=result.job,
        name=result.name,
        backend=result.backend,
        status=result.status,
        started=result.started,
        test_list=digest(test_list.tests),
        simulated=result.simulated,
        partial=result.partial,
        complete=_is_complete(result),
        shards=result.shard.count if result.shard else 1,
        cancelled=result.reason is JobReason.CANCELLED,
        host=result.host,
        card_seconds=result.card_seconds,
        wait_seconds=sum(step.seconds for step in result.steps if step.name == WAIT_STEP),
        troubles=_troubles(tests, result.spans if has_cards else []),
        quarantined={test.id: test.quarantine for test in tests if test.quarantine},
        file_seconds=[seconds_by_file[file] for file in test_list.files],
        cards=_card_uses(result.spans, tests) if has_cards else [],
        model=result.benchmarks.model if result.benchmarks else result.model,
        benchmarks={timing.id: timing.figures.median for timing in timings if timing.figures},
        metrics=result.judged_metrics,
    )
    return record, test_list


def _put(store: Store, key: str, record: Record, scratch: Path, *, replace: bool) -> None:
    """`replace` spares a look at the store, for a key that nobody else can have."""
    scratch.write_bytes(gzip.compress(dumps(record).encode(), compresslevel=4, mtime=0))
    store.put(key, scratch, replace=replace)


def _is_complete(result: JobResult) -> bool:
    if result.partial or result.reason not in (None, JobReason.TESTS_FAILED):
        return False

    for test in result.remarkable:
        # A file that cannot be imported, or a process that breaks down, hides its tests.
        hides_tests = "::" not in test.id and bool(_failed_attempts(test))
        if hides_tests or test.reason is Reason.NOT_RUN:
            return False
    return True


def _has_run(test: TestResult) -> bool:
    return any(attempt.outcome is not Outcome.SKIPPED for attempt in test.attempts)


def _failed_attempts(test: TestResult) -> list[Attempt]:
    # An attempt is flaky if a pytest plugin has retried the test within its process.
    failed = (Outcome.FAILED, Outcome.FLAKY)
    return [attempt for attempt in test.attempts if attempt.outcome in failed]


def _seconds_by_file(tests: Sequence[TestResult]) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for test in tests:
        totals[test.file] += test.seconds

    seconds = {file: max(round(total, 3), _LEAST_SECONDS) for file, total in totals.items()}
    for test in tests:
        if test.outcome is not Outcome.PASSED:
            seconds[test.file] = 0.0
    return seconds


def _troubles(tests: Sequence[TestResult], spans: Sequence[Span]) -> list[Trouble]:
    """`spans` are the processes that held cards."""
    troubled = [test for test in tests if _failed_attempts(test)]
    shares = _shares_of_processes(troubled, spans)
    cards_by_log = {span.log: len(span.cards) for span in spans}

    troubles = []
    for test in troubled:
        card_seconds = 0.0
        for attempt in _failed_attempts(test):
            share = shares.get(attempt.log, 0.0) if _spoils_process(test, attempt) else 0.0
            card_seconds += (attempt.seconds + share) * cards_by_log.get(attempt.log, 0)

        outcome = Outcome.FLAKY if test.outcome is Outcome.FLAKY else Outcome.FAILED
        message = first_line(test.message)[:_MAX_MESSAGE_LENGTH]
        troubles.append(Trouble(test.id, outcome, round(card_seconds, 3), message))
    return troubles


def _spoils_process(test: TestResult, attempt: Attempt) -> bool:
    """Whether the whole process must run again, in a retry or in a rerun of the job."""
    return attempt.outcome is Outcome.FAILED and not test.quarantine


def _shares_of_processes(troubled: Sequence[TestResult], spans: Sequence[Span]) -> dict[str, float]:
    """By a process's log: its seconds outside its failed tests, divided among those."""
    seconds_by_log = defaultdict(list)
    for test in troubled:
        for attempt in test.attempts:
            if _spoils_process(test, attempt):
                seconds_by_log[attempt.log].append(attempt.seconds)

    shares = {}
    for span in spans:
        if own_seconds := seconds_by_log.get(span.log):
            rest = max(span.end - span.start - sum(own_seconds), 0.0)
            shares[span.log] = rest / len(own_seconds)
    return shares


def _card_uses(spans: Sequence[Span], tests: Sequence[TestResult]) -> list[CardUse]:
    # A process that a cancel or fail-fast has stopped says nothing about its cards.
    failed_logs = {attempt.log for test in tests for attempt in _failed_attempts(test)}
    spans = [span for span in spans if span.counts and (span.passed or span.log in failed_logs)]

    processes = Counter(card for span in spans for card in span.cards)
    failed = Counter(card for span in spans if not span.passed for card in span.cards)
    return [CardUse(card, processes[card], failed[card]) for card in sorted(processes)]
