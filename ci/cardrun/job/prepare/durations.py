"""The measured durations by which a job orders its tests and splits them."""

from dataclasses import dataclass

from cardrun.base.errors import Unavailable
from cardrun.config.schema import TopSettings
from cardrun.job.findings import Findings
from cardrun.model.jobs import Job
from cardrun.model.keys import pinned_durations_key, split_key
from cardrun.model.results import shard_name
from cardrun.services.detect import CiRun
from cardrun.stage.options import Options
from cardrun.store.download import local_path
from cardrun.store.durations import Durations
from cardrun.store.records import Records
from cardrun.store.stores import Stores


@dataclass(frozen=True)
class JobDurations:
    job: Job
    findings: Findings
    options: Options
    stores: Stores
    records: Records
    top: TopSettings
    ci: CiRun

    def read(self, content_id: str, common_id: str | None) -> dict[str, float]:
        """`common_id` names the files that decide every test, in a job that reuses passes."""
        job = self.job
        # The files of one process are reused only together, so they must stay together.
        is_split = job.shares_process and (self.options.shard or job.cards > 1)
        kept_key = split_key(job.name, common_id) if common_id and is_split else None

        if not self.options.shard:
            try:
                return self._stored.pinned(kept_key) if kept_key else self._stored.read()
            except Unavailable as error:
                self.findings.note(f"The measured durations are not used. {error}")
                return {}

        # Shards that saw different durations would split the tests differently.
        if not self._shards_share_a_store():
            return {}
        run_key = pinned_durations_key(self.ci.id, content_id, job.name)
        return self._stored.pinned(kept_key or run_key)

    def record(self) -> None:
        outcomes = self.findings.outcomes
        seconds = {name: time for outcome in outcomes for name, time in outcome.durations.items()}
        try:
            self._stored.record(shard_name(self.job.name, self.options.shard), seconds)
        except Unavailable as error:
            self.findings.note(f"The durations are not recorded. {error}")

    @property
    def _stored(self) -> Durations:
        job = self.job
        return Durations(self.stores.readable, self.records, job.backend.name, job.is_simulated)

    def _shards_share_a_store(self) -> bool:
        archive_url = self.options.archive_url
        in_ci = self.ci.service is not None

        if self.top.store_is_remote:
            return True
        if archive_url and archive_url.startswith(self.stores.main.url("")):
            return True
        if not self.top.store:
            return not in_ci and not archive_url

        # A CI service hands the archive on as an artifact where its runners share no folder.
        archive_came_as_artifact = in_ci and archive_url and local_path(archive_url)
        return not archive_came_as_artifact
