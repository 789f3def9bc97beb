"""Which jobs belong to a run, so that the report misses them if they have left no bundle."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cardrun.config.schema import ORDINARY
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.runs import suite_name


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
