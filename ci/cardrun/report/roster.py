"""Which jobs should have reported, and what became of those that did not."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import first_line
from cardrun.config.schema import ORDINARY
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.order import in_order
from cardrun.model.results import JobResult, Shard, shard_name
from cardrun.model.runs import suite_name
from cardrun.report.inputs.merge import Input, InputStatus
from cardrun.report.inputs.shards import newest_results


@dataclass(frozen=True)
class Expectation:
    """What the report has been told about its run."""

    # Those that --backend names, or else all.
    pipelines: Sequence[Pipeline]
    names_backends: bool
    # The suites that --suite names, and the sessions that the same call of nox runs.
    suites: Sequence[str]
    sessions: Collection[str]

    @property
    def all_jobs(self) -> list[Job]:
        return [job for pipeline in self.pipelines for job in pipeline.jobs_with_tests]

    def named_jobs(self) -> list[Job]:
        """Empty if neither an option nor a session says which jobs the run has."""
        has_test_sessions = any(job.name in self.sessions for job in self.all_jobs)
        if has_test_sessions and not self.suites:
            return self._with_their_peers(self.sessions)

        suites = self.suites or ([ORDINARY] if self.names_backends else [])
        jobs = [job for job in self.all_jobs if suite_name(job) in suites]
        if has_test_sessions:
            # No tag runs benchmarks.
            return [
                job for job in jobs if job.kind is not JobKind.BENCH or job.name in self.sessions
            ]
        return jobs

    def jobs(self, reported: Collection[str]) -> list[Job]:
        """`reported` are the names of the jobs that have left a bundle."""
        return self.named_jobs() or self._with_their_peers(reported)

    def _with_their_peers(self, names: Collection[str]) -> list[Job]:
        """A job's peers are the test jobs of the same backend and suite. Benchmarks have none."""
        tests = [job for job in self.all_jobs if job.kind is not JobKind.BENCH]
        groups = {(job.backend.name, job.suite) for job in tests if job.name in names}
        peers = {job.name for job in tests if (job.backend.name, job.suite) in groups}
        return [job for job in self.all_jobs if job.name in peers or job.name in names]


def roster(
    expectation: Expectation, inputs: Sequence[Input], failed_builds: Sequence[JobResult]
) -> list[Input]:
    """The inputs, with one for each failed build and for each job or shard that left no bundle."""
    required = [job.name for job in expectation.jobs({item.job for item in inputs})]
    if all(item.result is None for item in inputs) and any(item.is_ok for item in inputs):
        required = []  # Where no job has left a bundle, plain data might be that of any job.

    shards = _shard_names(inputs)
    known = [*shards, *[job.name for job in expectation.all_jobs]]
    rows = [
        replace(item, is_job=bool(item.result) or any(_is_of(name, item) for name in known))
        for item in inputs
    ]

    why = "it left no bundle"
    if any(item.status is InputStatus.UNREADABLE and not item.result for item in inputs):
        why = "it left no bundle that can be read"
    for name in (*shards, *required):
        if not any(_is_of(name, item) for item in inputs):
            detail = "this shard never reported" if name in shards else why
            rows.append(Input(name, InputStatus.ABSENT, detail))

    # A CI service skips the test jobs of a failed build, so they cannot tell of it.
    build_of = {
        job.name: pipeline.shared_build.name
        for pipeline in expectation.pipelines
        for job in pipeline.jobs_with_tests
    }
    builds = [
        Input(
            build.job,
            InputStatus.ABSENT,
            f"no test ran: {first_line(build.cause)}",
            result=build,
        )
        for build in failed_builds
        if any(build_of.get(item.job) == build.job for item in rows)
    ]
    rows = [item for item in (*builds, *rows) if not _is_outdated(item, rows, build_of)]
    return _with_held_back(rows, expectation.all_jobs, build_of)


def _shard_names(inputs: Sequence[Input]) -> list[str]:
    """All shards of the jobs of which any shard has reported."""
    names: set[str] = set()
    for result in newest_results(inputs):
        count = result.shard.count if result.shard else 0
        names.update(shard_name(result.job, Shard(index + 1, count)) for index in range(count))
    return sorted(names)


def _is_of(name: str, item: Input) -> bool:
    """Whether an input is that job's or shard's. The path of an unreadable bundle may tell."""
    if item.status is InputStatus.UNREADABLE and not item.result:
        return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", item.name) is not None
    return name in (item.name, item.job)


def _is_outdated(build: Input, rows: Sequence[Input], build_of: Mapping[str, str]) -> bool:
    """A job that ended after its failed build has got a wheel after all, or has its own cause."""
    ends = [
        item.result.finished for item in rows if item.result and build_of.get(item.job) == build.job
    ]
    return build.result is not None and any(end > build.result.finished for end in ends)


def _with_held_back(
    rows: Sequence[Input], jobs: Sequence[Job], build_of: Mapping[str, str]
) -> list[Input]:
    """A CI service does not start a job whose build, or a job that its `after` names, is red."""
    after = {job.name: job.after for job in jobs}
    red = {item.job for item in rows if item.result and not item.result.lets_session_pass}
    absent = {item.name for item in rows if item.status is InputStatus.ABSENT and not item.result}

    details = {}
    for name in in_order(after):
        waited_for = (
            [build_of[name]]
            if build_of[name] in red
            else [each for each in after[name] if each in red]
        )
        if name in absent and waited_for:
            details[name] = f"it did not run, because {', '.join(waited_for)} did not pass"
            red.add(name)
    return [
        replace(item, held_back=True, detail=details[item.name]) if item.name in details else item
        for item in rows
    ]
