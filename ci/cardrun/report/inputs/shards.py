"""Checking that a job's shards add up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cardrun.base.text import first_few
from cardrun.model.results import JobResult, why_nothing_was_tested
from cardrun.report.inputs.merge import Input

_ADVICE = "Run all of its shards again, with one store and one run id."


def shard_faults(inputs: Sequence[Input]) -> list[str]:
    """A message for each way in which the shards of a job do not make up the whole job."""
    results_by_job = defaultdict(list)
    for result in newest_results([item for item in inputs if item.is_ok]):
        if result.shard:
            results_by_job[result.job].append(result)

    faults: list[str] = []
    for job, results in results_by_job.items():
        faults += _faults_of_job(job, results)
    return faults


def _faults_of_job(job: str, results: Sequence[JobResult]) -> Iterator[str]:
    shards = [result.shard for result in results if result.shard]
    if len({shard.count for shard in shards}) > 1:
        yield f"The shards of {job} disagree on how many they are. {_ADVICE}"
        return

    times_run: Counter[str] = Counter()
    all_pieces = set()
    for shard in shards:
        times_run.update(shard.pieces)
        all_pieces.update(shard.whole)

    repeated = sorted(piece for piece, times in times_run.items() if times > 1)
    if repeated:
        yield f"The shards of {job} overlap: more than one ran {first_few(repeated)}. {_ADVICE}"

    if len(shards) < shards[0].count:
        return  # The report lists the missing shards, and they explain any gap.

    never_run = sorted(all_pieces - times_run.keys())
    if never_run:
        yield f"The shards of {job} leave a gap: none ran {first_few(never_run)}. {_ADVICE}"
    elif not any(sum(result.tests.values()) for result in results):
        yield f"No shard of {job} collected a test."
    elif not any(result.tests.get("passed") or result.allowed_to_fail for result in results):
        tests = [test for result in results for test in result.remarkable]
        if cause := why_nothing_was_tested(tests):
            yield f"No shard of {job} tested anything. {cause}"


def newest_results(inputs: Sequence[Input]) -> list[JobResult]:
    """The result of the last attempt of each job or shard."""
    results = [item.result for item in inputs if item.result]
    results.sort(key=lambda result: result.finished)
    newest = {result.name: result for result in results}
    return list(newest.values())
