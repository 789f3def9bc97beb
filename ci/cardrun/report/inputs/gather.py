"""The report's inputs: which they are, and fetching and reading them side by side."""

import posixpath
import tempfile
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.text import redact
from cardrun.coverage_data.workers import worker_pool
from cardrun.model.keys import build_result_key, parse_bundle_name, run_prefix
from cardrun.model.results import JobResult, Status
from cardrun.report.inputs.datasets import Dataset
from cardrun.report.inputs.merge import Input, InputStatus, Merger
from cardrun.report.inputs.reading import InputReader
from cardrun.report.roster import Expectation
from cardrun.store.bundles import bundles_by_job
from cardrun.store.download import Downloader, file_name
from cardrun.store.records import Records
from cardrun.store.stores import Store

_PARALLEL_DOWNLOADS = 6


@dataclass(frozen=True)
class ExpectedInput:
    name: str
    # Empty for a job that was skipped, died or never ran.
    url: str
    why_absent: str = "its URL is empty"


def given_inputs(urls: Sequence[str], from_variables: Mapping[str, str]) -> list[ExpectedInput]:
    """The inputs that --url gives, or else those that the environment gives by name."""
    if not urls:
        return [ExpectedInput(name, url) for name, url in from_variables.items()]

    inputs = []
    for number, text in enumerate(urls, start=1):
        url = text.strip()
        inputs.append(ExpectedInput(name=redact(url) or f"--url number {number}", url=url))
    return inputs


def stored_inputs(store: Store, prefix: str, expectation: Expectation) -> list[ExpectedInput]:
    """The bundles under a run's prefix, and an input for each expected job that lacks one."""
    whole = bundles_by_job(store, prefix, partial=False)
    partial = bundles_by_job(store, prefix, partial=True)
    # A partial run proves nothing, so it is shown only where nothing else is known.
    expected = {job.name for job in expectation.jobs(whole.keys() or partial.keys())}

    inputs = []
    for job in expectation.all_jobs:
        if job.name in whole or job.name in expected:
            urls = whole.get(job.name) or partial.get(job.name) or {job.name: ""}
            why = "it has not run on this source"
            inputs += [ExpectedInput(name, url, why) for name, url in urls.items()]
    return inputs


def stored_failed_builds(
    store: Store, prefix: str, expectation: Expectation, records: Records
) -> list[JobResult]:
    """The results of the builds that did not pass. `prefix` is that of the run's bundles."""
    results = []
    for name in dict.fromkeys(pipeline.shared_build.name for pipeline in expectation.pipelines):
        # The test jobs' own bundles decide the run, and this only explains them.
        with suppress(Unavailable):
            results.append(records.find(JobResult, store, build_result_key(prefix, name)))
    return [result for result in results if result and result.status is not Status.PASSED]


def why_nothing_stored(store: Store, run: str) -> str:
    if any(parse_bundle_name(posixpath.basename(key)) for key in store.keys(run_prefix(run))):
        return (
            f"The store has bundles of the run '{run}' only for other source: a file has changed "
            "since the jobs ran. Run them again, or give their --archive-url."
        )
    return f"The store has no bundle of the run '{run}'. Run a test job first, or give --url."


def gather(
    expected: Sequence[ExpectedInput],
    merger: Merger,
    downloader: Downloader,
    scratch: Path,
    console: Console,
) -> list[Input]:
    """Fetch and read the inputs, and merge their data into `merger`."""
    inputs: list[Input] = []
    with (
        worker_pool() as workers,
        ThreadPool(_PARALLEL_DOWNLOADS) as threads,
        console.progress("merging") as show_progress,
    ):
        loader = _Loader(downloader=downloader, workers=workers, merger=merger, scratch=scratch)
        for done, loaded in enumerate(threads.imap(loader.load, expected), start=1):
            inputs += loaded
            show_progress(done, len(expected))

    _number_repeated_names(inputs)
    return inputs


@dataclass(frozen=True)
class _Loader:
    """Takes inputs from their URLs into the merger. Several threads use it at once."""

    downloader: Downloader
    workers: Executor
    merger: Merger
    scratch: Path
    merge_lock: threading.Lock = field(default_factory=threading.Lock)

    def load(self, expected: ExpectedInput) -> list[Input]:
        """One URL gives several inputs if it holds several bundles."""
        if not expected.url:
            return [Input(expected.name, InputStatus.ABSENT, expected.why_absent)]

        try:
            datasets = _last_attempts(self._read(expected))
        except Unavailable as error:
            return [Input(expected.name, InputStatus.UNREADABLE, str(error).removesuffix("."))]

        url = redact(expected.url)
        with self.merge_lock:
            return [self.merger.add(dataset, expected.name, url) for dataset in datasets]

    def _read(self, expected: ExpectedInput) -> list[Dataset]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            path = self.downloader.fetch(expected.url, Path(folder, "download"), expected.name)
            reader = InputReader(self.downloader.access.limits, self.workers, Path(folder))
            try:
                return reader.read(path, file_name(expected.url))
            except (Unavailable, PermissionError) as error:
                raise Unavailable(f"{redact(expected.url)}: {error}") from error


def _last_attempts(datasets: Sequence[Dataset]) -> list[Dataset]:
    """A service's artifacts have a bundle for each attempt of a job. The last whole one counts."""
    results = [dataset.result for dataset in datasets if dataset.result]
    results.sort(key=lambda result: (not result.partial, result.finished))
    last = {result.name: result for result in results}

    kept = []
    for dataset in datasets:
        if dataset.result is None or dataset.result is last[dataset.result.name]:
            kept.append(dataset)
    return kept


def _number_repeated_names(inputs: Sequence[Input]) -> None:
    times_seen: Counter[str] = Counter()
    for item in inputs:
        times_seen[item.name] += 1
        if times_seen[item.name] > 1:
            item.name += f" ({times_seen[item.name]})"
