"""Checking that a job's shards add up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cardrun.base.text import first_few
from cardrun.coverage_data.merge import Input
from cardrun.model.results import JobResult, Shard, shard_name


def missing_shards(inputs: Sequence[Input]) -> list[Input]:
    """An absent input for each shard that never reported."""
    named = {each.name for each in inputs}
    expected = {
        shard_name(job, Shard(index, shard.count))
        for job, shards in _by_job(inputs).items()
        for shard, _ in shards
        for index in range(1, shard.count + 1)
    }
    return [Input(name, "absent", "this shard never reported") for name in sorted(expected - named)]


def shard_faults(inputs: Sequence[Input]) -> Iterator[str]:
    for job, shards in _by_job([each for each in inputs if each.status == "ok"]).items():
        records = [shard for shard, _ in shards]
        taken = Counter(piece for shard in records for piece in shard.pieces)
        whole = {piece for shard in records for piece in shard.whole}
        advice = "Run all of its shards again, with one store and one run id."
        if len({shard.count for shard in records}) > 1:
            yield f"The shards of {job} disagree on how many they are. {advice}"
            continue
        if twice := sorted(piece for piece, times in taken.items() if times > 1):
            yield f"The shards of {job} overlap: more than one ran {first_few(twice)}. {advice}"
        if len(records) < records[0].count:
            continue
        if gap := sorted(whole - taken.keys()):
            yield f"The shards of {job} leave a gap: none ran {first_few(gap)}. {advice}"
        elif not any(any(result.tests.values()) for _, result in shards):
            yield f"No shard of {job} collected a test."


def _by_job(inputs: Sequence[Input]) -> dict[str, list[tuple[Shard, JobResult]]]:
    """The newest attempt of each shard."""
    results = sorted(
        (each.result for each in inputs if each.result), key=lambda each: each.finished
    )
    jobs = defaultdict(list)
    for result in {each.name: each for each in results}.values():
        if result.shard:
            jobs[result.job].append((result.shard, result))
    return jobs
