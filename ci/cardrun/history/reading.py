"""Reading records from the history. One that cannot be read costs only itself."""

import gzip
import posixpath
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from cardrun.base.errors import Unavailable
from cardrun.base.files import atomic_write
from cardrun.base.hashing import digest
from cardrun.base.text import plural, redact
from cardrun.model import keys
from cardrun.model.codec import Record, loads
from cardrun.model.history import CoverageRecord, JobRecord, TestList, Trouble
from cardrun.store.download import fetch, local_path
from cardrun.store.remote import Access
from cardrun.store.stores import Store

R = TypeVar("R", bound=Record)

SECONDS_PER_DAY = 24 * 3600
# A report looks this far back, and reads this many records of each job or shard.
RECENT_DAYS = 30
RECENT_RECORDS = 20

_DOWNLOAD_THREADS = 10
# Beyond this, one listing of the whole history is quicker than one for each month.
_MAX_DAYS_LISTED_BY_MONTH = 366


@dataclass
class History:
    # The oldest come first.
    jobs: list[JobRecord] = field(default_factory=list)
    coverage: list[CoverageRecord] = field(default_factory=list)
    # Both are by a TestList's digest. To bound the memory, `tests` holds only the ids of interest.
    tests: dict[str, frozenset[str]] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=dict)
    # Why records were left out.
    problems: list[str] = field(default_factory=list)

    def tests_of(self, record: JobRecord) -> frozenset[str]:
        """The tests of interest that ran in a job. A file's id counts if the file was imported."""
        return self.tests[record.test_list]


@dataclass(frozen=True)
class HistoryReader:
    store: Store
    access: Access
    # Keeps what was downloaded, since a record never changes.
    cache: Path | None = None

    def read_days(self, days: float, *, pull_requests: bool, also: Store | None = None) -> History:
        """All records of the last days. `also` is one pull request's part of the store."""
        since = time.time() - days * SECONDS_PER_DAY
        stored = [(self.store, key) for key in _list_since(self.store, since)]
        if pull_requests:
            stored += [(self.store, key) for key in self.store.keys(keys.PULL_REQUESTS)]
        elif also:
            stored += [(also, key) for key in _list_since(also, since)]

        job_urls: list[str] = []
        coverage_urls: list[str] = []
        for store, key in stored:
            entry = keys.parse_history_key(key)
            if entry and entry.started >= since:
                (job_urls if entry.name else coverage_urls).append(store.url(key))

        history = self._read_jobs(job_urls, tests=())
        history.coverage = [
            record for _, record in self._read(CoverageRecord, coverage_urls, history)
        ]
        history.coverage.sort(key=lambda record: (record.origin.committed, record.started))
        return history

    def read_recent(
        self,
        branch: str | None,
        jobs: Collection[str],
        before: float,
        tests: Collection[str],
        count: int = RECENT_RECORDS,
    ) -> History:
        """A branch's latest records of some jobs. `tests` are the ids of interest."""
        return self._read_jobs(self._latest(branch, jobs, before, count), tests)

    def read_last(self, branch: str | None, job: str) -> list[JobRecord]:
        """A job's last record on a branch, or the last of each of its shards."""
        urls = self._latest(branch, [job], time.time(), count=1)
        return [record for _, record in self._read(JobRecord, urls, History())]

    def _latest(
        self, branch: str | None, jobs: Collection[str], before: float, count: int
    ) -> list[str]:
        since = before - RECENT_DAYS * SECONDS_PER_DAY

        by_name = defaultdict(list)
        for month in _months(since, before):
            for key in self.store.keys(keys.job_records_prefix(month, branch)):
                entry = keys.parse_history_key(key)
                if entry and entry.job in jobs and since <= entry.started < before:
                    by_name[entry.name].append((entry.started, self.store.url(key)))

        return [url for entries in by_name.values() for _, url in sorted(entries)[-count:]]

    def _read_jobs(self, urls: Sequence[str], tests: Collection[str]) -> History:
        history = History()
        records = []
        times: dict[float, float] = {}
        list_urls = {}
        for url, record in self._read(JobRecord, urls, history):
            records.append(_compact(record, times))
            list_urls[record.test_list] = keys.test_list_beside(url, record.test_list)

        of_interest = set(tests)
        for record in records:
            of_interest.update(record.quarantined, (trouble.id for trouble in record.troubles))

        for url, test_list in self._read(TestList, list(list_urls.values()), history):
            name = posixpath.basename(url).partition(".")[0]
            ran = of_interest.intersection([*test_list.tests, *test_list.files])
            history.tests[name] = frozenset(map(sys.intern, ran))
            history.files[name] = list(map(sys.intern, test_list.files))

        history.jobs = [record for record in records if record.test_list in history.tests]
        history.jobs.sort(key=lambda record: record.order)
        return history

    def _read(
        self, kind: type[R], urls: Sequence[str], history: History
    ) -> Iterator[tuple[str, R]]:
        for url, content in zip(urls, self._map(self._content, urls), strict=True):
            try:
                if isinstance(content, Unavailable):
                    raise content
                yield url, loads(kind, gzip.decompress(content), redact(url))
            except Unavailable as error:
                history.problems.append(str(error))
            except (OSError, EOFError, zlib.error) as error:
                history.problems.append(f"{redact(url)} is damaged ({error}).")

    def _map(
        self, read: Callable[[str], bytes | Unavailable], urls: Sequence[str]
    ) -> Iterable[bytes | Unavailable]:
        if local_path(self.store.url("")):
            return map(read, urls)

        pool = ThreadPoolExecutor(_DOWNLOAD_THREADS)
        try:
            return list(pool.map(read, urls))
        finally:
            pool.shutdown(cancel_futures=True)

    def _content(self, url: str) -> bytes | Unavailable:
        try:
            # gzip has a checksum of its own, and finding the store's would list the whole folder.
            if path := local_path(url):
                return path.read_bytes()
            return self._download(url)
        except OSError as error:
            return Unavailable(f"{redact(url)} cannot be read: {error.strerror}.")
        except Unavailable as error:
            return error

    def _download(self, url: str) -> bytes:
        if self.cache is None:
            with tempfile.TemporaryDirectory() as folder:
                return fetch(url, Path(folder, "record"), self.access).read_bytes()

        file = self.cache / digest(self.access.endpoint, url)
        if not file.exists():
            with atomic_write(file) as draft:
                fetch(url, draft, self.access)
        return file.read_bytes()


def describe_problems(problems: Sequence[str]) -> str:
    return f"Left out {plural(len(problems), 'record')} of the history. {problems[0]}"


def _compact(record: JobRecord, times: dict[float, float]) -> JobRecord:
    """A month has millions of times and ids. Equal ones share their memory."""
    troubles = [
        Trouble(sys.intern(each.id), each.outcome, each.card_seconds, sys.intern(each.message))
        for each in record.troubles
    ]
    seconds = list(map(times.setdefault, record.file_seconds, record.file_seconds))
    return replace(record, troubles=troubles, file_seconds=seconds)


def _list_since(store: Store, since: float) -> list[str]:
    now = time.time()
    if now - since > _MAX_DAYS_LISTED_BY_MONTH * SECONDS_PER_DAY:
        return store.keys(keys.HISTORY)
    return [key for month in _months(since, now) for key in store.keys(keys.history_prefix(month))]


def _months(since: float, until: float) -> list[float]:
    """One Unix time in each month of a period."""
    times = [*range(int(since), int(until), SECONDS_PER_DAY), until]
    return list({keys.history_prefix(moment): moment for moment in times}.values())
